"""From features to predictions: the fitted form that ridge regression and support vector machines share."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import softmax

from boldkit.errors import InputError
from boldkit.storable import storable

_BLOCK, _ROWS = 8192, 48
_MANY_VALUES = 2**21


@storable
@dataclass(frozen=True, eq=False, kw_only=True)
class Head:
    """A fitted linear map from features to outputs, or with `support` an SVM with a Gaussian kernel."""

    centre: np.ndarray
    """(features,) subtracted first."""
    weights: np.ndarray
    """(features, outputs), or (support vectors, outputs) for a Gaussian kernel."""
    intercept: np.ndarray
    """(outputs,): one for each class, or one for a regression."""
    selected: np.ndarray | None = None
    """The columns of the features that it reads, if not all."""
    support: np.ndarray | None = None
    gamma: float | None = None
    inverse_temperature: float | None = None
    """What turns the outputs into log probabilities. None for a regression."""

    @property
    def scale(self) -> float:
        """What turns the outputs into decision values: log odds, or a regression's own values."""
        return self.inverse_temperature or 1.0

    def outputs(self, features: np.ndarray) -> np.ndarray:
        """(samples, outputs). Row by row, so that no sample's rounding depends on its company."""
        columns = slice(None) if self.selected is None else self.selected
        rows: Iterator[np.ndarray] = (row[columns].astype(np.float64) - self.centre for row in features)
        if self.support is not None and self.gamma is not None:
            rows = _nearness(rows, self.support.astype(np.float64), self.gamma)
        return np.array([row @ self.weights for row in rows]) + self.intercept

    def predict(self, features: np.ndarray) -> np.ndarray:
        return finished(self.outputs(features), self.inverse_temperature)

    def as_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the bias that give log odds, or values, from uncentred features."""
        return self.scale * self.weights, self.scale * (self.intercept - self.centre @ self.weights)

    def coefficients(self, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights of all features, uncentred, and the intercept, shaped as in scikit-learn."""
        if self.support is not None:
            raise AttributeError("Only a linear kernel has coefficients.")
        weights = np.zeros((self.weights.shape[1], n_features))
        weights[:, slice(None) if self.selected is None else self.selected] = self.weights.T
        intercept = self.intercept - self.centre @ self.weights
        if self.inverse_temperature is None:
            return weights[0], intercept[0]
        if len(weights) == 2:
            weights, intercept = np.diff(weights, axis=0), np.diff(intercept)
        return self.inverse_temperature * weights, self.inverse_temperature * intercept

    def forget_people(self) -> None:
        if self.support is not None:
            raise InputError(
                f"This model is an SVM with an RBF kernel, which predicts from {len(self.support)} training "
                "samples' own features, so it cannot be exported. Fit it with --set kernel=linear."
            )


@dataclass(frozen=True)
class Tuned:
    """A head, the settings that cross-validation chose for it, and how it did."""

    head: Head
    settings: dict[str, Any]
    held_out: np.ndarray
    """(samples, outputs) for the training samples, each from a fit that left its group out."""

    @property
    def decision_values(self) -> np.ndarray:
        """`held_out` as log odds, or as a regression's values."""
        return self.head.scale * self.held_out


def _nearness(rows: Iterator[np.ndarray], support: np.ndarray, gamma: float) -> Iterator[np.ndarray]:
    """Each row's Gaussian kernel with the support vectors. Blocks have one size, and so round alike."""
    lengths, block = np.einsum("ij,ij->i", support, support), np.zeros((_ROWS, support.shape[1]))
    while some := list(islice(rows, _ROWS)):
        block[: len(some)] = some
        distances = lengths - 2 * (block @ support.T) + np.einsum("ij,ij->i", block, block)[:, None]
        yield from np.exp(-gamma * distances[: len(some)])


def finished(outputs: np.ndarray, inverse_temperature: float | None) -> np.ndarray:
    """(samples, classes) probabilities, or (samples,) values where there is no `inverse_temperature`."""
    return outputs[:, 0] if inverse_temperature is None else softmax(inverse_temperature * outputs, axis=1)


def centred_gram(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(samples, samples) inner products in float64, without a float64 copy of all the features."""
    gram = np.zeros((len(features), len(features)))
    # Many features have full rank, so that the rounding of their own precision is far below any penalty.
    precision = features.dtype if features.dtype.kind == "f" and features.size > _MANY_VALUES else float
    for columns in column_blocks(features):
        block = features[:, columns] - centre[columns].astype(precision)
        gram += block @ block.T
    return gram


def weighted_rows(features: np.ndarray, centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(features, outputs) sums of the centred rows, for (samples, outputs) weights."""
    return np.vstack([(features[:, part] - centre[part]).T @ weights for part in column_blocks(features)])


def column_blocks(features: np.ndarray) -> list[slice]:
    width = max(min(_BLOCK, _BLOCK * 1024 // len(features)), 64)
    return [slice(start, start + width) for start in range(0, features.shape[1], width)]
