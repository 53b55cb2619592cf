"""Labelled samples, as the closed-form fits take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boldkit.study import Scan


@dataclass(frozen=True)
class Examples:
    scans: Sequence[Scan]
    targets: np.ndarray
    """(samples,) class numbers, or standardised float32 values."""
    offsets: np.ndarray
    """(samples, outputs) of earlier fits, which a new one's outputs are added to."""
    groups: np.ndarray
    """What must not be split: people, or runs where there is one person."""

    def at(self, positions: np.ndarray) -> "Examples":
        arrays = (self.targets, self.offsets, self.groups)
        return Examples([self.scans[i] for i in positions], *(array[positions] for array in arrays))

    def thinned(self, most: int) -> np.ndarray:
        """Positions of at most that many samples, spread evenly over the targets."""
        order = np.argsort(self.targets, kind="stable")
        return np.sort(order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(int)])
