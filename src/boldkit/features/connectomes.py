"""Connectivity between regions, as a vector of features for each scan."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage

from boldkit.study.geometry import standardised

_MEAN_STEPS = 2
_MIN_SHRINKAGE = 1e-3


def correlation(series: np.ndarray) -> np.ndarray:
    """(regions, regions) Pearson correlations. An empty region correlates with no other."""
    scores = standardised(series)
    matrix = scores.T @ scores / len(scores)
    np.fill_diagonal(matrix, 1)
    return matrix


def shrunk_correlation(series: np.ndarray) -> np.ndarray:
    """Ledoit and Wolf's estimate, which is positive definite however few the frames."""
    shrinkage = max(ledoit_wolf_shrinkage(standardised(series), assume_centered=True), _MIN_SHRINKAGE)
    return (1 - shrinkage) * correlation(series) + shrinkage * np.eye(series.shape[1])


def steady_correlation(series: np.ndarray) -> np.ndarray:
    """Of frames scaled to one size, so that bursts of motion count no more than calm, and shrunk by half."""
    scores = standardised(series)
    sizes = np.linalg.norm(scores, axis=1, keepdims=True)
    return (correlation(scores / np.maximum(sizes, 1e-9)) + np.eye(series.shape[1])) / 2


def log_amplitudes(series: np.ndarray) -> np.ndarray:
    """(regions,) on the scale of the tangent space's edges, and 0 for an empty region."""
    spread = series.std(axis=0)
    return np.sqrt(2) * np.log(spread, out=np.zeros_like(spread), where=spread > 0)


def edges(matrix: np.ndarray) -> np.ndarray:
    """The entries below the diagonal, in the order of `numpy.tril_indices(regions, -1)`."""
    return matrix[np.tri(len(matrix), k=-1, dtype=bool)].astype(np.float32)


def correlation_features(series: Iterable[np.ndarray], absolute: bool) -> np.ndarray:
    features = np.array([edges(correlation(one)) for one in series])
    return np.abs(features) if absolute else features


def whitener(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """The inverse square root of the matrices' geometric mean.

    It starts from the mean of their logarithms, which leaves little for Karcher's iteration to do.
    """
    whitening = np.eye(len(matrices[0]))
    for _ in range(_MEAN_STEPS):
        logs = (_mapped(np.log, whitening @ matrix @ whitening) for matrix in matrices)
        step = sum(logs, np.zeros_like(whitening)) / len(matrices)
        inverse_mean = whitening @ _mapped(np.exp, -step) @ whitening
        whitening = _mapped(np.sqrt, inverse_mean)
    return whitening


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    return _mapped(lambda values: values**-0.5, matrix)


def tangent_features(matrices: Iterable[np.ndarray], whitening: np.ndarray) -> np.ndarray:
    """(scans, edges): how each matrix departs from the mean, in the tangent space there."""
    return np.array([edges(_mapped(np.log, whitening @ matrix @ whitening)) for matrix in matrices])


def _mapped(function: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T
