"""Ridge regression with a steeper cut-off, for connectomes, whose weak components are nearly all noise.

A principal component of variance v keeps the share v^p / (v^p + λ^p) of its fit. Plain ridge has p = 1.
"""

from dataclasses import replace

import numpy as np

from boldkit.regions.heads import Head, centred_gram, inner_splits, weighted_rows
from boldkit.regions.supervised import are_classes, balancing_weights
from boldkit.regions.tuning import Tuned, choose

STEEPNESS = 3
# In units of a sample's mean squared length. The largest comes first, and so wins ties.
CUT_OFFS = tuple(2 ** np.arange(4, -7, -0.5))


def fit_sharp_ridge(features: np.ndarray, targets: np.ndarray, units: np.ndarray, seed: int) -> Tuned:
    mean = features.mean(axis=0, dtype=np.float64)
    gram = centred_gram(features, mean)
    splits = inner_splits(targets, units, seed)
    outputs: dict[float, list[np.ndarray]] = {cut_off: [] for cut_off in CUT_OFFS}
    for train, held in splits:
        solver = _Solver(gram[np.ix_(train, train)], targets[train])
        for cut_off, parts in outputs.items():
            dual, intercept = solver.solve(cut_off)
            parts.append(gram[np.ix_(held, train)] @ dual + intercept)
    cut_off, sharpness, held_out = choose(outputs, splits, targets)
    dual, intercept = _Solver(gram, targets).solve(cut_off)
    head = Head(centre=mean, weights=weighted_rows(features, mean, dual), intercept=intercept)
    return Tuned(replace(head, sharpness=sharpness), {"penalty": float(cut_off)}, held_out)


class _Solver:
    """One eigendecomposition for every cut-off, with classes balanced."""

    def __init__(self, gram: np.ndarray, targets: np.ndarray) -> None:
        weights = balancing_weights(targets)
        wanted = np.eye(targets.max() + 1)[targets] if are_classes(targets) else targets[:, None]
        shares, self.root = weights / len(weights), np.sqrt(weights)[:, None]
        self.with_centre, self.mean = gram @ shares, shares @ wanted
        centred = gram - self.with_centre - self.with_centre[:, None] + shares @ self.with_centre
        variances, self.basis = np.linalg.eigh(self.root * centred * self.root.T)
        self.unit = max(variances.mean(), 1e-12)
        self.variances = variances.clip(0) / self.unit
        self.projected = self.basis.T @ (self.root * (wanted - self.mean))

    def solve(self, cut_off: float) -> tuple[np.ndarray, np.ndarray]:
        """(samples, outputs) weights of the Gram matrix's columns, and (outputs,) intercepts."""
        gains = self.variances ** (STEEPNESS - 1) / (self.variances**STEEPNESS + cut_off**STEEPNESS)
        dual = self.root * (self.basis @ (gains[:, None] * self.projected)) / self.unit
        return dual, self.mean - self.with_centre @ dual
