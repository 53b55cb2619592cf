"""Samples: what a model is given, with their labels, their kind and their dependence."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from boldkit.errors import InputError, warn
from boldkit.sampling.dependence import PERSON, RUNS, Dependence, is_trait, people_of
from boldkit.sampling.kinds import Kind, sample_kind
from boldkit.scoring.folds import combined
from boldkit.scoring.tables import Scored
from boldkit.study import Exclusion, Study


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """What `samples` returns.

    Args:
        study: One scan, or one event's frames, for each sample.
        y: Their labels: text for a classification, and numbers for a regression.
        task, target: "classification" or "regression", and the column.
        grouped_by: The column whose groups must not be split: by default the family, or else the person.
        known_classes: A finished model's classes, of which these samples may lack some.
        may_share_course: False where groups are known not to meet like targets at like moments.
    """

    study: Study
    y: np.ndarray
    task: str
    target: str
    grouped_by: str | None = None
    known_classes: list[str] | None = None
    may_share_course: bool = True

    @property
    def X(self) -> Study:
        """The samples, for a model. `np.asarray` of one is frames × locations."""
        return self.dependence.marked

    @property
    def groups(self) -> np.ndarray:
        """A number for each sample. Those that share one belong in one fold."""
        return self.dependence.groups

    @cached_property
    def kind(self) -> Kind:
        return sample_kind(self.study)

    @cached_property
    def dependence(self) -> Dependence:
        column = self.grouped_by or self.study.role("family") or PERSON
        if column not in (PERSON, RUNS) and (missing := int(self.study.labels[column].isna().sum())):
            warn(f"{missing} samples have no {self.study.heading(column)}, and are grouped by person.")
        return Dependence(self.study, self.y, column, self.may_share_course)

    @cached_property
    def classes(self) -> list[str] | None:
        return (self.known_classes or np.unique(self.y).tolist()) if self.task == "classification" else None

    @cached_property
    def targets(self) -> np.ndarray:
        """(samples,) places in `classes`, or values."""
        return np.asarray(
            pd.Index(self.classes).get_indexer(self.y) if self.classes else self.y.astype(float)
        )

    @cached_property
    def site_column(self) -> str | None:
        return site if (site := self.study.role("site")) != self.target else None

    def grouped(self, column: str | None, leave_out: str | None = None) -> "Samples":
        """By that column. Without one, by what is left out if everyone has several of it, as of runs."""
        if column:
            return replace(self, grouped_by=self.study.column(column))
        if not leave_out or is_trait(people := people_of(self.study), self.y):
            return self
        is_within_people = self.study.labels[leave_out].groupby(people).nunique().median() > 1
        return replace(self, grouped_by=leave_out) if is_within_people else self

    def at(self, rows: np.ndarray) -> "Samples":
        """Some of them, which keep the classes of all."""
        return replace(self, study=self.study[rows], y=self.y[rows], known_classes=self.classes)

    def with_value_of(self, column: str) -> "Samples":
        """Without the samples that lack one, which join the study's `excluded`."""
        study, known = self.study, self.study.labels[column].notna().to_numpy()
        if not known.any():
            raise InputError(f"The column {study.heading(column)} is empty. Choose another.")
        lost = [
            Exclusion(scan.participant_id, scan.name, f"no value for {study.heading(column)}")
            for scan in study[~known]
        ]
        return replace(self, study=Study(study[known], [*study.excluded, *lost]), y=self.y[known])

    def scored(
        self,
        outputs: Mapping[str, np.ndarray],
        positive: int | None,
        rows: np.ndarray,
        order: np.ndarray | None = None,
        has_own_models: bool = False,
        **design: Any,
    ) -> Scored:
        """Of the samples at `rows`, from each model's (repeats, samples[, classes]) outputs.

        `order` shuffles the labels, and `design` holds further fields of `Scored`, for all samples.
        """
        targets, dependence = self.targets if order is None else self.targets[order], self.dependence
        every = Scored(targets, self.groups, dict(outputs), positive, knows_people=dependence.splits_people)
        has_several = dependence.people.max() > 0 and dependence.changes_within_people
        segments = dependence.moments.segments if dependence.moments else None
        every = replace(every, people=dependence.people if has_several else None, segments=segments, **design)
        units = dependence.units(targets)
        # People's own models test each run apart.
        return every.at(rows).averaged((combined(units, dependence.runs) if has_own_models else units)[rows])

    def __len__(self) -> int:
        return len(self.study)

    def __repr__(self) -> str:
        return f"Samples({len(self)} for the {self.task} of {self.target}, in {len(set(self.groups))} groups)"

    def _repr_html_(self) -> str:
        table = self.study.keys.dropna(axis=1, how="all").assign(y=self.y, group=self.groups)
        return f"<p><b>{escape(repr(self))}</b></p>{table.to_html(max_rows=10)}"
