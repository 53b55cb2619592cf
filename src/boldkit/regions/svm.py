"""Support vector machines whose kernel and C are chosen by inner cross-validation."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from sklearn.svm import SVC, SVR

from boldkit.regions.heads import Head, calibrate, centred_gram, inner_splits, weighted_rows
from boldkit.regions.supervised import are_classes, balancing_weights

KERNELS = ("linear", "rbf")
# Both kernels are scaled to a diagonal of about 1, where C = 1 is the usual starting point.
COSTS = (1.0, 0.25, 4.0, 16.0)


@dataclass(frozen=True)
class Svm:
    head: Head
    kernel: str
    cost: float


def fit_svm(
    features: np.ndarray,
    targets: np.ndarray,
    units: np.ndarray,
    seed: int,
    kernel: str | None = None,
    cost: float | None = None,
) -> Svm:
    centre = features.mean(axis=0, dtype=np.float64)
    gram = centred_gram(features, centre)
    lengths = np.diag(gram)
    gamma = 1 / (float(lengths.mean()) or 1.0)
    kernels = {"linear": gamma * gram, "rbf": np.exp(-gamma * (lengths[:, None] + lengths - 2 * gram))}
    splits = inner_splits(targets, units, seed)

    def cross_validate(name: str, cost: float) -> tuple[float | None, float]:
        if not splits:
            return (1.0 if are_classes(targets) else None), 0.0
        outputs = []
        for train, held in splits:
            dual, intercept = _solve(kernels[name][np.ix_(train, train)], targets[train], cost)
            outputs.append(kernels[name][np.ix_(held, train)] @ dual + intercept)
        return calibrate(np.vstack(outputs), np.concatenate([targets[held] for _, held in splits]))

    grid = product([kernel] if kernel else KERNELS, [cost] if cost else COSTS)
    tried = {candidate: cross_validate(*candidate) for candidate in grid}
    kernel, cost = min(tried, key=lambda candidate: tried[candidate][1])
    dual, intercept = _solve(kernels[kernel], targets, cost)
    used = dual.any(axis=1)
    linear = kernel == "linear"
    head = Head(
        centre=centre,
        weights=gamma * weighted_rows(features, centre, dual) if linear else dual[used],
        intercept=intercept,
        support=None if linear else (features[used] - centre).astype(np.float32),
        gamma=None if linear else gamma,
        sharpness=tried[kernel, cost][0],
    )
    return Svm(head, kernel, cost)


def _solve(kernel: np.ndarray, targets: np.ndarray, cost: float) -> tuple[np.ndarray, np.ndarray]:
    """(samples, outputs) dual weights and (outputs,) intercepts. Each class is set against the rest."""
    if not are_classes(targets):
        mean, spread = targets.mean(), targets.std() or 1.0
        dual, intercept = _dual(SVR(kernel="precomputed", C=cost).fit(kernel, (targets - mean) / spread))
        return spread * dual[:, None], np.array([spread * intercept + mean])

    def against_rest(code: int) -> tuple[np.ndarray, float]:
        sides = (targets == code).astype(int)
        return _dual(SVC(kernel="precomputed", C=cost).fit(kernel, sides, balancing_weights(sides)))

    if targets.max() == 1:
        dual, intercept = against_rest(1)
        return np.column_stack([-dual, dual]), np.array([-intercept, intercept])
    duals, intercepts = zip(*map(against_rest, range(targets.max() + 1)), strict=True)
    return np.column_stack(duals), np.array(intercepts)


def _dual(machine: SVC | SVR) -> tuple[np.ndarray, float]:
    dual = np.zeros(machine.shape_fit_[0])
    dual[machine.support_] = machine.dual_coef_[0]
    return dual, float(machine.intercept_[0])
