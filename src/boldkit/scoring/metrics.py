"""The metrics, for many weightings of the same predictions at once.

Every function takes (weightings, samples) weights and returns (weightings,) values for each metric. A
metric that a weighting leaves undefined, as when it holds only one class, is NaN.

`folds` numbers the cells whose samples may be compared, and `within` says what those are:

    "folds"     One model's predictions. Two models differ in what they add to all their outputs, and do so
                against their test sets' share of each class, so AUC and r compare samples within a cell.
    "left out"  Groups such as sites. The same goes for every metric that has a level of chance.
    "matched"   A fold's samples of like confounds. No metric gains from a difference between cells.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse

Within = Literal["folds", "left out", "matched"]
SHARES = ("accuracy", "balanced_accuracy", "auc", "precision", "recall", "f1", "specificity")
ERRORS = ("mae", "mse", "nmse", "brier")
"""The metrics for which lower is better."""


def classification_metrics(
    observed: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    positive: int,
    folds: np.ndarray | None = None,
    within: Within = "folds",
    imagined: np.ndarray | None = None,
    group_of: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Classes are column numbers of (samples, classes) `probabilities`.

    With two classes, AUC, precision, recall, specificity and F1 are those of `positive`. With more, they are
    means over the classes that occur in `observed`, each against the rest. `imagined` (2, weightings,
    classes) has weights of imagined samples of each class, one always right and one always wrong.
    With `group_of` the weights are (weightings, groups), and a person's events cost little more than one.
    """
    classes = probabilities.shape[1]
    present, folds = np.unique(observed), np.zeros(len(observed), int) if folds is None else folds
    scored = np.array([positive]) if classes == 2 else present
    is_class, ungrouped = np.eye(classes)[observed], np.arange(len(observed))
    group_of = ungrouped if group_of is None else group_of
    right, wrong = (
        np.zeros((2, len(weights), classes)) if imagined is None else imagined * is_class.any(axis=0)
    )
    strays = (wrong.sum(axis=1, keepdims=True) - wrong) / (classes - 1)

    def counts(weights: np.ndarray, group_of: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def of(codes: np.ndarray, amounts: np.ndarray | None = None) -> np.ndarray:
            cells = np.bincount(group_of * classes + codes, amounts, weights.shape[1] * classes)
            return np.asarray(weights @ cells.reshape(-1, classes) + right)

        return of(observed) + wrong, of(predicted) + strays, of(observed, observed == predicted)

    totals, calls, hits = even_totals, even_calls, even_hits = counts(weights, group_of)
    squares = np.square(probabilities - is_class).sum(axis=1) / (2 if classes == 2 else 1)
    brier = _ratio(weights @ np.bincount(group_of, squares), weights @ np.bincount(group_of))
    if within != "folds":
        evened = _evened(observed, weights[:, group_of], folds)
        even_totals, even_calls, even_hits = counts(evened, ungrouped)
    if within == "matched":  # every cell gets the whole study's share of each class
        shares, even_shares = (
            _ratio(class_totals, class_totals.sum(axis=1, keepdims=True))
            for class_totals in (totals, even_totals)
        )
        evened = evened * np.nan_to_num(_ratio(shares, even_shares))[:, observed]
        (totals, calls, hits), brier = counts(evened, ungrouped), _ratio(evened @ squares, evened.sum(axis=1))
    recall, others = _ratio(even_hits, even_totals), even_totals.sum(axis=1, keepdims=True) - even_totals
    columns, fold_of = np.ascontiguousarray(weights.T), np.unique(folds, return_inverse=True)[1]
    summed = partial(_summed, columns, row_of=group_of)
    sizes = summed(fold_of, fold_of.max() + 1)

    def area_of(code: int, scores: np.ndarray) -> np.ndarray:
        area = _auc(observed == code, scores, summed, fold_of, sizes)
        sides = [(part[:, code], part.sum(axis=1) - part[:, code]) for part in (even_totals, right, wrong)]
        for total, won, lost in zip(*sides, strict=True):
            area = area + _ratio(won * (1 - area) - lost * area, 2 * total)  # a pair has two sides
        return area

    if within == "matched" and len(present) > 2:
        # Where a cell lacks some classes, guessing among the others would beat chance. So a class's recall
        # counts by its lead over how often the rest of the cell is given that class (Youden's J).
        leads = np.column_stack([2 * area_of(code, predicted == code) - 1 for code in present])
        recall[:, present] = (1 + (len(present) - 1) * leads) / len(present)
    return {
        "accuracy": _ratio(hits.sum(axis=1), totals.sum(axis=1)),
        "balanced_accuracy": recall[:, present].mean(axis=1) * (1 if len(present) > 1 else np.nan),
        "auc": np.mean([area_of(code, probabilities[:, code]) for code in scored], axis=0),
        "precision": np.nan_to_num(_ratio(hits, calls))[:, scored].mean(axis=1),
        "recall": recall[:, scored].mean(axis=1),
        "f1": _ratio(2 * hits, totals + calls)[:, scored].mean(axis=1),
        "specificity": 1 - _ratio(even_calls - even_hits, others)[:, scored].mean(axis=1),
        "brier": brier,
    }


def regression_metrics(
    observed: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray | None = None,
    within: Within = "folds",
) -> dict[str, np.ndarray]:
    """NMSE is the TFF paper's: the squared error over that of predicting zero."""
    everyone = np.zeros(len(observed), int)
    folds = everyone if folds is None else folds

    def mean(values: np.ndarray) -> np.ndarray:
        return _ratio(weights @ values, weights.sum(axis=1))

    def products(first: np.ndarray, second: np.ndarray, within: np.ndarray) -> np.ndarray:
        """(weightings, folds) sums, about each fold's means."""
        first, second = first - first.mean(), second - second.mean()
        sizes, first_sums, second_sums, both = (
            _by_fold(weights * v, within) for v in (1, first, second, first * second)
        )
        sums = both - np.nan_to_num(_ratio(first_sums * second_sums, sizes))
        return np.where(np.abs(sums) > 1e-10 * np.abs(both), sums, 0)

    errors, fold_variation = predicted - observed, products(observed, observed, folds)
    variation = (products(observed, observed, everyone) if within == "folds" else fold_variation).sum(axis=1)
    if within == "matched":
        fold_of = np.unique(folds, return_inverse=True)[1]
        counts = np.bincount(fold_of)[fold_of]
        # A cell's own mean takes one degree of freedom, and so all of a lone sample.
        errors, left = (
            (values - np.bincount(fold_of, values)[fold_of] / counts) * np.sqrt(counts / (counts - 1).clip(1))
            for values in (errors, observed)
        )
        weights = weights * (counts > 1)
        variation = weights @ left**2
    mse = mean(errors**2)
    spreads = np.sqrt(fold_variation * products(predicted, predicted, folds))
    # Predictions that never vary go with nothing.
    correlations = np.nan_to_num(_ratio(products(observed, predicted, folds), spreads))
    sizes = _by_fold(weights, folds) * (fold_variation > 0)
    r = _ratio(np.sum(sizes * correlations, axis=1), sizes.sum(axis=1))
    if within == "matched":  # cells may be too small for a correlation of their own
        spread = np.sqrt(fold_variation.sum(axis=1) * products(predicted, predicted, folds).sum(axis=1))
        r = np.nan_to_num(_ratio(products(observed, predicted, folds).sum(axis=1), spread))
    return {
        "mae": mean(np.abs(errors)),
        "mse": mse,
        "nmse": _ratio(mse, mean(observed**2)),
        "r2": 1 - _ratio(mse * weights.sum(axis=1), variation),
        "r": r,
    }


def _evened(observed: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Weights under which a fold's classes count equally, and a fold of one class not at all.

    A fold counts by the harmonic mean of its classes' sizes, on which its score's precision depends. Each
    class's weights then sum to the number of equal samples that they are worth.
    """
    cells, cell_of = np.unique(np.column_stack([folds, observed]), axis=0, return_inverse=True)
    cell_of, fold_of = cell_of.ravel(), np.unique(cells[:, 0], return_inverse=True)[1]
    inverses = np.nan_to_num(_ratio(np.ones(1), _by_fold(weights, cell_of)))
    kinds = _by_fold(1.0 * (inverses > 0), fold_of)
    shares = (np.nan_to_num(_ratio(kinds, _by_fold(inverses, fold_of))) * (kinds > 1))[:, fold_of]
    class_of = np.unique(cells[:, 1], return_inverse=True)[1]
    scales = _ratio(_by_fold(shares, class_of), _by_fold(shares**2 * inverses, class_of))
    return np.asarray(weights * (shares * inverses * np.nan_to_num(scales)[:, class_of])[:, cell_of])


def _auc(
    is_positive: np.ndarray,
    scores: np.ndarray,
    summed: Callable[[np.ndarray, int], np.ndarray],
    folds: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """The chance that a positive outranks a negative of its fold, ties counting half (van Elteren's).

    `summed` gives the (bins, weightings) weights of binned samples, and `sizes` are those of the `folds`.
    """
    ranks = folds * len(scores) + np.unique(scores, return_inverse=True)[1]
    levels = np.unique(ranks[is_positive])
    # Negatives matter only by where they lie among the positives: between two of their levels, or on one.
    steps = 2 * len(levels) + 1
    places = np.searchsorted(levels, ranks) + np.searchsorted(levels, ranks, "right")
    sums = summed(np.where(is_positive, steps + places // 2, places), steps + len(levels))
    positives, beaten = sums[steps:], np.cumsum(sums[:steps], axis=0)[1::2] - sums[1:steps:2] / 2
    wins, high = (
        _summed(part, levels // len(scores), len(sizes)) for part in (positives * beaten, positives)
    )
    low = sizes - high
    wins -= high * (np.cumsum(low, axis=0) - low)  # the negatives of earlier folds
    low, sizes = np.where(low > 1e-9 * sizes, low, 0), np.maximum(sizes, 1e-12)
    return _ratio(np.sum(wins / sizes, axis=0), np.sum(high * low / sizes, axis=0))


def _summed(rows: np.ndarray, bins: np.ndarray, count: int, row_of: np.ndarray | None = None) -> np.ndarray:
    """The sum of the rows in each of `count` bins. With `row_of`, several entries of `bins` share a row."""
    places = bins, np.arange(len(bins)) if row_of is None else row_of
    members = sparse.csr_matrix((np.ones(len(bins)), places), (count, len(rows)))
    return np.asarray(members @ rows)


def _by_fold(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """(weightings, samples) to (weightings, folds that occur) sums."""
    order = np.argsort(folds, kind="stable")
    return np.add.reduceat(values[:, order], np.unique(folds[order], return_index=True)[1], axis=1)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below > 0)
