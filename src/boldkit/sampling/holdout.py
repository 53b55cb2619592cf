"""Validation splits inside a training set, for early stopping and tuning. Groups are kept whole."""

from collections.abc import Sequence

import numpy as np

from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.targets import are_classes
from boldkit.scoring.folds import assign_folds
from boldkit.study import Scan

INNER_FOLDS = 5

Split = tuple[np.ndarray, np.ndarray]


def inner_splits(targets: np.ndarray, groups: np.ndarray, seed: int) -> list[Split]:
    """(training, held-out) positions, leaving out any split whose training part lacks a class."""
    folds = assign_folds(targets, groups, min(INNER_FOLDS, len(set(groups))), seed)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    if not are_classes(targets):
        return [(train, held) for train, held in splits if len(train) > 1]
    return [(train, held) for train, held in splits if set(targets[train]) == set(targets)]


def groups_within(groups: np.ndarray, train: np.ndarray) -> np.ndarray:
    """To tune on, inside a split's training part. Where that is one group, each sample is its own."""
    return groups[train] if len(set(groups[train])) > 1 else np.arange(len(train))


def subsample(targets: np.ndarray, groups: np.ndarray, most: int, seed: int) -> np.ndarray | slice:
    """The positions of about `most` samples, or all if so few would leave too little to tune on."""
    if (parts := round(len(targets) / most)) < 2 or len(set(groups)) < parts * INNER_FOLDS:
        return slice(None)
    rows = np.flatnonzero((folds := assign_folds(targets, groups, parts, seed)) == folds[0])
    counts = np.bincount(targets[rows], minlength=targets.max() + 1) if are_classes(targets) else len(rows)
    return rows if np.min(counts) >= 4 * INNER_FOLDS else slice(None)


def hold_out(scans: Sequence[Scan], targets: np.ndarray | None, share: float, seed: int) -> Split:
    """Positions to train on and to validate on. The latter are spread evenly over the targets.

    Integer targets are classes, and each keeps a group in training, so validation may come out empty.
    """
    group_of = tuning_units(scans)
    n_groups = int(group_of.max()) + 1
    n_held = min(max(round(share * n_groups), 2 if n_groups > 4 else 1), n_groups - 1) if share else 0
    rng = np.random.default_rng(seed)
    order = rng.permutation(n_groups)
    if targets is not None:
        level = np.bincount(group_of, targets) / np.bincount(group_of)
        order = order[np.argsort(level[order], kind="stable")]
    held = np.zeros(len(scans), dtype=bool)
    for group in order[((np.arange(n_held) + 0.5) * n_groups / max(n_held, 1)).astype(int)]:
        wider = held | (group_of == group)
        if targets is None or targets.dtype.kind == "f" or set(targets[~wider]) == set(targets):
            held = wider
    return np.flatnonzero(~held), np.flatnonzero(held)
