"""The table of models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    module: str
    classes: Mapping[str | None, str]
    """The estimator's class for each task. The task None is learning without a target."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Parameters that the name itself decides."""


def _supervised(stem: str) -> dict[str | None, str]:
    return {"classification": f"{stem}Classifier", "regression": f"{stem}Regressor"}


MODELS: Mapping[str, Entry] = {
    "tff": Entry("tff", {None: "TFF", **_supervised("TFF")}),
    "tff-vanilla": Entry("tff", _supervised("TFF"), {"pretrain": False}),
    "dmfa": Entry("factors", {None: "DMFA"}),
    "tfa": Entry("factors", {None: "TFA"}),
    "htfa": Entry("factors", {None: "HTFA"}),
    "ntfa": Entry("factors", {None: "NTFA"}),
}
