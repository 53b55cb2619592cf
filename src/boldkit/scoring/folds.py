"""Assigning samples to cross-validation folds, so that each group stays whole."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata


def assign_folds(targets: np.ndarray, groups: np.ndarray, n_folds: int, seed: int | list[int]) -> np.ndarray:
    """Each sample's fold. Groups stay whole, no fold is empty, and each has its share of every stratum.

    Float targets are stratified by quantile. Groups go, largest first and otherwise in random order, to
    the fold that most lacks what they hold.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    strata = strata_of(targets, (group_of.max() + 1) // n_folds)
    holds = np.zeros((group_of.max() + 1, strata.max() + 1))
    np.add.at(holds, (group_of, strata), 1)
    sizes = holds.sum(axis=1)
    holds /= holds.sum(axis=0)
    order = np.random.default_rng(seed).permutation(len(holds))
    # Sizes count only in octaves, or groups that all differ in size would be dealt alike in every repeat.
    order = order[np.argsort(-np.floor(np.log2(sizes[order] / sizes.max()) + 0.5), kind="stable")]
    filled, counts = np.zeros((n_folds, holds.shape[1])), np.zeros(n_folds)
    fold_of = np.zeros(len(holds), dtype=int)
    for group in order:
        fold = fold_of[group] = np.lexsort((counts, np.round(filled @ holds[group], 14)))[0]
        filled[fold] += holds[group]
        counts[fold] += sizes[group]
    return fold_of[group_of]


def strata_of(targets: np.ndarray, most: int) -> np.ndarray:
    """Numbers for the classes, or for up to 10 quantiles of float targets."""
    if targets.dtype.kind == "f":
        targets = (rankdata(targets, "min") - 1) * np.clip(most, 1, 10) // len(targets)
    return np.unique(targets, return_inverse=True)[1]


def merge_groups(*groupings: np.ndarray) -> np.ndarray:
    """Numbers for the finest groups that split no group of any grouping, in the first one's sorted order."""
    codes = [np.unique(grouping, return_inverse=True)[1] for grouping in groupings]
    offsets = np.cumsum([0, *(code.max() + 1 for code in codes)])
    rows = np.tile(codes[0], len(codes))
    columns = np.concatenate([code + offset for code, offset in zip(codes, offsets, strict=False)])
    links = sparse.coo_matrix((np.ones(len(rows)), (rows, columns)), shape=(offsets[-1], offsets[-1]))
    return connected_components(links, directed=False)[1][codes[0]]


def combined(*columns: np.ndarray) -> np.ndarray:
    """A number for each distinct row, in sorted order."""
    numbers = np.zeros(len(columns[0]), dtype=int)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        numbers = np.unique(numbers * len(values) + codes, return_inverse=True)[1]
    return numbers


def by_appearance(units: np.ndarray) -> np.ndarray:
    """Numbers in the order of first appearance, so that names do not matter."""
    _, first, numbers = np.unique(units, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[numbers])
