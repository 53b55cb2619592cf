"""Ridge regression where samples and features are both many, in time that is linear in each.

Lanczos' iteration finds the few directions that a target needs, from products with the features alone. They
serve every penalty, and all inner folds share each pass over the features.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh_tridiagonal

from boldkit.linear.heads import Head, Tuned, weighted_rows
from boldkit.linear.tuning import calibrate
from boldkit.sampling.holdout import inner_splits
from boldkit.sampling.targets import are_classes, as_columns, balancing_weights, squared_error

LARGE = 1_500
_SIZE_PER_OUTPUT = 300
_STEPS_AT_ONCE, _MOST_STEPS = 16, 192
_TOLERANCE = 3e-3


def is_large(features: np.ndarray, targets: np.ndarray) -> bool:
    """Whether iterating costs less than an eigendecomposition."""
    outputs = targets.max() + 1 if are_classes(targets) else 1
    return bool(min(features.shape) > max(LARGE, _SIZE_PER_OUTPUT * outputs))


class Lanczos:
    """For several fits at once. Each has a row of (fits, samples) `weights`, 0 for those left out."""

    def __init__(self, features: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> None:
        self.features, self.shape = features, (len(weights), wanted.shape[1], len(features))
        weights = np.repeat(weights, wanted.shape[1], axis=0)  # a problem is one output of one fit
        self.root, self.shares = np.sqrt(weights), weights / weights.sum(axis=1, keepdims=True)
        wanted = np.tile(wanted.T, (self.shape[0], 1))
        self.means = np.sum(self.shares * wanted, axis=1, keepdims=True)
        self.next = self.root * (wanted - self.means)
        self.basis, self.images = np.zeros((2, len(weights), _MOST_STEPS, len(features)))
        self.diagonal, self.lengths = np.zeros((2, len(weights), _MOST_STEPS))
        self.steps = 0

    def advance(self) -> None:
        step, length = self.steps, np.linalg.norm(self.next, axis=1)
        # A problem that has run out of directions is left with rounding error, and stands still.
        length *= length > 1e-7 * self.diagonal.max(axis=1)
        vector = self.basis[:, step] = self.next / np.where(length > 0, length, np.inf)[:, None]
        image = (self.root * vector).astype(self.features.dtype) @ self.features @ self.features.T
        image = self.images[:, step] = image - np.sum(self.shares * image, axis=1, keepdims=True)
        self.next, earlier = self.root * image, self.basis[:, : step + 1]
        self.lengths[:, step], self.diagonal[:, step] = length, np.sum(self.next * vector, axis=1)
        self.next -= ((earlier @ self.next[:, :, None]).transpose(0, 2, 1) @ earlier)[:, 0]
        self.next -= (
            self.shares / np.maximum(self.root, 1e-30) * np.sum(self.root * self.next, axis=1)[:, None]
        )
        self.steps += 1

    def coefficients(self, penalties: np.ndarray, steepness: int) -> np.ndarray:
        """(problems, penalties, steps)."""
        found = []
        for diagonal, lengths in zip(self.diagonal, self.lengths, strict=True):
            values, vectors = eigh_tridiagonal(diagonal[: self.steps], lengths[1 : self.steps])
            values = values.clip(0)
            gains = values ** (steepness - 1) / (values**steepness + penalties[:, None] ** steepness)
            found.append(gains * (lengths[0] * vectors[0]) @ vectors.T)
        return np.array(found)

    def outputs(self, coefficients: np.ndarray) -> np.ndarray:
        """(fits, penalties, samples, outputs), for the samples that were left out too."""
        values = coefficients @ self.images[:, : self.steps] + self.means[:, None]
        return values.reshape(*self.shape[:2], -1, self.shape[2]).transpose(0, 2, 3, 1)

    def duals(self, coefficients: np.ndarray) -> np.ndarray:
        """(fits, samples, outputs) weights of the centred samples, for one penalty's (problems, steps)."""
        values = self.root * (coefficients[:, None] @ self.basis[:, : self.steps])[:, 0]
        return np.asarray(values.reshape(self.shape).transpose(0, 2, 1))


def fit_large(
    features: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    penalties: Sequence[float],
    steepness: int = 1,
    seed: int = 0,
) -> Tuned:
    """As in `ridge`, but tuned on inner folds. It iterates until the best penalty's outputs stand still."""
    splits, wanted = inner_splits(targets, groups, seed), as_columns(targets)
    weights = np.zeros((1 + len(splits), len(targets)))
    for row, train in zip(weights, [np.arange(len(targets)), *(train for train, _ in splits)], strict=True):
        row[train] = balancing_weights(targets[train])
    shares = weights[0] / len(targets)
    centre = np.einsum("i,ij->j", shares, features)
    unit = float(shares @ [np.square(row - centre).sum() for row in features]) or 1.0
    # A mean far from zero would swamp the variation in single precision.
    is_central = centre @ centre < 100 * unit
    lanczos = Lanczos(features if is_central else features - centre.astype(features.dtype), wanted, weights)
    held_out = np.broadcast_to(shares @ wanted, (len(penalties), *wanted.shape))
    while lanczos.steps < _MOST_STEPS:
        for _ in range(_STEPS_AT_ONCE):
            lanczos.advance()
        coefficients = lanczos.coefficients(unit * np.array(penalties), steepness)
        before, held_out = held_out, held_out.copy()
        for (_, held), outputs in zip(splits, lanczos.outputs(coefficients)[1:], strict=True):
            held_out[:, held] = outputs[:, held]
        best = int(np.argmin([squared_error(outputs, targets) for outputs in held_out]))
        if splits and np.std(held_out[best] - before[best]) <= _TOLERANCE * held_out[best].std(axis=0).max():
            break
    head = Head(
        centre=centre,
        weights=weighted_rows(features, centre, lanczos.duals(coefficients[:, best])[0]),
        intercept=shares @ wanted,
        inverse_temperature=calibrate(held_out[best], targets)[0],
    )
    return Tuned(head, {"penalty": float(penalties[best])}, held_out[best])
