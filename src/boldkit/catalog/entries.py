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
    needs_images: bool = False
    needs_time: bool = False


def _supervised(stem: str) -> dict[str | None, str]:
    return {"classification": f"{stem}Classifier", "regression": f"{stem}Regressor"}


MODELS: Mapping[str, Entry] = {
    "tff": Entry("tff", {None: "TFF", **_supervised("TFF")}, needs_images=True),
    "tff-vanilla": Entry("tff", _supervised("TFF"), {"pretrain": False}, needs_images=True),
    "dmfa": Entry("factors", {None: "DMFA"}, needs_images=True, needs_time=True),
    "tfa": Entry("factors", {None: "TFA"}, needs_images=True),
    "htfa": Entry("factors", {None: "HTFA"}, needs_images=True),
    "ntfa": Entry("factors", {None: "NTFA"}, needs_images=True),
    "stgcn": Entry("regions.network_models", _supervised("STGCN"), needs_time=True),
    "deep-fmri": Entry("regions.network_models", _supervised("DeepFMRI"), needs_time=True),
    "roi-svm": Entry("regions.connectome_models", _supervised("RoiSvm"), needs_time=True),
    "ica-svm": Entry("regions.connectome_models", _supervised("IcaSvm"), needs_images=True, needs_time=True),
    "dmfa-svm": Entry("catalog.dmfa_svm", _supervised("DmfaSvm"), needs_images=True, needs_time=True),
    "tangent": Entry("regions.connectome_models", _supervised("Tangent"), needs_time=True),
    "voxel-linear": Entry("regions.voxel_models", _supervised("VoxelLinear"), needs_images=True),
    "best": Entry("catalog.best", _supervised("Best")),
    "constant": Entry("catalog.controls", _supervised("Constant")),
    "covariates": Entry("catalog.controls", _supervised("Covariates")),
    "mean-image": Entry("regions.voxel_models", _supervised("MeanImage"), needs_images=True),
}

CONTROLS = ("mean-image", "covariates", "constant")
