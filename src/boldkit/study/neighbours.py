"""Smoothing along the cortex, by repeated averages over each location's nearest neighbours."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

_NEIGHBOURS = 6


class Neighbours:
    """Of (locations, 3) positions, laid out so that the distance between two is that along the cortex."""

    def __init__(self, positions: np.ndarray) -> None:
        nearest = KDTree(positions).query(positions, _NEIGHBOURS + 1)[1]
        self.spacing = float(
            np.median(np.linalg.norm(positions[nearest[:, 1:]] - positions[:, None], axis=2))
        )
        size, count = nearest.shape
        weights = np.full(size * count, 1 / count, np.float32)
        self.averaging = sparse.csr_matrix(
            (weights, nearest.ravel(), np.arange(size + 1) * count), (size, size)
        )

    def blurred(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """(locations, …) values, spread as far as a Gaussian of this width would."""
        steps = (sigma_mm / self.spacing) ** 2 * 2 * (_NEIGHBOURS + 1) / _NEIGHBOURS
        for step in range(int(np.ceil(steps))):
            values = values + min(steps - step, 1) * (self.averaging @ values - values)
        return values
