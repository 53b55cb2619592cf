"""Detecting a time course of the target that people share, as when all watch one film.

A model could learn it by heart and score by recognising the moment, so a fair test holds out moments as well
as people.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldkit.sampling.clocks import Clock, agreement, by_order, by_stimulus, by_time, courses, item_clock
from boldkit.sampling.kinds import are_timed
from boldkit.sampling.timeline import Spans, as_vectors, label_blocks, segments, stretches
from boldkit.scoring.folds import combined
from boldkit.study import Study

_MARGIN_SECONDS = 8.0
_WHOLLY = 0.95
_AS_GOOD = 0.9


@dataclass(frozen=True)
class Moments:
    clock: str
    """What tells the moment: "time", "order" within the run, or a column."""
    share: float
    """Of the target's variance within runs, the part that people have in common."""
    places: np.ndarray
    """(samples,) numbers for their moments, in order."""
    blocks: np.ndarray
    """(samples,) numbers for the parts of the stimulus that a shuffle moves, alike for everybody."""
    segments: np.ndarray
    """(samples,) numbers for the parts that folds hold out and that intervals resample."""
    named_by_target: bool
    """Whether each class occurs once, so that recognising the moment is the task."""
    spans: Spans | None = None
    """Where the samples lie in the stimulus, if it has an order."""
    reach: Spans | None = None
    """The same for the whole stretch in which a sample's target does not change."""
    margin: float = _MARGIN_SECONDS
    """How far training keeps from what is tested. The smoother the target, the further a border is felt."""

    def apart_from(self, segments: np.ndarray) -> np.ndarray:
        """For each sample, whether training may have it while those segments are tested."""
        is_tested = np.isin(self.segments, segments)
        if self.spans is None or self.reach is None:
            return ~is_tested
        bounds = pd.DataFrame(vars(self.spans)).groupby(self.segments).agg({"starts": "min", "stops": "max"})
        lengths, tested = bounds["stops"] - bounds["starts"], Spans(*bounds.loc[segments].to_numpy().T)
        middles = Spans(self.spans.middles, self.spans.middles)
        is_close = middles.near(tested, min(self.margin, 0.45 * lengths.median()))
        return np.asarray(~(is_tested | is_close | self.reach.near(middles[is_tested])))


def shared_moments(
    study: Study, y: np.ndarray, groups: np.ndarray, people: np.ndarray, runs: np.ndarray
) -> Moments | None:
    """None unless the target at a moment is alike in different `groups`, wholly or in part."""
    values = as_vectors(y)
    if not groups.max() or len(set(people)) == len(study):
        return None
    named = (item_clock(study, column, values, groups) for column in study.labels)
    items = [(clock, people) for clock in named if clock]
    clocks = items
    if are_timed(study):
        order = by_order(study, runs)
        several = [(clock, runs) for clock in by_stimulus(study, values, runs, order)]
        clocks = [(by_time(study), runs), (order, runs), *items, *several]
    found = [(clock, agreement(clock, values, groups, wholes)) for clock, wholes in clocks]
    if not (shared := [(clock, agreed.share) for clock, agreed in found if agreed.is_shared]):
        return None
    most = max(share for _, share in shared)
    clock, share = next(pair for pair in shared if pair[1] >= min(most, _AS_GOOD * most))
    once = names_the_moment(clock, study, y, groups, runs)
    if any(clock is stimulus_clock for stimulus_clock, _ in items):
        parts = combined(clock.first_moments(len(study)))
        return Moments(clock.name, share, parts, parts, parts, once)
    spans = Spans.of(study)
    if clock.name == "order":
        places = order.first_moments(len(study))
        spans = Spans(*pd.DataFrame(vars(spans)).groupby(places).transform("median").to_numpy().T)
    course = values if share > _WHOLLY else _consensus(clock, values, groups)
    rows = _longest_run(spans, runs)
    uncut = spans[rows].of_blocks(label_blocks(course[rows], 0 * rows, fewest=1))
    margin = max(_MARGIN_SECONDS, float(np.median(uncut.stops - uncut.starts)) / 4)
    reach = spans.of_blocks(_stretches(study, y, runs))
    return Moments(clock.name, share, *_cut(spans, course, rows), once, spans, reach, margin)


def names_the_moment(clock: Clock, study: Study, y: np.ndarray, groups: np.ndarray, runs: np.ndarray) -> bool:
    """Whether a typical group meets each class at one moment, however often it watches."""
    if y.dtype.kind == "f":
        return False
    moments = pd.Series(clock.first_moments(len(y)))
    if clock.name in ("time", "order"):
        moments = moments.groupby(_stretches(study, y, runs)).transform("min")
    return bool(moments.groupby([y, groups]).nunique().groupby(level=0).median().max() < 2)


def _stretches(events: Study, y: np.ndarray, runs: np.ndarray) -> np.ndarray:
    in_order, numbers = np.lexsort((Spans.of(events).starts, runs)), np.zeros(len(y), dtype=int)
    numbers[in_order] = stretches(y[in_order, None], runs[in_order])
    return numbers


def _consensus(clock: Clock, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each sample, everybody's mean target at its moments."""
    _, moments, means = courses(clock, values, groups)
    by_moment = pd.DataFrame(means).groupby(moments).mean().loc[clock.moments]
    by_sample = by_moment.groupby(clock.rows).mean().reindex(range(len(values)))
    return np.asarray(by_sample.fillna(pd.DataFrame(values)))


def _longest_run(spans: Spans, runs: np.ndarray) -> np.ndarray:
    """Its samples, in order."""
    whole = spans.of_blocks(runs)
    lengths = whole.stops - whole.starts
    counts = np.bincount(runs)[runs] * (lengths >= _AS_GOOD * lengths.max())
    rows = np.flatnonzero(runs == runs[counts.argmax()])
    return rows[np.argsort(spans.starts[rows], kind="stable")]


def _cut(spans: Spans, course: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Everybody's places, blocks and segments, cut where those of the run at `rows` are."""
    blocks = label_blocks(course[rows], 0 * rows)
    middles = np.maximum.accumulate(spans.middles[rows])
    nearest = np.searchsorted((middles[1:] + middles[:-1]) / 2, spans.middles)
    return combined(nearest), combined(blocks[nearest]), combined(segments(spans[rows], blocks)[nearest])
