"""Ridge regression for classes and values. One eigendecomposition gives every penalty's fit.

A principal component of variance v keeps the share v^p / (v^p + λ^p) of its fit. Plain ridge has a steepness
p of 1. With hat matrix H and residuals r, a group g left out of training would have had the residuals
(I − H_gg)⁻¹ r_g, so nothing is fitted twice to tune it.
"""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from boldkit.linear.heads import Head, Tuned, centred_gram, column_blocks, weighted_rows
from boldkit.linear.krylov import fit_large, is_large
from boldkit.linear.tuning import MANY_OUTPUTS, calibrate, choose
from boldkit.sampling.holdout import inner_splits
from boldkit.sampling.targets import are_classes, as_columns, balancing_weights

# Both are in units of a sample's mean squared length, so that the features' scale does not matter.
PENALTIES = tuple(np.logspace(-3, 2.5, 12).tolist())
CUT_OFFS = tuple(2 ** np.arange(4, -7, -0.5))  # the largest comes first, and so wins ties
STEEPNESS = 3
_LARGEST_KEPT_GROUP = 64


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
    """Ridge regression on `features` for any (samples, outputs) `wanted`, solved on the smaller side.

    `weights` have a mean of 1. `gram` may give the samples' products about any centre, if they are at hand.
    """

    def __init__(self, features: np.ndarray, weights: np.ndarray, gram: np.ndarray | None = None) -> None:
        self.shares, self.root = weights / len(weights), np.sqrt(weights)[:, None]
        self.features, self.centre = features, np.einsum("i,ij->j", self.shares, features)
        # Features that never vary leave only rounding error after centring.
        floor = 1e-20 * len(features) * self.centre @ self.centre
        self.rows = None
        if gram is None and features.shape[1] < len(features):
            self.rows = self.root * (features - self.centre)
            self.solver = Solver(self.rows.T @ self.rows, floor)
        else:
            gram = centred_gram(features, self.centre) if gram is None else gram
            self.with_centre = gram @ self.shares
            centred = gram - self.with_centre - self.with_centre[:, None] + self.shares @ self.with_centre
            self.solver = Solver(self.root * centred * self.root.T, floor)
        self.unit = float(self.solver.variances.sum()) / len(features) or 1.0

    def head(self, wanted: np.ndarray, penalty: float, steepness: int = 1) -> Head:
        right = self.centred(wanted) if self.rows is None else self.rows.T @ self.centred(wanted)
        weights = self.solver.solve(right, penalty, steepness)
        if self.rows is None:
            weights = weighted_rows(self.features, self.centre, self.root * weights)
        return Head(centre=self.centre, weights=weights, intercept=self.shares @ wanted)

    def outputs_by_gram(
        self, products: np.ndarray, wanted: np.ndarray, penalty: float, steepness: int
    ) -> np.ndarray:
        """For other samples, from their products with these about the centre of `gram`."""
        dual = self.root * self.solver.solve(self.centred(wanted), penalty, steepness)
        return np.asarray((products - self.with_centre) @ dual + self.shares @ wanted)

    def centred(self, wanted: np.ndarray) -> np.ndarray:
        return np.asarray(self.root * (wanted - self.shares @ wanted))

    @cached_property
    def basis(self) -> np.ndarray:
        """(samples, components), orthonormal."""
        directions = self.solver.basis
        return directions if self.rows is None else self.rows @ (directions / np.sqrt(self.solver.variances))

    def in_basis(self, new: np.ndarray) -> np.ndarray:
        """(samples, components): where other samples' features lie, on the scale of `basis`."""
        if self.rows is not None:
            return (new - self.centre) @ (self.solver.basis / np.sqrt(self.solver.variances))
        products = np.zeros((len(new), len(self.features)))
        for part in column_blocks(new):
            products += (new[:, part] - self.centre[part]) @ (self.features[:, part] - self.centre[part]).T
        return products @ (self.root * self.basis / self.solver.variances)


class Tuner:
    """Ridge regression whose penalty is tuned by leaving out one group at a time, for any targets.

    Without `weights` nothing here depends on the targets. Two classes then get the direction of linear
    discriminant analysis, and are balanced by a threshold halfway between their means.
    """

    def __init__(
        self,
        features: np.ndarray,
        groups: np.ndarray,
        penalty: float | None = None,
        weights: np.ndarray | None = None,
        gram: np.ndarray | None = None,
    ) -> None:
        self.path = RidgePath(features, np.ones(len(features)) if weights is None else weights, gram)
        self.tried, self.rows_by_size = [penalty] if penalty else PENALTIES, _equal_sized(groups)
        solver = self.path.solver
        self.kept = np.array(
            [solver.variances * solver.gains(tried_penalty * self.path.unit) for tried_penalty in self.tried]
        )
        self._inverses: dict[tuple[int, int], np.ndarray] = {}

    def fit(self, targets: np.ndarray) -> Tuned:
        best, shift, held_out = self._tuned(targets)
        head = self.path.head(as_columns(targets), self.tried[best] * self.path.unit)
        head = replace(
            head, intercept=head.intercept + shift, inverse_temperature=calibrate(held_out, targets)[0]
        )
        return Tuned(head, {"penalty": self.tried[best]}, held_out)

    def outputs(self, targets: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What `fit`'s head would give for samples that are `in_basis`, and its held-out outputs."""
        (best, shift, held_out), path, wanted = self._tuned(targets), self.path, as_columns(targets)
        fitted = self.kept[best][:, None] * (path.basis.T @ path.centred(wanted))
        return new @ fitted + path.shares @ wanted + shift, held_out

    def outputs_by_gram(self, targets: np.ndarray, products: np.ndarray) -> np.ndarray:
        """What `fit`'s head would give for samples with these products about the centre of `gram`."""
        best, shift, _ = self._tuned(targets)
        return (
            self.path.outputs_by_gram(products, as_columns(targets), self.tried[best] * self.path.unit, 1)
            + shift
        )

    def _tuned(self, targets: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        """The best penalty's place, what balances the classes' outputs, and the held-out outputs."""
        path, wanted = self.path, as_columns(targets)
        centred = path.centred(wanted)
        projected = path.basis.T @ centred

        @cache
        def fit(place: int) -> tuple[float, np.ndarray, np.ndarray]:
            residuals = centred - path.basis @ (self.kept[place][:, None] * projected)
            errors = np.empty_like(residuals)
            for rows in self.rows_by_size:
                errors[rows] = self._left_out(place, rows, residuals[rows])
            return float(np.vdot(errors, errors)), residuals, errors

        places = range(len(self.tried))
        if (
            wanted.shape[1] > MANY_OUTPUTS
        ):  # their summed error is smooth, so walking downhill finds its least
            best, before = len(places) // 2, -1
            while best != before:
                before, best = best, min(places[max(best - 1, 0) : best + 2], key=lambda place: fit(place)[0])
        else:
            best = min(places, key=lambda place: fit(place)[0])
        _, residuals, errors = fit(best)
        shift = balancing_weights(targets) / len(targets) @ (residuals / path.root)
        return best, shift, wanted - errors / path.root + shift

    def _left_out(self, place: int, rows: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """From one penalty's (groups, size, outputs) residuals to the errors of fits without each group."""
        size, path = rows.shape[1], self.path
        if (place, size) not in self._inverses:
            # The intercept is one more direction, and is never shrunk.
            part = np.concatenate([path.basis[rows], path.root[rows] / np.linalg.norm(path.root)], axis=2)
            part *= np.sqrt(np.append(self.kept[place], 1))
            rest = np.eye(size) - part @ part.transpose(0, 2, 1)
            if size > _LARGEST_KEPT_GROUP:
                return np.linalg.solve(rest, residuals)
            self._inverses[place, size] = np.linalg.inv(rest)
        return np.asarray(self._inverses[place, size] @ residuals)


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, groups: np.ndarray, penalty: float | None = None
) -> Tuned:
    """With each class weighing the same."""
    if is_large(features, targets):
        return fit_large(features, targets, groups, [penalty] if penalty else PENALTIES)
    return Tuner(features, groups, penalty, balancing_weights(targets)).fit(targets)


def needs_weights(targets: np.ndarray) -> bool:
    """Whether a `Tuner` could not balance these classes by its threshold alone."""
    return are_classes(targets) and targets.max() > 1 and bool(np.ptp(np.bincount(targets)))


def fit_sharp_ridge(features: np.ndarray, targets: np.ndarray, groups: np.ndarray, seed: int) -> Tuned:
    """With a steeper cut-off, for connectomes, whose weak components are nearly all noise."""
    if is_large(features, targets):
        return fit_large(features, targets, groups, CUT_OFFS, STEEPNESS, seed)
    gram = centred_gram(features, features.mean(axis=0, dtype=np.float64))

    def path_of(rows: np.ndarray) -> RidgePath:
        used = features if len(rows) == len(features) else features[rows, :0]  # tuning reads only `gram`
        return RidgePath(used, balancing_weights(targets[rows]), gram[np.ix_(rows, rows)])

    splits, wanted = inner_splits(targets, groups, seed), as_columns(targets)
    outputs: dict[float, list[np.ndarray]] = {cut_off: [] for cut_off in CUT_OFFS}
    for train, held in splits:
        path, products = path_of(train), gram[np.ix_(held, train)]
        for cut_off, parts in outputs.items():
            parts.append(path.outputs_by_gram(products, wanted[train], cut_off * path.unit, STEEPNESS))
    cut_off, inverse_temperature, held_out = choose(outputs, splits, targets)
    path = path_of(np.arange(len(targets)))
    head = replace(path.head(wanted, cut_off * path.unit, STEEPNESS), inverse_temperature=inverse_temperature)
    return Tuned(head, {"penalty": float(cut_off)}, held_out)


def _equal_sized(groups: np.ndarray) -> list[np.ndarray]:
    """The rows of each group, stacked as (groups, size) arrays so that each size is solved at once."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
