"""The partial confounder test (Spisak 2022): do predictions depend on a confound, beyond the target?

The confound is permuted so that it keeps its relation to the target. With classes that is exact: within each
class. With a measured target, the confound keeps its curve over the target, and trades what the curve leaves
only among the samples nearest in target. Either would do where the other fails.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import SplineTransformer
from sklearn.tree import DecisionTreeRegressor

from boldkit.scoring.folds import combined

PERMUTATIONS = 1000
_NEIGHBOURS = 5


def partial_confounder_test(
    predictions: np.ndarray,
    confound: np.ndarray,
    targets: np.ndarray,
    seed: int,
    blocks: np.ndarray | int = 0,
) -> tuple[float, float, float]:
    """The share of the predictions' variance that the confound explains, its mean under the null, and p.

    `predictions` are (samples, outputs). Integers are classes. The confound stays within its own of `blocks`.
    """
    blocks = np.broadcast_to(blocks, len(targets))
    cells = (
        _neighbours(targets, predictions, blocks) if targets.dtype.kind == "f" else combined(blocks, targets)
    )
    orders = np.empty((PERMUTATIONS, len(targets)), dtype=int)
    keys = cells + np.random.default_rng(seed).random(orders.shape)
    orders[:, np.argsort(cells, kind="stable")] = np.argsort(keys, axis=1)
    centred = predictions - predictions.mean(axis=0)
    terms = confound[:, None] if confound.dtype.kind == "f" else np.eye(confound.max() + 1)[confound][:, 1:]
    terms = terms - terms.mean(axis=0)
    curve = _curve(targets, terms) if targets.dtype.kind == "f" else np.zeros_like(terms)
    whitening = np.linalg.pinv(np.linalg.qr(terms, mode="r"))
    kept, left = whitening.T @ (curve.T @ centred), (terms - curve) @ whitening
    total = np.square(centred).sum() or 1.0
    real, *null = (
        np.square(kept + left[order].T @ centred).sum() / total for order in [slice(None), *orders]
    )
    return float(real), float(np.mean(null)), float((1 + np.sum(null >= real - 1e-12)) / (1 + len(null)))


def _neighbours(targets: np.ndarray, predictions: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Numbers for small sets of like targets, none of which spans a jump of the predictions."""
    noise = np.square(np.diff(predictions[np.argsort(targets)], axis=0)).mean() / 2
    tree = DecisionTreeRegressor(min_impurity_decrease=2 * noise * np.log(len(targets)) / len(targets))
    ranks = rankdata(targets)[:, None]
    steps = combined(blocks, tree.fit(ranks, predictions).apply(ranks))
    return combined(steps, (pd.Series(targets).groupby(steps).rank(method="min") - 1) // _NEIGHBOURS)


def _curve(targets: np.ndarray, terms: np.ndarray) -> np.ndarray:
    splines = SplineTransformer(n_knots=int(np.clip(len(targets) // 50, 2, 6))).fit_transform(
        targets[:, None]
    )
    return np.asarray(LinearRegression().fit(splines, terms).predict(splines))
