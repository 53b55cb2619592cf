"""Connectivity between regions, as a vector of features for each scan."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from boldkit.study.scaling import standardised


def correlation(series: np.ndarray) -> np.ndarray:
    """(regions, regions) Pearson correlations. An empty region correlates with no other."""
    scores = standardised(series)
    matrix = scores.T @ scores / len(scores)
    np.fill_diagonal(matrix, 1)
    return matrix


def scores_with(matrix: np.ndarray) -> np.ndarray:
    """(regions, regions) rows whose mean product is the matrix, less its negative eigenvalues."""
    values, vectors = np.linalg.eigh(matrix.astype(float))
    rows = (vectors * np.sqrt(values.clip(min=0))).T
    return np.asarray(rows / np.sqrt(np.square(rows).mean(axis=0)))


def log_amplitudes(series: np.ndarray) -> np.ndarray:
    """(regions,) on the scale of the tangent space's edges, and 0 for an empty region."""
    spread = series.std(axis=0)
    return np.sqrt(2) * np.log(spread, out=np.zeros_like(spread), where=spread > 0)


def edges(matrix: np.ndarray) -> np.ndarray:
    """The entries below the diagonal, in the order of `numpy.tril_indices(regions, -1)`."""
    return matrix.take(_below_diagonal(len(matrix))).astype(np.float32, copy=False)


@lru_cache(maxsize=2)
def _below_diagonal(size: int) -> np.ndarray:
    return np.flatnonzero(np.tri(size, k=-1, dtype=bool))


def correlation_features(series: Iterable[np.ndarray], absolute: bool) -> np.ndarray:
    features = np.array([edges(correlation(scan_series)) for scan_series in series])
    return np.abs(features) if absolute else features
