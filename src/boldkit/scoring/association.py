"""Which of many measures go with the target, with p-values that hold over all of them.

The statistic is the share of a measure's variance that the target explains. Each is held against the largest
that any measure reaches under shuffled labels (Westfall and Young, 1993).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

_VALUES_AT_ONCE = 2**24


class Effects(NamedTuple):
    explained: np.ndarray
    """(measures,) shares of variance. The other fields have that shape too."""
    size: np.ndarray
    """Cohen's d for two classes, η² for more, and r for a number."""
    difference: np.ndarray
    """In the measure's units: between two classes, or for each unit of a number."""


@dataclass(frozen=True)
class Association:
    scores: np.ndarray
    """(samples, measures), centred within cells and of length 1."""
    lengths: np.ndarray
    cells: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, cells: np.ndarray) -> "Association":
        """Overwrites (samples, measures) `values`. NaN is missing, and counts as the mean of its cell."""
        sizes = np.sqrt(np.nansum(np.square(values), axis=0))
        for rows in pd.Series(cells).groupby(cells).indices.values():
            block = values[rows]
            block -= np.nansum(block, axis=0) / np.maximum(np.isfinite(block).sum(axis=0), 1)
            values[rows] = np.nan_to_num(block)
        lengths = np.sqrt(np.einsum("ij,ij->j", values, values))
        values *= np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1e-5 * sizes)
        return cls(values, lengths, cells)

    def effects(self, targets: np.ndarray, positive: int | None) -> Effects:
        """Integer targets are classes."""
        explained = self.explained([targets])[0]
        if positive is not None and targets.max() > 1:
            return Effects(explained, explained, np.full_like(explained, np.nan))
        wanted = self._centred((targets if positive is None else targets == positive)[:, None])[:, 0]
        r = wanted @ self.scores / (length := np.linalg.norm(wanted) or 1.0)
        difference = r * self.lengths / length
        if positive is None:
            return Effects(explained, r, difference)
        freedom = max(len(targets) - len(set(self.cells)) - 1, 1)
        return Effects(explained, r / length / np.sqrt((1 - r**2).clip(1e-9) / freedom), difference)

    def explained(self, shuffled: Sequence[np.ndarray]) -> np.ndarray:
        """(shuffles, measures) shares of variance, for each of these targets."""
        bases = np.array([self._basis(targets).T for targets in shuffled])
        products = (bases.reshape(-1, len(self.scores)) @ self.scores).reshape(*bases.shape[:2], -1)
        return np.asarray(np.square(products, out=products).sum(axis=1))

    def largest(self, shuffled: Sequence[np.ndarray]) -> np.ndarray:
        """For each of these targets, the most that it explains of any measure."""
        step = max(_VALUES_AT_ONCE // (max(self.scores.shape) * self._basis(shuffled[0]).shape[1]), 1)
        batches = (shuffled[first : first + step] for first in range(0, len(shuffled), step))
        return np.concatenate([self.explained(batch).max(axis=1) for batch in batches])

    def _centred(self, columns: np.ndarray) -> np.ndarray:
        cells = pd.factorize(self.cells)[0]
        sums = np.column_stack([np.bincount(cells, column) for column in columns.T])
        return np.asarray(columns - (sums / np.bincount(cells)[:, None])[cells])

    def _basis(self, targets: np.ndarray) -> np.ndarray:
        columns = targets[:, None] if targets.dtype.kind == "f" else np.eye(targets.max() + 1)[targets][:, 1:]
        vectors, sizes, _ = np.linalg.svd(self._centred(columns), full_matrices=False)
        return np.asarray(vectors * (sizes > 1e-8 * sizes[0]), self.scores.dtype)


def adjusted_p(explained: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """The share of shuffles, the real labels among them, in which some measure was explained as well."""
    below = np.searchsorted(np.sort(largest), explained * (1 - 1e-5))
    return np.asarray((1 + len(largest) - below) / (1 + len(largest)))
