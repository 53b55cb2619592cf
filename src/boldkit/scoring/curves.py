"""The data behind the figures of predictions, such as ROC curves, confusion matrices and calibration.

Nothing here names a person.
"""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import confusion_matrix, roc_curve

from boldkit.scoring.tables import Scored

ROC_POINTS = np.linspace(0, 1, 101)
_PEOPLE_IN_A_BIN, _MAX_BINS = 5, 12
_MAX_POINTS = 2000


def curves(scored: Scored, model: str) -> dict[str, Any]:
    """The confusion matrix, ROC curve and calibration, over all repeats and, beyond two, over classes."""
    outputs = scored.outputs[model]
    classes = range(outputs.shape[-1])
    codes = [scored.positive] if len(classes) == 2 else np.unique(scored.observed).tolist()
    rocs = [
        _roc(scored.observed == code, probabilities[:, code], scored.cells_of(model, repeat)[0])
        for repeat, probabilities in enumerate(outputs)
        for code in codes
    ]
    confusions = [
        confusion_matrix(scored.observed, probabilities.argmax(axis=1), labels=classes)
        for probabilities in outputs
    ]
    if len(classes) == 2:
        stated, happened = outputs[..., scored.positive], scored.observed == scored.positive
    else:
        stated, happened = outputs.max(axis=2), outputs.argmax(axis=2) == scored.observed
    stated, happened = (part.ravel() for part in np.broadcast_arrays(stated, happened))
    count = _bin_count(len(scored.observed) // 2)
    bins = (rankdata(stated, "min") - 1) * count // len(stated)
    return {
        "roc": np.mean(rocs, axis=0).round(4).tolist(),
        "confusion": np.mean(confusions, axis=0).tolist(),
        "calibration": [
            [stated[bins == bin_number].mean(), happened[bins == bin_number].mean()]
            for bin_number in np.unique(bins)
        ],
    }


def binned(observed: np.ndarray, outputs: np.ndarray) -> dict[str, Any]:
    """Each bin's mean true value and quartiles of predictions, and the first repeat's points."""
    count = _bin_count(len(observed))
    bins = (rankdata(observed, "ordinal") - 1) * count // len(observed)
    rows = [
        [observed[bins == place].mean(), *np.quantile(outputs[:, bins == place], [0.25, 0.5, 0.75])]
        for place in range(count)
    ]
    # In order of value, so that a point's place does not tell whose it is.
    shown = np.argsort(observed, kind="stable")[:: -(-len(observed) // _MAX_POINTS)]
    return {
        "bins": np.array(rows).tolist(),
        "points": np.column_stack([observed, outputs[0]])[shown].tolist(),
    }


def _roc(is_positive: np.ndarray, scores: np.ndarray, folds: np.ndarray | None) -> np.ndarray:
    """The folds' curves, weighted as their AUCs are, so that its area is the AUC of the scores' table."""
    members = [slice(None)] if folds is None else [folds == fold for fold in np.unique(folds)]
    weights = [is_positive[rows].var() * len(scores[rows]) for rows in members]
    if folds is not None and not any(weights):
        return _roc(is_positive, scores, None)
    lines = [
        np.interp(ROC_POINTS, *roc_curve(is_positive[rows], scores[rows])[:2]) if weight else ROC_POINTS
        for rows, weight in zip(members, weights, strict=True)
    ]
    return np.asarray(np.average(lines, axis=0, weights=weights if any(weights) else None))


def _bin_count(units: int) -> int:
    return int(np.clip(units // _PEOPLE_IN_A_BIN, 1, _MAX_BINS))
