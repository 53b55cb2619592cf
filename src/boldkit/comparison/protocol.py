"""Who is tested in which fold, decided once for every model."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from boldkit.comparison.splitters import users_splits
from boldkit.errors import InputError, warn
from boldkit.readers.names import FAMILY, SITE, identity
from boldkit.readers.tables import number
from boldkit.sampling import Labelled
from boldkit.scoring.folds import assign_folds, merge_groups, strata_of
from boldkit.scoring.tables import SMALLEST_FOLD
from boldkit.study import Exclusion, Study

PERSON = "participant_id"
DEFAULT_FOLDS = 5
MAX_REPEATS = 1000


@dataclass(frozen=True)
class Split:
    repeat: int
    fold: int
    """Like `repeat`, counted from 1."""
    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Protocol:
    samples: Labelled
    classes: list[str] | None
    targets: np.ndarray
    """(samples,) places in `classes`, or values."""
    grouped_by: str
    groups: np.ndarray
    """(samples,) numbers for what is never split, and what the intervals resample."""
    leave_out: str | None
    splits: list[Split]
    seed: int
    splitter: str | None = None
    """What made the folds, if the user's `cv` did."""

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
        return len(self.study), *([len(self.classes)] if self.classes else [])

    @cached_property
    def holds_out_groups(self) -> bool:
        """Whether no fold shares a site with another, be it by `leave_out` or by the user's splitter."""
        if self.leave_out or not (self.splitter and self.site_column):
            return bool(self.leave_out)
        sites = self.study.labels[self.site_column].iloc[self.tested]
        return bool(pd.Series(self.folds[0, self.tested]).groupby(sites.to_numpy()).nunique().max() == 1)

    @property
    def study(self) -> Study:
        return self.samples.study

    @property
    def repeats(self) -> int:
        return self.splits[-1].repeat

    @property
    def scores_events(self) -> bool:
        return self.study[0].onset is not None

    @cached_property
    def units(self) -> np.ndarray:
        """(samples,) numbers for what is scored: each event, or a person's scans that share a label."""
        if self.scores_events:
            return np.arange(len(self.study))
        return combined(self.study.participant_ids, self.groups, self.targets)

    @cached_property
    def site_column(self) -> str | None:
        columns = [name for name in self.study.labels if SITE.fullmatch(name) and name != self.samples.target]
        return self.leave_out or next(iter(columns), None)

    def shuffled(self, order: np.ndarray) -> "Protocol":
        """With the targets in that order. What does not depend on them is not worked out again."""
        twin = replace(self, targets=self.targets[order])
        vars(twin).update({name: getattr(self, name) for name in ("tested", "folds", "holds_out_groups")})
        return twin

    def training_part(self, split: Split, share: float) -> np.ndarray:
        """A stratified `share` of the training groups. A smaller share lies within any larger one."""
        _, first, group_of = np.unique(self.groups[split.train], return_index=True, return_inverse=True)
        strata = strata_of(self.targets[split.train][first], len(first) // 10)
        order = np.random.default_rng([self.seed, split.repeat, split.fold]).permutation(len(first))
        kept = [
            members[: max(1, round(share * len(members)))]
            for members in (order[strata[order] == stratum] for stratum in np.unique(strata))
        ]
        part = split.train[np.isin(group_of, np.concatenate(kept))]
        self.check_training(part, f"With a train_share of {share}, fold {split.fold}", "Raise it.")
        return part

    def check_training(self, train: np.ndarray, which: str, remedy: str) -> None:
        if len(train) < 2:
            raise InputError(f"{which} has {len(train)} samples to train on. {remedy}")
        if self.classes and (absent := set(range(len(self.classes))) - set(self.targets[train])):
            raise InputError(f"{which} has no '{self.classes[min(absent)]}' to train on. {remedy}")


def plan(
    samples: Labelled,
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
    _check_counts(folds, leave_out, repeats, seed)
    if leave_out:
        leave_out = samples.study.column(leave_out)
        samples = with_known(replace(samples, study=samples.study.in_one_spelling(leave_out)), leave_out)
    classes, targets = None, samples.y.astype(float) if samples.task == "regression" else samples.y
    if samples.task == "classification":
        names, targets = np.unique(samples.y, return_inverse=True)
        classes = names.tolist()
    grouped_by, together = grouped(samples, groups, leave_out)
    if leave_out:
        once = _leaving_out(samples.study.labels[leave_out].to_numpy(str), together, leave_out)
        splits = [replace(split, repeat=repeat) for repeat in range(1, repeats + 1) for split in once]
    elif cv is None:
        splits = _dealt(targets, together, grouped_by, folds, repeats, seed)
    else:
        rounds = users_splits(cv, samples, together, grouped_by) * repeats
        splits = [
            Split(repeat, fold, *parts)
            for repeat, parts_by_fold in enumerate(rounds, start=1)
            for fold, parts in enumerate(parts_by_fold, start=1)
        ]
    splitter = None if cv is None else type(cv).__name__ if hasattr(cv, "split") else "the user"
    protocol = Protocol(samples, classes, targets, grouped_by, together, leave_out, splits, seed, splitter)
    remedy = f"Each class must occur in two or more of {leave_out or grouped_by}. Choose with --classes."
    if classes and len(classes) > 2 and all(number(name) is not None for name in classes):
        remedy += " If these are measurements, give --task regression."
    for split in splits:
        protocol.check_training(split.train, f"Fold {split.fold}", remedy if classes else "Add people.")
    if leave_out:
        _check_scorable(protocol, samples.study.heading(leave_out))
    return protocol


def _check_scorable(protocol: Protocol, column: str) -> None:
    folds, first = protocol.folds[0], np.unique(protocol.units, return_index=True)[1]
    by_fold = pd.Series(protocol.targets[first]).groupby(folds[first])
    is_large = len(set(protocol.groups)) >= SMALLEST_FOLD * len(by_fold)
    if is_large and by_fold.nunique().max() == 1:
        raise InputError(
            f"Within each {column} the target never varies, so nothing can be scored there. A score "
            f"across them could not tell the target from the {column}. Leave out another column."
        )


def grouped(samples: Labelled, column: str | None, leave_out: str | None = None) -> tuple[str, np.ndarray]:
    """The column that groups the samples, and a number for each sample's group."""
    targets = samples.y if samples.task == "regression" else np.unique(samples.y, return_inverse=True)[1]
    column = _grouping_column(samples.study, targets, column, leave_out)
    return column, _groups(samples.study, targets, column)


def _check_counts(folds: int | None, leave_out: str | None, repeats: int, seed: int) -> None:
    if folds is not None and folds < 2:
        raise InputError(f"--folds is {folds}. Give 2 or more.")
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"--repeats is {repeats}. Give 1 to {MAX_REPEATS}.")
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give 0 or more.")
    if leave_out and folds is not None:
        warn(f"--leave-out makes one fold for each {leave_out}, so --folds has no effect.")


def with_known(samples: Labelled, column: str) -> Labelled:
    study, known = samples.study, samples.study.labels[column].notna().to_numpy()
    lost = [
        Exclusion(scan.participant_id, scan.name, f"no value for {study.heading(column)}")
        for scan in study[~known]
    ]
    if not known.any():
        raise InputError(f"The column {study.heading(column)} is empty. Choose another.")
    return replace(samples, study=Study(study[known], [*study.excluded, *lost]), y=samples.y[known])


def _grouping_column(study: Study, targets: np.ndarray, groups: str | None, leave_out: str | None) -> str:
    if groups:
        return study.column(groups)
    labels = study.labels
    if (
        leave_out
        and not is_trait(study, targets)
        and labels.groupby(PERSON)[leave_out].nunique().median() > 1
    ):
        return leave_out  # such as a run, which every person has several of
    return next((name for name in labels if FAMILY.fullmatch(name) and labels[name].notna().any()), PERSON)


def is_trait(study: Study, targets: np.ndarray) -> bool:
    """Whether the target belongs to people more than to their scans, so that knowing who it is tells it."""
    frame = pd.DataFrame({PERSON: study.people, "target": targets}).groupby(PERSON)["target"]
    repeated = frame.size() > 1
    if targets.dtype.kind == "f" and repeated.any():
        return bool(frame.var()[repeated].mean() < targets.var() / 2)
    return bool(np.mean(frame.nunique()[repeated] > 1) < 0.5) if repeated.any() else True


def _groups(study: Study, targets: np.ndarray, column: str) -> np.ndarray:
    people, named = study.people, study.labels[column]
    if missing := int(named.isna().sum()):
        warn(f"{missing} samples have no {column}, and are grouped by person.")
    copies = np.array([f"{scan.fingerprint} {scan.start}" for scan in study])
    spelled = np.where(named.isna(), np.char.add("\t", people), named.to_numpy(str))
    same = named.map({name: identity(name) for name in named.dropna().unique()})
    groupings = [spelled, np.where(named.isna(), spelled, same.to_numpy(str)), copies]
    if is_trait(study, targets):
        groupings.append(people)
    return merge_groups(*groupings)


def _dealt(
    targets: np.ndarray, groups: np.ndarray, column: str, folds: int | None, repeats: int, seed: int
) -> list[Split]:
    count = groups.max() + 1
    if count < 2:
        remedy = "With one person, give --groups run, or another column that tells the runs apart."
        if column != PERSON:
            remedy = "A person's scans stay together when the target is a trait of theirs. Group by person."
        raise InputError(f"By {column} the study is a single group, which cannot be split. {remedy}")
    if folds is not None and folds > count:
        raise InputError(f"--folds is {folds}, but by {column} there are only {count} groups. Lower it.")
    splits = []
    for repeat in range(1, repeats + 1):
        fold_of = assign_folds(targets, groups, folds or min(DEFAULT_FOLDS, count), [seed, repeat])
        for fold in np.unique(fold_of).tolist():
            splits.append(
                Split(repeat, fold + 1, np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold))
            )
    return splits


def _leaving_out(sites: np.ndarray, groups: np.ndarray, column: str) -> list[Split]:
    """Someone who was also scanned at another site is kept out of training while they are tested."""
    names = np.unique(sites)
    if len(names) < 2:
        raise InputError(f"Every sample's {column} is '{names[0]}', so none can be left out. Use --folds.")
    return [
        Split(1, fold, np.flatnonzero(~np.isin(groups, groups[sites == name])), np.flatnonzero(sites == name))
        for fold, name in enumerate(names, start=1)
    ]


def combined(*columns: np.ndarray) -> np.ndarray:
    """A number for each distinct row."""
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()
