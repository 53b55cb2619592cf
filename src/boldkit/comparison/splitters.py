"""Folds from a user's scikit-learn splitter, checked by the same rules as the folds that boldkit makes."""

import warnings
from typing import Any

import numpy as np

from boldkit.errors import InputError, warn
from boldkit.sampling import Samples
from boldkit.sampling.holdout import Split

# Of a training set. Up to this much, as with a few copied scans, can be dropped without changing the design.
_MOST_DROPPED = 0.02


def users_splits(cv: Any, samples: Samples) -> list[list[Split]]:
    """Each repeat's (training, test) positions. A repeat ends where a sample would be tested again."""
    groups, column = samples.groups, samples.dependence.grouped_by
    overlap = ", or events that share a block or overlap," * samples.dependence.splits_runs
    repeats: list[list[Split]] = []
    tested, dropped = np.ones(len(groups), dtype=bool), 0
    for train, test in _pairs(cv, samples, groups):
        shared = np.isin(groups[train], groups[test])
        if shared.sum() > _MOST_DROPPED * len(train) or np.isin(train, test).any():
            raise InputError(
                f"cv puts samples of one {column}{overlap} in both training and test, which would flatter "
                "scores. "
                "Use a splitter that takes groups, such as StratifiedGroupKFold, and name them in `groups`."
            )
        dropped = max(dropped, int(shared.sum()))
        if tested[test].any():
            repeats.append([])
            tested[:] = False
        tested[test] = True
        repeats[-1].append((train[~shared], test))
    covered = {np.sort(np.concatenate([test for _, test in folds])).tobytes() for folds in repeats}
    if len(covered) != 1:
        raise InputError(
            "cv tests some samples more often than others, or none at all, so its folds cannot be scored "
            "together. Use a k-fold splitter, a repeated one, or a single split."
        )
    if dropped:
        warn(
            f"cv splits a few groups by {column}, so up to {dropped} samples are kept out of a training set."
        )
    return repeats


def _pairs(cv: Any, samples: Samples, groups: np.ndarray) -> list[Split]:
    positions = np.arange(len(samples.y))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            is_splitter = hasattr(cv, "split") and not isinstance(cv, str)
            given = cv.split(positions[:, None], samples.y, groups) if is_splitter else cv
            pairs = [(np.unique(positions[train]), np.unique(positions[test])) for train, test in given]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"cv gives no folds of the {len(positions)} samples ({error}). Give a scikit-learn splitter, or "
            "pairs of training and test positions among `boldkit.samples`."
        ) from error
    return [(train, test) for train, test in pairs if len(test)]
