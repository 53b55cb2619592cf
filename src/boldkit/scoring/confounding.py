"""The partial confounder test (Spisak 2022): do predictions depend on a confound, beyond the target?

The confound is permuted so that it keeps its relation to the target. With classes that is exact: within each
class. With a measured target, the confound keeps its curve over the target, and trades what the curve leaves
only among the samples nearest in target. Either would do where the other fails.
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import SplineTransformer

from boldkit.scoring.folds import combined

PERMUTATIONS = 1000
_NEIGHBOURS = 5


def conditional_orders(targets: np.ndarray, seed: int, blocks: np.ndarray | int = 0) -> np.ndarray:
    """(permutations, samples) positions to take the confound from, each within its own of the `blocks`.

    Integers are classes.
    """
    rng, blocks = np.random.default_rng(seed), np.broadcast_to(blocks, len(targets))
    if targets.dtype.kind == "f":
        targets = (pd.Series(targets).groupby(blocks).rank(method="min").to_numpy(int) - 1) // _NEIGHBOURS
    cells, orders = combined(blocks, targets), np.empty((PERMUTATIONS, len(targets)), dtype=int)
    orders[:, np.argsort(cells, kind="stable")] = np.argsort(cells + rng.random(orders.shape), axis=1)
    return orders


def dependence(
    predictions: np.ndarray, confound: np.ndarray, targets: np.ndarray, orders: np.ndarray
) -> tuple[float, float, float]:
    """The share of the predictions' variance that the confound explains, its mean under the null, and p."""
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


def _curve(targets: np.ndarray, terms: np.ndarray) -> np.ndarray:
    splines = SplineTransformer(n_knots=int(np.clip(len(targets) // 50, 2, 6))).fit_transform(
        targets[:, None]
    )
    return np.asarray(LinearRegression().fit(splines, terms).predict(splines))
