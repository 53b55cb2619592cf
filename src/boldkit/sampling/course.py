"""The target's mean time course over the training runs.

A fitted model keeps it, so that an evaluation can tell when the test runs follow the stimulus that the model
was trained on.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from boldkit.sampling.clocks import Clock, by_order, by_time, courses, item_clock
from boldkit.sampling.dependence import Dependence, people_of, runs_of
from boldkit.sampling.kinds import are_timed
from boldkit.sampling.moments import names_the_moment
from boldkit.sampling.timeline import as_vectors, centred_within
from boldkit.scoring.folds import combined
from boldkit.storable import storable
from boldkit.study import Study

_FEWEST_PEOPLE, _FEWEST_MOMENTS = 3, 4
_NEARLY_THE_SAME, _CLEAR = 0.8, 3.0


@storable
@dataclass(frozen=True, eq=False)
class Course:
    moments: dict[str, np.ndarray]
    """For each clock, the moments that training had."""
    means: dict[str, np.ndarray]
    """(moments, d) mean targets there, about each run's mean."""
    counts: dict[str, np.ndarray]
    """(moments,) people."""

    @classmethod
    def of(cls, study: Study, y: Any) -> "Course | None":
        if y is None or not are_timed(study):
            return None
        course, people = cls({}, {}, {}), combined(people_of(study))
        for clock, values in _clocks(study, np.asarray(y), people):
            _, moments, means = courses(clock, values, people)
            by_moment = pd.DataFrame(means).groupby(moments)
            course.moments[clock.name] = by_moment.size().index.to_numpy()
            course.means[clock.name] = by_moment.mean().to_numpy(np.float32)
            course.counts[clock.name] = by_moment.size().to_numpy()
        return course

    def without_people(self) -> "Course":
        kept = {name: counts >= _FEWEST_PEOPLE for name, counts in self.counts.items()}
        parts = {
            key: {name: by_clock[name][rows] for name, rows in kept.items()}
            for key, by_clock in vars(self).items()
        }
        return replace(self, **parts)

    def seen(self, dependence: Dependence) -> np.ndarray:
        """For each sample, whether training met its moment, of a target whose course is this one."""
        study, seen = dependence.study, np.zeros(len(dependence.y), dtype=bool)
        if not dependence.is_timed:
            return seen
        for clock, values in _clocks(study, dependence.y, dependence.people):
            if clock.name not in self.moments or values.shape[1] != self.means[clock.name].shape[1]:
                continue
            _, moments, means = courses(clock, values, dependence.people)
            ours = pd.DataFrame(means).groupby(moments).mean()
            theirs = pd.DataFrame(self.means[clock.name], index=self.moments[clock.name])
            met = ours.index.intersection(theirs.index)
            alike = _are_alike(ours.loc[met].to_numpy(), theirs.loc[met].to_numpy())
            if alike and not names_the_moment(clock, study, dependence.y, dependence.people, dependence.runs):
                seen[clock.rows[np.isin(clock.moments, met)]] = True
        return seen


def _are_alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two (moments, d) courses are nearly the same, or agree far better than when one is shifted."""
    if len(ours) < _FEWEST_MOMENTS or not (size := np.linalg.norm(ours) * np.linalg.norm(theirs)):
        return False
    spectrum = np.sum(np.fft.rfft(ours, axis=0) * np.fft.rfft(theirs, axis=0).conj(), axis=1)
    by_shift = np.fft.irfft(spectrum, len(ours)) / size
    return bool(by_shift[0] >= min(_NEARLY_THE_SAME, _CLEAR * np.sqrt(np.mean(by_shift[1:] ** 2))))


def _clocks(study: Study, y: np.ndarray, people: np.ndarray) -> list[tuple[Clock, np.ndarray]]:
    runs = runs_of(study)
    values = as_vectors(y)
    within_runs = centred_within(values, runs)
    found = [(by_time(study), within_runs), (by_order(study, runs), within_runs)]
    items = (item_clock(study, column, values, people) for column in study.labels)
    return found + [(clock, centred_within(values, people)) for clock in items if clock]
