"""The papers' metrics, for many weightings of the same predictions at once.

Every function takes (weightings, samples) weights and returns (weightings,) values for each metric. A
metric that a weighting leaves undefined, as when it holds only one class, is NaN.
"""

import numpy as np

CLASSIFICATION = ("accuracy", "balanced_accuracy", "auc", "precision", "recall", "f1")
ERRORS = ("mae", "mse", "nmse")
"""The metrics for which lower is better."""


def classification_metrics(
    observed: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, positive: int
) -> dict[str, np.ndarray]:
    """Classes are column numbers of (samples, classes) `probabilities`.

    With two classes, AUC, precision, recall and F1 are those of `positive`. With more, they are means over
    the classes that occur in `observed`, each against the rest.
    """
    classes = probabilities.shape[1]
    present = np.unique(observed)
    scored = np.array([positive]) if classes == 2 else present
    is_class, called = np.eye(classes)[observed], np.eye(classes)[predicted]
    totals, calls, hits = weights @ is_class, weights @ called, weights @ (is_class * called)
    recall = _ratio(hits, totals)
    areas = [_auc(observed == code, probabilities[:, code], weights) for code in scored]
    undefined = np.full(len(weights), np.nan)
    return {
        "accuracy": _ratio(hits.sum(axis=1), totals.sum(axis=1)),
        "balanced_accuracy": recall[:, present].mean(axis=1) if len(present) > 1 else undefined,
        "auc": np.mean(areas, axis=0),
        "precision": np.nan_to_num(_ratio(hits, calls))[:, scored].mean(axis=1),
        "recall": recall[:, scored].mean(axis=1),
        "f1": _ratio(2 * hits, totals + calls)[:, scored].mean(axis=1),
    }


def regression_metrics(
    observed: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """NMSE is the TFF paper's: the squared error over that of predicting zero."""

    def mean(values: np.ndarray) -> np.ndarray:
        return _ratio(weights @ values, weights.sum(axis=1))

    mse = mean((predicted - observed) ** 2)
    centred = observed - observed.mean()
    variance = mean(centred**2) - mean(centred) ** 2
    return {
        "mae": mean(np.abs(predicted - observed)),
        "mse": mse,
        "nmse": _ratio(mse, mean(observed**2)),
        "r2": 1 - _ratio(mse, np.where(variance > 1e-12 * mean(centred**2), variance, 0)),
    }


def _auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a positive outranks a negative, ties counting half."""
    order = np.argsort(scores, kind="stable")
    ties = np.unique(scores[order], return_index=True)[1]
    ranked = weights[:, order]
    positives = np.add.reduceat(ranked * is_positive[order], ties, axis=1)
    negatives = np.add.reduceat(ranked, ties, axis=1) - positives
    beaten = np.cumsum(negatives, axis=1) - negatives / 2
    return _ratio(np.sum(positives * beaten, axis=1), positives.sum(axis=1) * negatives.sum(axis=1))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)
