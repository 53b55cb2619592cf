import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boldkit.scoring.folds import assign_folds, merge_groups

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(2, 6), st.booleans())
def test_groups_stay_whole_and_no_fold_is_empty(seed, n_folds, numeric):
    rng = np.random.default_rng(seed)
    groups = np.arange(n_folds + rng.integers(9))
    groups = np.repeat(groups, rng.integers(1, 9, len(groups)))
    targets = rng.normal(size=len(groups)) if numeric else rng.integers(3, size=len(groups))
    folds = assign_folds(targets, groups, n_folds, seed)
    assert set(folds) == set(range(n_folds))
    assert all(len(set(folds[groups == group])) == 1 for group in groups)


@given(seeds, st.integers(2, 6))
def test_each_class_is_spread_as_evenly_as_it_can_be(seed, n_folds):
    targets = np.random.default_rng(seed).choice(3, 50, p=[0.7, 0.2, 0.1])
    folds = assign_folds(targets, np.arange(50), n_folds, seed)
    for code in set(targets):
        assert np.ptp(np.bincount(folds[targets == code], minlength=n_folds)) <= 1


def test_another_seed_deals_other_folds_also_for_groups_of_unequal_size():
    groups = np.repeat(np.arange(12), np.arange(20, 32))
    first, second = (assign_folds(groups % 2, groups, 3, seed) for seed in (0, 1))
    assert not np.array_equal(first[:, None] == first, second[:, None] == second)


def test_groups_that_share_a_person_or_a_scan_are_merged():
    merged = merge_groups(np.array(list("aabcd")), np.array([1, 2, 2, 3, 4]), np.array([0, 1, 2, 3, 3]))
    assert merged.tolist() == [0, 0, 0, 1, 1]
