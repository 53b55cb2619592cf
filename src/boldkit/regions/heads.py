"""From features to predictions: the fitted form that ridge regression and support vector machines share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from boldkit.regions.supervised import are_classes, balancing_weights
from boldkit.scoring.folds import assign_folds
from boldkit.storable import storable
from boldkit.study import Study
from boldkit.training.holdout import independent_units

INNER_FOLDS = 5
_SHARPNESS_BOUNDS = (0.1, 200.0)
_BLOCK = 8192

Split = tuple[np.ndarray, np.ndarray]


@storable
@dataclass(frozen=True, eq=False, kw_only=True)
class Head:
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
    sharpness: float | None = None
    """What turns the outputs into log probabilities. None for a regression."""

    def outputs(self, features: np.ndarray) -> np.ndarray:
        """(samples, outputs). Row by row, so that no sample's rounding depends on its company."""
        if self.selected is not None:
            features = features[:, self.selected]
        rows = (row.astype(np.float64) - self.centre for row in features)
        if self.support is not None and self.gamma is not None:
            support = self.support.astype(np.float64)
            lengths = np.einsum("ij,ij->i", support, support)
            rows = (np.exp(-self.gamma * (lengths - 2 * support @ row + row @ row)) for row in rows)
        return np.array([row @ self.weights for row in rows]) + self.intercept

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.finish(self.outputs(features))

    def finish(self, outputs: np.ndarray) -> np.ndarray:
        """(samples, classes) probabilities, or (samples,) values."""
        return outputs[:, 0] if self.sharpness is None else softmax(self.sharpness * outputs, axis=1)

    def calibrated(self, held_out: np.ndarray, targets: np.ndarray) -> Self:
        return replace(self, sharpness=calibrate(held_out, targets)[0])


def calibrate(outputs: np.ndarray, targets: np.ndarray) -> tuple[float | None, float]:
    """The best sharpness for held-out outputs, and the loss that is left."""
    if not are_classes(targets):
        return None, loss(outputs, targets)
    best = minimize_scalar(
        lambda power: loss(np.exp(power) * outputs, targets), bounds=np.log(_SHARPNESS_BOUNDS)
    )
    return float(np.exp(best.x)), float(best.fun)


def loss(outputs: np.ndarray, targets: np.ndarray) -> float:
    """Log loss with classes balanced, or squared error."""
    if not are_classes(targets):
        return float(np.mean((outputs[:, 0] - targets) ** 2))
    # As in Platt scaling, softened targets keep a few well-separated samples from claiming certainty.
    classes = outputs.shape[1]
    soft = (np.eye(classes)[targets] * len(targets) + 1) / (len(targets) + classes)
    return float(-np.mean(balancing_weights(targets) * np.sum(soft * log_softmax(outputs, axis=1), axis=1)))


def tuning_units(study: Study) -> np.ndarray:
    """Numbers for what inner cross-validation keeps whole: people, else runs, else single samples."""
    _, first, units = np.unique(independent_units(study), return_index=True, return_inverse=True)
    by_appearance = np.argsort(np.argsort(first))[units]
    return by_appearance if len(first) > 1 else np.arange(len(study))


def inner_splits(targets: np.ndarray, units: np.ndarray, seed: int) -> list[Split]:
    """(training, held-out) positions, leaving out any split whose training part lacks a class."""
    folds = assign_folds(targets, units, min(INNER_FOLDS, len(set(units))), seed)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    if not are_classes(targets):
        return [(train, held) for train, held in splits if len(train) > 1]
    return [(train, held) for train, held in splits if set(targets[train]) == set(targets)]


def centred_gram(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(samples, samples) inner products in float64, without a float64 copy of all the features."""
    gram = np.zeros((len(features), len(features)))
    for columns in column_blocks(features):
        block = features[:, columns] - centre[columns]
        gram += block @ block.T
    return gram


def weighted_rows(features: np.ndarray, centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(features, outputs) sums of the centred rows, for (samples, outputs) weights."""
    return np.vstack([(features[:, part] - centre[part]).T @ weights for part in column_blocks(features)])


def column_blocks(features: np.ndarray) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, features.shape[1], _BLOCK)]
