"""Ridge regression for classes and values. One eigendecomposition gives every penalty's fit.

A principal component of variance v keeps the share v^p / (v^p + λ^p) of its fit. Plain ridge has a steepness
p of 1. With hat matrix H and residuals r, a group g left out of training would have had the residuals
(I − H_gg)⁻¹ r_g, so nothing is fitted twice to tune it.
"""

from dataclasses import replace

import numpy as np

from boldkit.core.holdout import inner_splits
from boldkit.core.targets import as_columns, balancing_weights
from boldkit.linear.heads import Head, Tuned, centred_gram, weighted_rows
from boldkit.linear.tuning import calibrate, choose

# Both are in units of a sample's mean squared length, so that the features' scale does not matter.
PENALTIES = tuple(np.logspace(-3, 2.5, 12).tolist())
CUT_OFFS = tuple(2 ** np.arange(4, -7, -0.5))  # the largest comes first, and so wins ties
STEEPNESS = 3


class Solver:
    """For the products of centred features with one another, or of centred samples with one another."""

    def __init__(self, products: np.ndarray, floor: float = 0.0) -> None:
        variances, basis = np.linalg.eigh(np.asarray(products, dtype=float))
        real = variances > 1e-10 * variances.max() + floor
        self.variances, self.basis = variances[real], basis[:, real]

    def gains(self, penalty: float, steepness: int = 1) -> np.ndarray:
        return np.asarray(
            self.variances ** (steepness - 1) / (self.variances**steepness + penalty**steepness)
        )

    def solve(self, right: np.ndarray, penalty: float, steepness: int = 1) -> np.ndarray:
        """(products + penalty)⁻¹ right, within the directions that vary."""
        return np.asarray(self.basis @ (self.gains(penalty, steepness)[:, None] * (self.basis.T @ right)))


class RidgePath:
    """Ridge regression of (samples, outputs) `wanted` on `features`, solved on whichever side is smaller.

    `weights` have a mean of 1. `gram` may give the samples' products about any centre, if they are at hand.
    """

    def __init__(
        self, features: np.ndarray, wanted: np.ndarray, weights: np.ndarray, gram: np.ndarray | None = None
    ) -> None:
        shares, self.root = weights / len(weights), np.sqrt(weights)[:, None]
        self.features, self.centre = features, np.einsum("i,ij->j", shares, features)
        self.intercept = shares @ wanted
        self.wanted = self.root * (wanted - self.intercept)
        # Features that never vary leave only rounding error after centring.
        floor = 1e-20 * len(features) * self.centre @ self.centre
        self.rows = None
        if gram is None and features.shape[1] < len(features):
            self.rows = self.root * (features - self.centre)
            self.solver, self.right = Solver(self.rows.T @ self.rows, floor), self.rows.T @ self.wanted
        else:
            gram = centred_gram(features, self.centre) if gram is None else gram
            self.with_centre = gram @ shares
            centred = gram - self.with_centre - self.with_centre[:, None] + shares @ self.with_centre
            self.solver, self.right = Solver(self.root * centred * self.root.T, floor), self.wanted
        self.unit = float(self.solver.variances.sum()) / len(features) or 1.0

    def head(self, penalty: float, steepness: int = 1) -> Head:
        weights = self.solver.solve(self.right, penalty, steepness)
        if self.rows is None:
            weights = weighted_rows(self.features, self.centre, self.root * weights)
        return Head(centre=self.centre, weights=weights, intercept=self.intercept)

    def outputs_by_gram(self, products: np.ndarray, penalty: float, steepness: int) -> np.ndarray:
        """For other samples, from their products with these about the centre of `gram`."""
        dual = self.root * self.solver.solve(self.right, penalty, steepness)
        return np.asarray((products - self.with_centre) @ dual + self.intercept)

    def left_out_errors(self, units: np.ndarray, penalties: list[float]) -> list[np.ndarray]:
        """For each penalty, the (samples, outputs) errors of the fit that left each sample's unit out."""
        variances, basis = self.solver.variances, self.solver.basis
        basis = basis if self.rows is None else self.rows @ (basis / np.sqrt(variances))
        projected = basis.T @ self.wanted
        shares = [variances * self.solver.gains(penalty) for penalty in penalties]
        errors = [self.wanted - basis @ (kept[:, None] * projected) for kept in shares]
        for rows in _equal_sized(units):
            # The intercept is one more direction, and is never shrunk.
            part = np.concatenate([basis[rows], self.root[rows] / np.linalg.norm(self.root)], axis=2)
            for kept, residuals in zip(shares, errors, strict=True):
                hat = (part * np.append(kept, 1)) @ part.transpose(0, 2, 1)
                residuals[rows] = np.linalg.solve(np.eye(rows.shape[1]) - hat, residuals[rows])
        return [residuals / self.root for residuals in errors]


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, units: np.ndarray, penalty: float | None = None
) -> Tuned:
    """With classes balanced, and the penalty tuned by leaving out one unit at a time."""
    wanted, tried = as_columns(targets), [penalty] if penalty else PENALTIES
    path = RidgePath(features, wanted, balancing_weights(targets))
    outputs = [wanted - errors for errors in path.left_out_errors(units, [one * path.unit for one in tried])]
    best = int(np.argmin([squared_error(held_out, targets) for held_out in outputs]))
    head = replace(path.head(tried[best] * path.unit), sharpness=calibrate(outputs[best], targets)[0])
    return Tuned(head, {"penalty": tried[best]}, outputs[best])


def fit_sharp_ridge(features: np.ndarray, targets: np.ndarray, units: np.ndarray, seed: int) -> Tuned:
    """With a steeper cut-off, for connectomes, whose weak components are nearly all noise."""
    gram = centred_gram(features, features.mean(axis=0, dtype=np.float64))

    def path_of(rows: np.ndarray) -> RidgePath:
        known = targets[rows]
        return RidgePath(
            features[rows], as_columns(known), balancing_weights(known), gram[np.ix_(rows, rows)]
        )

    splits = inner_splits(targets, units, seed)
    outputs: dict[float, list[np.ndarray]] = {cut_off: [] for cut_off in CUT_OFFS}
    for train, held in splits:
        path, products = path_of(train), gram[np.ix_(held, train)]
        for cut_off, parts in outputs.items():
            parts.append(path.outputs_by_gram(products, cut_off * path.unit, STEEPNESS))
    cut_off, sharpness, held_out = choose(outputs, splits, targets)
    path = path_of(np.arange(len(targets)))
    head = replace(path.head(cut_off * path.unit, STEEPNESS), sharpness=sharpness)
    return Tuned(head, {"penalty": float(cut_off)}, held_out)


def squared_error(outputs: np.ndarray, targets: np.ndarray) -> float:
    return float(balancing_weights(targets) @ np.square(outputs - as_columns(targets)).sum(axis=1))


def _equal_sized(units: np.ndarray) -> list[np.ndarray]:
    """The rows of each unit, stacked as (units, size) arrays so that each size is solved at once."""
    order = np.argsort(units, kind="stable")
    sizes = np.bincount(units)[units[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
