"""The partial confounder test (Spisak 2022): do predictions depend on a confound, beyond the target?

The confound is permuted so that it keeps its relation to the target. With classes that is exact: within each
class. With a measured target, permutations are drawn by swapping pairs (Berrett et al. 2020), from a spline
model of the confound given the target.
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import SplineTransformer

PERMUTATIONS = 1000
_SWEEPS = 50


def conditional_orders(
    targets: np.ndarray, confound: np.ndarray, seed: int, blocks: np.ndarray | int = 0
) -> np.ndarray:
    """(permutations, samples) positions to take the confound from, each within its own of the `blocks`.

    Integers are classes, or levels.
    """
    rng, count = np.random.default_rng(seed), len(targets)
    blocks = np.broadcast_to(blocks, count)
    orders = np.tile(np.arange(count), (PERMUTATIONS, 1))
    if targets.dtype.kind != "f":
        for rows in pd.Series(targets).groupby([targets, blocks]).indices.values():
            orders[:, rows] = rng.permuted(orders[:, rows], axis=1)
        return orders
    expected, given = _likelihood(targets, confound)

    def wander(orders: np.ndarray) -> np.ndarray:
        for _ in range(_SWEEPS):
            one, other = np.lexsort((rng.random(count), blocks))[: count // 2 * 2].reshape(-1, 2).T
            mine, theirs = orders[:, one], orders[:, other]
            gain = np.einsum("pij,ij->pi", given[theirs] - given[mine], expected[one] - expected[other])
            swaps = (rng.logistic(size=gain.shape) < gain) & (blocks[one] == blocks[other])
            orders[:, one], orders[:, other] = np.where(swaps, theirs, mine), np.where(swaps, mine, theirs)
        return orders

    # Every copy starts from one hub, which makes them exchangeable with the real order.
    return wander(np.tile(wander(orders[:1]), (PERMUTATIONS, 1)))


def dependence(
    predictions: np.ndarray, confound: np.ndarray, orders: np.ndarray
) -> tuple[float, float, float]:
    """The share of the predictions' variance that the confound explains, its mean under the null, and p."""
    centred = predictions - predictions.mean(axis=0)
    terms = confound[:, None] if confound.dtype.kind == "f" else np.eye(confound.max() + 1)[confound][:, 1:]
    basis, total = np.linalg.qr(terms - terms.mean(axis=0))[0], np.square(centred).sum() or 1.0
    real, *null = (np.square(basis[order].T @ centred).sum() / total for order in [slice(None), *orders])
    return float(real), float(np.mean(null)), float((1 + np.sum(null >= real - 1e-12)) / (1 + len(null)))


def _likelihood(targets: np.ndarray, confound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two (samples, terms) arrays. Row i of one times row j of the other is, but for terms that a swap
    leaves alone, the log likelihood of confound j given target i."""
    splines = SplineTransformer(n_knots=int(np.clip(len(targets) // 50, 2, 6))).fit_transform(
        targets[:, None]
    )
    if confound.dtype.kind != "f":
        model = LogisticRegression(C=100, max_iter=1000).fit(splines, confound)
        return np.log(model.predict_proba(splines) + 1e-12), np.eye(confound.max() + 1)[confound]
    fitted = LinearRegression().fit(splines, confound).predict(splines)
    return (fitted / (np.var(confound - fitted) or 1e-12))[:, None], confound[:, None]
