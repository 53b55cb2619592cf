"""What a fitted model hands to workflows and reports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

History = list[dict[str, float]]
"""One row for each epoch: `epoch`, `loss`, each named term, and whatever validation returned."""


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


@dataclass(frozen=True)
class Embedding:
    """What a model's `embed(X)` returns."""

    values: np.ndarray
    keys: pd.DataFrame
    """One row for each row of `values`, starting with `participant_id` and `scan`."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """Further arrays with the same rows, by the name of their file."""
