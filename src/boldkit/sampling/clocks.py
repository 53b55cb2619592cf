"""Aligning samples of different runs to a shared stimulus, such as a film.

A clock says which samples are of the same moment: by time, by order or by the stimulus shown. Where people's
targets agree at those moments, a model could score by recognising the moment alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pandas as pd
from scipy import sparse

from boldkit.sampling.timeline import Spans, centred_within, stretches
from boldkit.scoring.folds import combined
from boldkit.study import Scan, Study

_TICK_SECONDS = 4.0
_FEWEST_ITEMS, _FEWEST_CHANGES = 10, 12
_MOST_GROUPS = 300
_CLEAR, _STRONG = 3.0, 0.3


@dataclass(frozen=True)
class Clock:
    """A way to align runs: it numbers the moments of a stimulus, and gives each sample those it covers.

    A sample may have several moments, or none.
    """

    name: str
    rows: np.ndarray
    moments: np.ndarray
    """For each of `rows`, a whole number."""

    @classmethod
    def by(cls, name: str, moments: np.ndarray) -> "Clock":
        rows = np.flatnonzero(moments >= 0)
        return cls(name, rows, moments[rows])

    def first_moments(self, count: int) -> np.ndarray:
        """(samples,), with -1 for none."""
        first, (rows, places) = np.full(count, -1), np.unique(self.rows, return_index=True)
        first[rows] = self.moments[places]
        return first


@dataclass(frozen=True)
class Agreement:
    share: float
    """Of the target's variance, the part that different groups have in common."""
    z: float

    @property
    def is_shared(self) -> bool:
        """With few groups nothing is significant, and a model would still make use of what they share."""
        return self.share >= _STRONG or self.z >= _CLEAR


def by_time(events: Sequence[Scan]) -> Clock:
    spans = Spans.of(events)
    first = np.floor(spans.starts.clip(0) / _TICK_SECONDS + 0.25).astype(int)
    counts = np.maximum(np.floor(spans.stops / _TICK_SECONDS + 0.25).astype(int) - first, 1)
    rows = np.repeat(np.arange(len(events)), counts)
    return Clock("time", rows, first[rows] + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows])


def by_order(events: Sequence[Scan], runs: np.ndarray) -> Clock:
    """An event's place in its run, which jitter and a late start leave alone."""
    onsets, places = Spans.of(events).starts, np.zeros(len(events), dtype=int)
    for rows in pd.Series(runs).groupby(runs).indices.values():
        listed = [event.onset for event in events[rows[0]].events] or onsets[rows]
        places[rows] = np.searchsorted(np.unique(listed), onsets[rows])
    return Clock.by("order", places)


def item_clock(study: Study, column: str, values: np.ndarray, groups: np.ndarray) -> Clock | None:
    """If the column names what was shown, in whatever order: many values, each of which most groups meet."""
    items, names = pd.factorize(pd.Series([scan.labels.get(column) for scan in study]))
    if column in ("onset", "duration") or len(names) < _FEWEST_ITEMS:
        return None
    known = items >= 0
    meetings = np.unique(combined(items[known], groups[known]), return_index=True)[1]
    met = np.bincount(items[known][meetings])[items[known]].mean() / (groups.max() + 1)
    if met < 0.5:
        return None
    if np.isfinite(numbers := pd.to_numeric(names, errors="coerce").to_numpy(float)).all():
        means = pd.DataFrame(values[known]).groupby(items[known]).mean().to_numpy()
        means, numbers = means - means.mean(axis=0), numbers - numbers.mean()
        is_dose = 2 * np.square(numbers @ means).sum() > numbers @ numbers * np.square(means).sum()
        # A dose causes the target, or is it. Unless each value comes once to everybody, it names no item.
        if is_dose and (met < 0.9 or len(meetings) < 0.9 * known.sum()):
            return None
    codes = np.array([crc32(str(name).encode()) for name in names])
    return Clock.by(column, np.where(known, codes[items], -1))


def by_stimulus(study: Study, values: np.ndarray, runs: np.ndarray, order: Clock) -> Iterator[Clock]:
    """For runs of several stimuli, which their sequence of targets or their names tell apart."""
    places, sequences = order.first_moments(len(study)), np.full(len(study), -1)
    known: dict[bytes, int] = {}
    for rows in pd.Series(runs).groupby(runs).indices.values():
        run_values = values[rows[np.argsort(places[rows])]]
        if (
            stretches(run_values, np.zeros(len(run_values)))[-1] >= _FEWEST_CHANGES
        ):  # shorter ones recur by chance
            sequences[rows] = known.setdefault(run_values.tobytes(), len(known))
    yield Clock.by("order", np.where(sequences < 0, -1, combined(sequences, places)))
    names = study.labels.reindex(columns=["task", "run"]).astype(object).fillna("")
    yield Clock.by("order", combined(*names.to_numpy(str).T, places))


def courses(
    clock: Clock, values: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each group at each of its moments: the group, the moment, and its mean of `values` there."""
    cells = combined(groups[clock.rows], clock.moments)
    first, sums = np.unique(cells, return_index=True)[1], np.zeros((cells.max() + 1, values.shape[1]))
    np.add.at(sums, cells, values[clock.rows])
    return groups[clock.rows][first], clock.moments[first], sums / np.bincount(cells)[:, None]


def agreement(clock: Clock, values: np.ndarray, groups: np.ndarray, wholes: np.ndarray) -> Agreement:
    """How well the other groups' targets at a moment tell a group's own, about the mean of its whole.

    That is the most that a model could gain by recognising moments, whatever the scans hold.
    """
    centred = centred_within(values, wholes)
    if not centred[clock.rows].any():
        return Agreement(0.0, 0.0)
    group_of, moments, means = courses(clock, centred, groups)
    moment_of = np.unique(moments, return_inverse=True)[1]
    totals = np.zeros((moment_of.max() + 1, means.shape[1]))
    np.add.at(totals, moment_of, means)
    products = np.sum(means * (totals[moment_of] - means), axis=1)
    covered = len(set(clock.rows)) / len(values)
    share = covered * np.sum(products / np.maximum(np.bincount(moment_of) - 1, 1)[moment_of])
    # If the groups share nothing, each pair's product is as likely to be negative as positive.
    count, some = groups.max() + 1, min(groups.max() + 1, _MOST_GROUPS)
    places = (group_of * 7919 % count if count % 7919 else group_of), moment_of
    parts = (sparse.csr_matrix((column, places), (count, len(totals)))[:some] for column in means.T)
    pairs = np.tril(sum((part @ part.T).toarray() for part in parts), -1)
    spread = 2 * np.linalg.norm(pairs) * count / some
    return Agreement(
        float(share / (np.square(means).sum() or 1.0)), float(products.sum() / (spread or np.inf))
    )
