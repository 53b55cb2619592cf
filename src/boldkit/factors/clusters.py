"""Clusters of sequences, by how they open."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from boldkit.storable import storable

OPENING_FRAMES = 5


@storable
@dataclass(frozen=True, eq=False)
class InitialClusters:
    """K-means on the first frames of sequences."""

    centres: np.ndarray
    """(clusters, frames, components)."""
    variance: float

    @classmethod
    def learn(cls, openings: np.ndarray, count: int, seed: int) -> "InitialClusters":
        rows = openings.reshape(len(openings), -1)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # identical sequences
            kmeans = KMeans(count, n_init=20, random_state=seed % 2**32).fit(rows[:: -(-len(rows) // 2000)])
        order = list(dict.fromkeys([*kmeans.labels_, *range(count)]))
        centres, left = kmeans.cluster_centers_[order], rows - kmeans.cluster_centers_[kmeans.predict(rows)]
        # Only the spread along the lines between the centres bears on which one is meant.
        directions = np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False)[2]
        variance = float(np.square(left @ directions[: max(count - 1, 1)].T).mean()) + 1e-9
        return cls(centres.reshape(count, *openings.shape[1:]), variance)

    def without(self, clusters: Collection[int]) -> "InitialClusters":
        """Those clusters keep their numbers, and lie at the mean of the others."""
        centres, kept = self.centres.copy(), np.delete(self.centres, list(clusters), axis=0)
        centres[list(clusters)] = kept.mean(axis=0) if len(kept) else 0
        return InitialClusters(centres, self.variance)

    def probabilities(self, openings: np.ndarray) -> np.ndarray:
        """(sequences, clusters)."""
        return np.asarray(
            softmax(
                -np.square(openings[:, None] - self.centres).sum(axis=(2, 3)) / (2 * self.variance), axis=1
            )
        )
