"""Which of many measures go with the target, with p-values that hold over all of them.

The statistic is the share of a measure's variance that the target explains. Each is held against the largest
that any measure reaches under shuffled labels (Westfall and Young, 1993).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

_VALUES_AT_ONCE = 2**24
_LEAST_SHARE = 1e-6
_ROUNDING = 1e-4


class Effects(NamedTuple):
    explained: np.ndarray
    """(measures,) as `Association.explained` gives it. The other fields have that shape too."""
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
    between: np.ndarray
    """(measures,) shares of variance that lie between the groups, and so could be explained."""

    @classmethod
    def of(cls, values: np.ndarray, cells: np.ndarray, groups: np.ndarray | None = None) -> "Association":
        """Overwrites (samples, measures) `values`. NaN is missing, and counts as the mean of its cell.

        `groups` number the samples that share their target in every shuffle, such as a person's scans. Tested
        by sample, whatever they share most would reach far by chance, and set the threshold for the rest.
        """
        sizes = np.sqrt(np.nansum(np.square(values), axis=0))
        for rows in pd.Series(cells).groupby(cells).indices.values():
            block = values[rows]
            block -= np.nansum(block, axis=0) / np.maximum(np.isfinite(block).sum(axis=0), 1)
            values[rows] = np.nan_to_num(block)
        lengths = np.sqrt(np.einsum("ij,ij->j", values, values))
        values *= np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1e-5 * sizes)
        between = np.ones_like(lengths)
        if groups is not None:
            weights = (np.bincount(groups)[groups] ** -0.5).astype(values.dtype)
            sums = sparse.csr_matrix((weights, (groups, np.arange(len(groups))))) @ values
            between = np.einsum("ij,ij->j", sums, sums).clip(_LEAST_SHARE)
        return cls(values, lengths, cells, between)

    def effects(self, targets: np.ndarray, positive: int | None) -> Effects:
        """Integer targets are classes."""
        explained = self.explained([targets])[0]
        if positive is not None and targets.max() > 1:
            return Effects(explained, explained * self.between, np.full_like(explained, np.nan))
        wanted = self._centred((targets if positive is None else targets == positive)[:, None])[:, 0]
        r = wanted @ self.scores / (length := np.linalg.norm(wanted) or 1.0)
        difference = r * self.lengths / length
        if positive is None:
            return Effects(explained, r, difference)
        freedom = max(len(targets) - len(set(self.cells)) - 1, 1)
        return Effects(explained, r / length / np.sqrt((1 - r**2).clip(1e-9) / freedom), difference)

    def explained(self, shuffled: Sequence[np.ndarray]) -> np.ndarray:
        """(shuffles, measures) shares of the variance between groups, for each of these targets."""
        bases = np.array([self._basis(targets).T for targets in shuffled])
        products = (bases.reshape(-1, len(self.scores)) @ self.scores).reshape(*bases.shape[:2], -1)
        return np.asarray(np.square(products, out=products).sum(axis=1) / self.between)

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


def beyond_chance(explained: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """Shares counted from what the best of their kind usually reaches, so that kinds can be pooled.

    Otherwise thousands of edges would set the threshold for a few regions. `largest` must hold the real
    labels' value among the shuffles', which keeps the test exact. What never varies ranks last.
    """
    usual = min(float(np.median(largest)), 0.9)  # nearer to 1, rounding would decide
    return np.where(explained > 0, (explained.astype(float) - usual) / (1 - usual), -np.inf)


def adjusted_p(explained: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """The share of shuffles, the real labels among them, in which some measure was explained as well."""
    below = np.searchsorted(np.sort(largest), explained - _ROUNDING * np.abs(explained))
    return np.asarray((1 + len(largest) - below) / (1 + len(largest)))
