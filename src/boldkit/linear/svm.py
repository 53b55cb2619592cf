"""Support vector machines whose kernel and C are chosen by inner cross-validation."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from sklearn.svm import SVC, SVR

from boldkit.linear.heads import Head, Tuned, centred_gram, weighted_rows
from boldkit.linear.screening import by_relevance, strongest
from boldkit.linear.tuning import choose
from boldkit.sampling.holdout import inner_splits
from boldkit.sampling.targets import are_classes, balancing_weights

KERNELS = ("linear", "rbf")
# Both kernels are scaled to a diagonal of about 1, where C = 1 is the usual starting point.
COSTS = (1.0, 0.25, 4.0, 16.0)


def fit_svm(
    features: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    seed: int,
    kernel: str | None = None,
    cost: float | None = None,
    share: float = 1.0,
) -> Tuned:
    """Only the `share` of the features most related to the target is used, chosen anew in each split."""
    splits = inner_splits(targets, groups, seed)
    grid = list(product([kernel] if kernel else KERNELS, [cost] if cost else COSTS))
    outputs: dict[tuple[str, float], list[np.ndarray]] = {candidate: [] for candidate in grid}
    kernels_on = partial(_Kernels, features, targets, share=share, names=[kernel] if kernel else KERNELS)
    whole = kernels_on(np.arange(len(targets)))
    for train, held in splits:
        kernels = whole if share == 1 else kernels_on(train)
        for (name, cost), parts in outputs.items():
            dual, intercept = _solve(kernels.named[name][np.ix_(train, train)], targets[train], cost)
            parts.append(kernels.named[name][np.ix_(held, train)] @ dual + intercept)
    (kernel, cost), inverse_temperature, held_out = choose(outputs, splits, targets)
    dual, intercept = _solve(whole.named[kernel], targets, cost)
    used = dual.any(axis=1)
    linear = kernel == "linear"
    head = Head(
        centre=whole.centre,
        weights=whole.gamma * weighted_rows(whole.features, whole.centre, dual) if linear else dual[used],
        intercept=intercept,
        selected=whole.selected,
        support=None if linear else (whole.features[used] - whole.centre).astype(np.float32),
        gamma=None if linear else whole.gamma,
        inverse_temperature=inverse_temperature,
    )
    return Tuned(head, {"edge_share": share, "kernel": kernel, "cost": cost}, held_out)


class _Kernels:
    """Between all samples, on the features that those at `train` find most relevant."""

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, train: np.ndarray, share: float, names: Sequence[str]
    ) -> None:
        self.selected = (
            None if share == 1 else strongest(by_relevance(features[train], targets[train]), share)
        )
        self.features = features if self.selected is None else features[:, self.selected]
        self.centre = self.features.mean(axis=0, dtype=np.float64)
        gram = centred_gram(self.features, self.centre)
        self.gamma = 1 / (float(np.diag(gram).mean()) or 1.0)
        gram *= self.gamma
        self.named = {"linear": gram} if "linear" in names else {}
        if "rbf" in names:
            lengths, near = np.diag(gram).copy(), gram.copy() if self.named else gram
            near *= 2
            near -= lengths
            near -= lengths[:, None]
            self.named["rbf"] = np.exp(near, out=near)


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
