"""What a fitted model hands to workflows and reports."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, Protocol, TypedDict, runtime_checkable

import numpy as np
import pandas as pd

History = list[dict[str, float]]
"""One row for each epoch: `epoch`, `loss`, each named term, and whatever validation returned."""


class Target(TypedDict):
    """What `boldkit.fit` records of the target, so that new scans are cut and scored alike."""

    column: str
    lag: float | None
    events: bool
    positive: str | None
    heading: NotRequired[str]
    profile: NotRequired[dict[str, Any]]


@dataclass(frozen=True)
class FactorSummary:
    """What a report draws of a factor model."""

    centres: np.ndarray
    """(factors, 3) in millimetres, and NaN for free loadings, as are the (factors,) `widths`."""
    widths: np.ndarray
    loadings: np.ndarray | None
    """(factors, regions), where factors have no place."""
    coordinates: np.ndarray | None
    """(locations, 3) in millimetres."""
    noise: float
    preview: dict[str, Any]
    """Arrays of the first training scan, by what they show. An export has none."""
    cluster_sizes: pd.DataFrame | None = None
    stimulus_embeddings: pd.DataFrame | None = None


@dataclass(frozen=True)
class FitSummary:
    """What a fitted model tells a report."""

    name: str
    """The registered name of what makes the predictions."""
    settings: dict[str, Any] = field(default_factory=dict)
    """As the preset, the data and any search resolved them."""
    curves: dict[str, History] = field(default_factory=dict)
    """By stage of training, in order."""
    search: list[dict[str, Any]] = field(default_factory=list)
    """The values that were tried, each with its `validation_loss`."""
    notes: list[str] = field(default_factory=list)
    """Sentences on what makes the predictions."""
    slices: dict[str, np.ndarray] = field(default_factory=dict)
    """(frames, height, width) real and reconstructed frames."""
    factors: FactorSummary | None = None


@dataclass(frozen=True)
class Embedding:
    """What a model's `embed(X)` returns."""

    values: np.ndarray
    keys: pd.DataFrame
    """One row for each row of `values`, starting with `participant_id` and `scan`."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """Further arrays with the same rows, by the name of their file."""


@runtime_checkable
class Embeds(Protocol):
    """A model that `boldkit embed` takes."""

    def embed(self, X: Any) -> Embedding: ...
