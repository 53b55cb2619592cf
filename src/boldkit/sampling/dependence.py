"""Which samples are not independent, such as a person's scans, relatives, or neighbouring events.

Folds, inner folds, intervals and permutations all take their groups from here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from boldkit.identifiers import identity
from boldkit.sampling.kinds import are_timed, onset_of, run_of_map, sample_kind
from boldkit.sampling.moments import Moments, shared_moments
from boldkit.sampling.timeline import RESPONSE_SECONDS, Spans, as_vectors, label_blocks, segments
from boldkit.scoring.folds import by_appearance, combined, merge_groups
from boldkit.study import Scan, Study

PERSON = "participant_id"
RUNS = "whole runs"
"""In place of a column: every run is a group."""
FEWEST_TUNING_UNITS = 3
_PARTS_OF_A_RUN = 5
"""Where one run is all there is to tune on, neighbouring trials stay together in so many stretches."""


def people_of(scans: Sequence[Scan]) -> np.ndarray:
    """A name for each scan's person: an ID, however it is spelled, within a cohort and in any folder."""
    return np.array([f"{identity(scan.participant_id)}\t{scan.cohort}" for scan in scans])


def runs_of(scans: Sequence[Scan]) -> np.ndarray:
    return combined(people_of(scans), np.array([run_of_map(scan) or scan.name for scan in scans]))


def named_groups(study: Study, column: str) -> np.ndarray:
    """Numbers for a column's values, however they are spelled. Someone without a value stands alone."""
    if column == RUNS:
        return runs_of(study)
    people = people_of(study)
    if column == PERSON:
        return merge_groups(combined(study.participant_ids, people), people)
    names = [scan.labels.get(column) for scan in study]
    spelled = np.array([name or f"\t{person}" for name, person in zip(names, people, strict=True)])
    same = [identity(name) if name else spelling for name, spelling in zip(names, spelled, strict=True)]
    return merge_groups(spelled, np.array(same))


def is_trait(people: np.ndarray, y: np.ndarray) -> bool:
    """Whether the target belongs to people more than to their scans, so that knowing who it is tells it."""
    if y.dtype.kind == "f":
        return bool(pd.Series(y).groupby(people).var().fillna(0).mean() < y.var() / 2)
    return not _varies_in_most(people, y)


def _varies_in_most(groups: np.ndarray, y: np.ndarray) -> bool:
    return bool(np.mean(pd.Series(y).groupby(groups).nunique() > 1) >= 0.5)


@dataclass(frozen=True, eq=False)
class Dependence:
    study: Study
    y: np.ndarray
    grouped_by: str
    """The column whose groups are never split."""
    may_share_course: bool = True

    @cached_property
    def people(self) -> np.ndarray:
        """(samples,) numbers, as are `runs`, `groups` and `blocks`."""
        return combined(people_of(self.study))

    @cached_property
    def runs(self) -> np.ndarray:
        return runs_of(self.study)

    @cached_property
    def is_timed(self) -> bool:
        return are_timed(self.study)

    @cached_property
    def are_maps(self) -> bool:
        return sample_kind(self.study) == "activation maps"

    @cached_property
    def is_trait(self) -> bool:
        return is_trait(self.people, self.y)

    @cached_property
    def changes_within_people(self) -> bool:
        """In most of them, however much more it differs between them."""
        return _varies_in_most(self.people, self.y)

    @cached_property
    def changes_within_runs(self) -> bool:
        """Whether the target belongs to events, in most runs of most people."""
        return self.changes_within_people and _varies_in_most(self.runs, self.y)

    @cached_property
    def groups(self) -> np.ndarray:
        """What no fold splits, and what intervals resample."""
        scans = np.array([scan.fingerprint for scan in self.study])  # one scan may be filed under two people
        if not self.splits_runs:
            return merge_groups(self._named, scans, *[self.runs] * self.are_maps)
        copies = combined(scans, np.array([scan.start for scan in self.study]))
        return merge_groups(self._named, copies, self._parts_of_runs)

    @cached_property
    def splits_runs(self) -> bool:
        """Whether the column would put events of one run in different folds."""
        return self.is_timed and _splits(self._named, self.runs)

    @cached_property
    def splits_people(self) -> bool:
        return _splits(self.groups, self.people)

    @cached_property
    def blocks(self) -> np.ndarray:
        """Successive events whose targets go together. A shuffle moves them as one."""
        order, blocks = self.in_order, np.zeros(len(self.study), dtype=int)
        blocks[order] = label_blocks(as_vectors(self.y)[order], self.runs[order])
        return blocks

    @cached_property
    def in_order(self) -> np.ndarray:
        """The samples' positions, by run and then by time."""
        return np.lexsort((np.array([onset_of(scan) or 0 for scan in self.study]), self.runs))

    @cached_property
    def shared(self) -> Moments | None:
        """The stimulus, if the target's course through it is alike in different groups."""
        if not self.may_share_course:
            return None
        return shared_moments(self.study, self.y, self.groups, self.people, self.runs)

    @property
    def moments(self) -> Moments | None:
        """The same, where a fair test must hold moments out as well as groups."""
        return None if self.shared is None or self.shared.named_by_target else self.shared

    def enough_groups(self, fewest: int) -> tuple[str, np.ndarray]:
        """For a score that is only about these people: the largest groups of which there are so many."""
        kinds = {self.grouped_by: self.groups, RUNS: self.runs, "blocks of trials": self.blocks}
        return next(
            (kind for kind in kinds.items() if len(set(kind[1])) >= fewest), ("blocks of trials", self.blocks)
        )

    def units(self, y: np.ndarray) -> np.ndarray:
        """For each sample, the number of its unit, which is what is scored: a person, a scan or an event.

        Each event or map is its own unit. A person's scans with the same label in `y` make one.
        """
        if self.is_timed or self.are_maps:
            return np.arange(len(y))
        return combined(self.people, self.groups, y, *([self.moments.segments] if self.moments else []))

    def overlapping(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """For each of `train`, whether its response runs into that of one of `test`."""
        found = np.zeros(len(train), dtype=bool)
        if self.splits_runs:
            spans, scans = Spans.of(self.study), combined(np.array([scan.fingerprint for scan in self.study]))
            shift = (self.runs if self.are_maps else scans) * (
                np.ptp([spans.starts, spans.stops]) + 2 * self._reach
            )
            end_to_end = Spans(spans.starts + shift, spans.stops + shift)
            found = end_to_end[train].near(end_to_end[test], self._reach)
        return found

    @cached_property
    def marked(self) -> Study:
        """The samples, each marked with what a model's own inner folds must keep it with."""
        units = self.moments.segments if self.moments else self.groups
        scans = (replace(scan, unit=int(unit)) for scan, unit in zip(self.study, units, strict=True))
        return Study(scans, self.study.excluded)

    @property
    def _reach(self) -> float:
        """Seconds. A modelled response is read from frames on either side of its peak."""
        timing = self.study[0].timing
        return RESPONSE_SECONDS * (2 if self.are_maps or (timing and timing.is_modelled) else 1)

    @cached_property
    def _named(self) -> np.ndarray:
        """The column's groups. A trait keeps people and families whole, whatever the column."""
        named, family = named_groups(self.study, self.grouped_by), self.study.role("family")
        if not self.is_trait:
            return named
        return merge_groups(named, self.people, named_groups(self.study, family or PERSON))

    @property
    def _parts_of_runs(self) -> np.ndarray:
        """Blocks. Where responses overlap, longer segments, so that few events lie at a border."""
        spans, parts = Spans.of(self.study), self.blocks.copy()
        for rows in np.split(self.in_order, np.flatnonzero(np.diff(self.runs[self.in_order])) + 1):
            run_spans = spans[rows]
            if len(rows) > 1 and np.median(run_spans.starts[1:] - run_spans.stops[:-1]) < self._reach:
                parts[rows] = segments(run_spans, self.blocks[rows])
        return combined(self.runs, parts)


def people_or_runs(scans: Sequence[Scan]) -> np.ndarray:
    """Numbers for the people, or for the runs where there is one person, or else for the samples."""
    return _first_with_several(people_of(scans), scans)


def tuning_units(scans: Sequence[Scan]) -> np.ndarray:
    """Numbers for what a model keeps whole when it sets training samples apart, to tune or to stop on.

    These units are groups, such as people or families, and not the units that are scored.
    Samples that `Dependence` marked keep their marks, so that tuning meets the test that the model will.
    """
    study = scans if isinstance(scans, Study) else Study(scans)
    marks = [scan.unit for scan in study]
    if None not in marks and len(set(marks)) >= FEWEST_TUNING_UNITS:
        return by_appearance(np.array(marks))
    people = people_of(study)
    if family := study.role("family"):
        families = merge_groups(named_groups(study, family), people)
        people = families if families.max() + 1 >= FEWEST_TUNING_UNITS else people
    units = _first_with_several(people, study)
    if are_timed(study) and len(set(runs_of(study))) == 1 and len(study) >= 4 * _PARTS_OF_A_RUN:
        return np.asarray(np.argsort(np.argsort(Spans.of(study).starts)) * _PARTS_OF_A_RUN // len(study))
    return units


def _first_with_several(people: np.ndarray, scans: Sequence[Scan]) -> np.ndarray:
    for names in (people, np.array([run_of_map(scan) or scan.fingerprint for scan in scans])):
        if (units := by_appearance(names)).max():
            return units
    return np.arange(len(scans))


def _splits(groups: np.ndarray, wholes: np.ndarray) -> bool:
    return bool(combined(groups, wholes).max() > wholes.max())
