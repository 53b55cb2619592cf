"""The cross-validation plan: the training and test samples of each fold and repeat, shared by all models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from boldkit.comparison.splitters import users_splits
from boldkit.confounds.adjustment import Confounds
from boldkit.confounds.matching import check_matched, matched_strata
from boldkit.errors import InputError, warn
from boldkit.sampling import Samples
from boldkit.sampling.dependence import PERSON
from boldkit.sampling.moments import Moments
from boldkit.scoring.folds import assign_folds, strata_of
from boldkit.scoring.tables import SMALLEST_FOLD, Scored
from boldkit.study import Study
from boldkit.text import number, some

DEFAULT_FOLDS = 5
MAX_REPEATS = 1000
_DEALS = 10
_OVERLAP = "Events that share a block, or whose responses overlap, stay on one side of a fold. Group by run."

Parts = tuple[np.ndarray, np.ndarray]
"""Positions to train on, and to test."""


@dataclass(frozen=True)
class Split:
    repeat: int
    fold: int
    """Like `repeat`, counted from 1."""
    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Protocol:
    samples: Samples
    leave_out: str | None
    splits: list[Split]
    seed: int
    n_group_folds: int
    """How many folds the groups make. Where moments are held out too, each becomes several splits."""
    holds_out_groups: bool
    """Whether no fold shares a site with another, be it by `leave_out` or by the user's splitter."""
    splitter: str | None = None
    """What made the folds, if the user's `cv` did."""
    matched: Mapping[str, Confounds] = field(default_factory=dict)
    """The models that are scored and shuffled only among samples of like confounds, and those confounds."""
    is_crossed: bool = False
    """Whether moments are held out as well as groups."""
    within: str | None = None
    """Where each person has models of their own: the column whose groups their folds keep whole."""

    @cached_property
    def strata(self) -> dict[str, np.ndarray]:
        """For each of the `matched` models, (samples,) numbers for those whose confounds are alike."""
        found = {
            confounds: matched_strata(self.samples, confounds) for confounds in set(self.matched.values())
        }
        return {model: found[confounds] for model, confounds in self.matched.items()}

    @cached_property
    def tested(self) -> np.ndarray:
        """The samples that each repeat tests: all, unless the user's `cv` passes some over."""
        return np.sort(np.concatenate([split.test for split in self.splits if split.repeat == 1]))

    @cached_property
    def folds(self) -> np.ndarray:
        """(repeats, samples) numbers of the folds that test them."""
        folds = np.zeros((self.repeats, len(self.study)), dtype=int)
        for split in self.splits:
            folds[split.repeat - 1, split.test] = split.fold
        return folds

    @property
    def output_shape(self) -> tuple[int, ...]:
        return len(self.study), *([len(self.samples.classes)] if self.samples.classes else [])

    @property
    def study(self) -> Study:
        return self.samples.X

    @property
    def repeats(self) -> int:
        return self.splits[-1].repeat

    @property
    def site_column(self) -> str | None:
        return self.leave_out or self.samples.site_column

    def matching(self, removed: Mapping[str, Confounds]) -> "Protocol":
        matched = replace(self, matched=removed)
        for confounds, model in {confounds: model for model, confounds in removed.items()}.items():
            check_matched(self.samples, confounds, matched.scored({}, None), model)
        return matched

    def scored(
        self,
        outputs: Mapping[str, np.ndarray],
        positive: int | None,
        rows: np.ndarray | None = None,
        order: np.ndarray | None = None,
        **changes: Any,
    ) -> Scored:
        design: dict[str, Any] = {
            "folds": self.folds,
            "left_out": self.holds_out_groups,
            "strata": self.strata,
        }
        design |= {"is_by_person": bool(self.within and self.samples.dependence.people.max()), **changes}
        rows = self.tested if rows is None else rows
        return self.samples.scored(outputs, positive, rows, order, bool(self.within), **design)

    def training_part(self, split: Split, share: float) -> np.ndarray:
        """A stratified `share` of the training groups. A smaller share lies within any larger one."""
        if share == 1:
            return split.train
        groups = (self.samples.dependence.blocks if self.within else self.samples.groups)[split.train]
        _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
        strata = strata_of(self.samples.targets[split.train][first], len(first) // 10)
        order = np.random.default_rng([self.seed, split.repeat, split.fold]).permutation(len(first))
        kept = [
            members[: max(1, round(share * len(members)))]
            for members in (order[strata[order] == stratum] for stratum in np.unique(strata))
        ]
        part = split.train[np.isin(group_of, np.concatenate(kept))]
        if lack := lacking(self.samples, part):
            raise InputError(f"With a train_share of {share}, fold {split.fold} has {lack}. Raise it.")
        return part


def lacking(samples: Samples, train: np.ndarray) -> str | None:
    """Why these samples cannot be trained on, if they cannot."""
    if len(train) < 2:
        return f"{len(train)} samples to train on"
    absent = sorted(set(samples.classes or ()) - set(samples.y[train].tolist()))
    return f"no '{absent[0]}' to train on" if absent else None


def plan(
    samples: Samples,
    *,
    folds: int | None = None,
    groups: str | None = None,
    leave_out: str | None = None,
    repeats: int = 1,
    seed: int = 0,
    cv: Any = None,
) -> Protocol:
    if cv is not None and (folds is not None or leave_out):
        raise InputError("cv makes the folds, so folds and leave_out cannot apply. Give only one of them.")
    if isinstance(cv, Integral):
        folds, cv = int(cv), None
    check_counts(folds, leave_out, repeats, seed)
    if leave_out:
        leave_out = samples.study.column(leave_out)
        samples = replace(samples, study=samples.study.in_one_spelling(leave_out)).with_value_of(leave_out)
    samples = samples.grouped(groups, leave_out)
    dependence = samples.dependence
    if leave_out:
        rounds = [_leaving_out(samples, leave_out)] * repeats
    elif cv is None:
        rounds = [_dealt(samples, folds, [seed, repeat]) for repeat in range(1, repeats + 1)]
    else:
        rounds = users_splits(cv, samples) * repeats
    rounds = [
        [(train[~dependence.overlapping(train, test)], test) for train, test in pairs] for pairs in rounds
    ]
    for fold, (train, _) in (numbered for pairs in rounds for numbered in enumerate(pairs, start=1)):
        if lack := lacking(samples, train):
            raise InputError(f"Fold {fold} has {lack}. {_remedy(samples, leave_out)}")
    if leave_out:
        _check_scorable(samples, leave_out)
    count, holds_out = (
        len(rounds[0]),
        bool(leave_out) or (cv is not None and _keeps_sites(samples, rounds[0])),
    )
    if moments := dependence.moments:
        rounds = [
            _crossed(samples, moments, pairs, min(folds or DEFAULT_FOLDS, DEFAULT_FOLDS), [seed, repeat])
            for repeat, pairs in enumerate(rounds, start=1)
        ]
    splits = [
        Split(repeat, fold, *parts)
        for repeat, pairs in enumerate(rounds, start=1)
        for fold, parts in enumerate(pairs, start=1)
    ]
    splitter = None if cv is None else type(cv).__name__ if hasattr(cv, "split") else "the user"
    return Protocol(
        samples, leave_out, splits, seed, count, holds_out, splitter, is_crossed=moments is not None
    )


def _remedy(samples: Samples, leave_out: str | None) -> str:
    column, classes = leave_out or samples.dependence.grouped_by, samples.classes
    remedy = f"Each class must occur in two or more of {column}. Choose with --classes."
    if classes and len(classes) > 2 and all(number(name) is not None for name in classes):
        remedy += " If these are measurements, give --task regression."
    return (remedy if classes else "Add people.") + f" {_OVERLAP}" * samples.dependence.splits_runs


def _keeps_sites(samples: Samples, parts: list[Parts]) -> bool:
    if (column := samples.site_column) is None:
        return False
    sites = [set(samples.study.labels[column].iloc[test].dropna()) for _, test in parts]
    return sum(map(len, sites)) == len(set().union(*sites))


def _check_scorable(samples: Samples, column: str) -> None:
    by_fold, shown = (
        pd.Series(samples.targets).groupby(samples.study.labels[column]),
        samples.study.heading(column),
    )
    if len(set(samples.groups)) >= SMALLEST_FOLD * len(by_fold) and by_fold.nunique().max() == 1:
        raise InputError(
            f"Within each {shown} the target never varies, so nothing can be scored there. A score "
            f"across them could not tell the target from the {shown}. Leave out another column."
        )


def check_counts(folds: int | None, leave_out: str | None, repeats: int, seed: int) -> None:
    if folds is not None and folds < 2:
        raise InputError(f"--folds is {folds}. Give 2 or more.")
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"--repeats is {repeats}. Give 1 to {MAX_REPEATS}.")
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give 0 or more.")
    if leave_out and folds is not None:
        warn(f"--leave-out makes one fold for each {leave_out}, so --folds has no effect.")


def _dealt(samples: Samples, folds: int | None, seed: list[int]) -> list[Parts]:
    count, dependence = samples.groups.max() + 1, samples.dependence
    column, overlap = dependence.grouped_by, f" {_OVERLAP}" * dependence.splits_runs
    if count < 2:
        remedy = "With one person, give --groups run, or another column that tells the runs apart."
        if column != PERSON:
            remedy = "A person's scans stay together when the target is a trait of theirs. Group by person."
        raise InputError(
            f"By {column} the study is a single group, which cannot be split.{overlap or ' ' + remedy}"
        )
    if folds is not None and folds > count:
        raise InputError(
            f"--folds is {folds}, but by {column} there are only {count} groups. Lower it.{overlap}"
        )
    fold_of = assign_folds(samples.targets, samples.groups, folds or min(DEFAULT_FOLDS, count), seed)
    return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in np.unique(fold_of)]


def _leaving_out(samples: Samples, column: str) -> list[Parts]:
    """Someone who was also scanned at another site is kept out of training while they are tested."""
    sites, groups = samples.study.labels[column].to_numpy(str), samples.groups
    names = np.unique(sites)
    if len(names) < 2:
        raise InputError(f"Every sample's {column} is '{names[0]}', so none can be left out. Use --folds.")
    return [
        (np.flatnonzero(~np.isin(groups, groups[sites == name])), np.flatnonzero(sites == name))
        for name in names
    ]


def _crossed(
    samples: Samples, moments: Moments, parts: list[Parts], most: int, seed: list[int]
) -> list[Parts]:
    """Each fold of groups with each fold of moments, so that training meets neither of a test sample's."""
    segments, count = moments.segments, moments.segments.max() + 1
    spread = pd.Series(segments).groupby(samples.y if samples.classes else segments * 0).nunique()
    # Few folds at first, so that each holds most classes. More of them leave more to train on.
    fewest = int(np.clip(spread.median() if samples.classes else count // 2, 2, most))
    for n_folds in range(fewest, min(count, 2 * DEFAULT_FOLDS) + 1):
        for deal in range(_DEALS):
            fold_of = assign_folds(samples.targets, segments, n_folds, [*seed, deal])
            apart = [moments.apart_from(np.unique(segments[fold_of == fold])) for fold in range(n_folds)]
            crossed = [
                (train[apart[fold][train]], test[fold_of[test] == fold])
                for train, test in parts
                for fold in np.unique(fold_of[test])
            ]
            if not any(lacking(samples, train) for train, _ in crossed):
                return crossed
    rare = f", and {some(map(repr, spread.index[spread == spread.min()]))} at too few" * bool(samples.classes)
    raise InputError(
        f"People meet the same {samples.study.heading(samples.target)} at the same moments{rare}. A model "
        "would recognise the moment, so it is also tested on moments that it was not trained on, and that "
        f"leaves nothing to train on. {'Choose --classes that recur' if rare else 'Give longer runs'}."
    )
