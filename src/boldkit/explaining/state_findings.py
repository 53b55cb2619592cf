"""What brain states look like, whether they follow the events, and how groups differ in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boldkit.core.states import States
from boldkit.geometry import Attribution, Geometry
from boldkit.sampling import Samples, clocks
from boldkit.sampling.delay import STIMULUS_TIMINGS
from boldkit.sampling.dependence import people_of
from boldkit.sampling.shuffling import shuffler_of
from boldkit.sampling.timeline import as_vectors, stretches
from boldkit.sampling.trials import frames_of
from boldkit.scoring.association import Association, adjusted_p
from boldkit.scoring.state_tests import PERMUTATIONS, against_shifts, agreement, locking
from boldkit.study import Scan, Study
from boldkit.study.timing import Timing

_MOST_NODES, _MOST_CONDITIONS = 300, 60
_SECONDS_BEFORE, _SECONDS_AFTER = 4, 16  # an event, whose response comes late
TEST_COLUMNS = ["test", "value", "expected", "p", "timing"]
DIFFERENCE_COLUMNS = ["statistic", "state", "next_state", "highest_in", "explained", "p", "p_adjusted"]


@dataclass(frozen=True)
class StateMaps:
    means: np.ndarray
    """(states, locations) mean z-scores."""
    activity: list[Attribution]
    nodes: pd.DataFrame
    """`region`, and where they are known `x, y, z`: the regions, or patches of neighbouring locations."""
    connectivity: np.ndarray
    """(states, nodes, nodes) correlations within each state."""


def state_maps(space: Geometry, study: Study, probabilities: Sequence[np.ndarray]) -> StateMaps:
    node_of = space.patches(_MOST_NODES, study)
    sizes, n_states = np.bincount(node_of), probabilities[0].shape[1]
    order, firsts = np.argsort(node_of, kind="stable"), np.cumsum(sizes) - sizes

    def pooled(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.add.reduceat(values[:, order], firsts, axis=1) / sizes, dtype=np.float32)

    means, products = np.zeros((n_states, space.n_locations)), np.zeros((n_states, len(sizes), len(sizes)))
    for series, shares in zip(space.series(study), probabilities, strict=True):
        means, nodes = means + shares.T.astype("f") @ series, pooled(series)
        for product, share in zip(products, shares.T, strict=True):
            rows = nodes[share > 0.01] * np.sqrt(share[share > 0.01, None], dtype="f")
            product += rows.T @ rows
    totals = np.concatenate(probabilities).sum(axis=0)[:, None] + 1e-9
    means = means / totals
    covariances = products / totals[:, None] - pooled(means)[:, None] * pooled(means)[:, :, None]
    spreads = np.sqrt(covariances.diagonal(axis1=1, axis2=2).clip(1e-6))
    activity = [space.to_brain(mean, study) for mean in means]
    names = [f"patch-{number}" for number in range(len(sizes))]
    table = pd.DataFrame({"region": names if activity[0].regions is None else activity[0].regions["region"]})
    if (regions := activity[0].regions) is not None and "x" in regions:
        table = regions.drop(columns="importance")
    elif space.coordinates is not None:
        table[["x", "y", "z"]] = pooled(space.coordinates.T).T
    return StateMaps(means, activity, table, covariances / spreads[:, None] / spreads[:, :, None])


@dataclass(frozen=True)
class Conditions:
    """What the events' column says of each frame, under each timing that is to be tried."""

    column: str
    levels: list[str]
    frames: dict[Timing, list[np.ndarray]]
    """For each scan, each frame's place among the levels, from 1. 0 is between events."""

    @classmethod
    def of(cls, study: Study, column: str, lag: float | None) -> "Conditions":
        values = (event.labels.get(column) for scan in study for event in scan.events if event.is_selected)
        levels = sorted({value for value in values if value})
        levels = levels if len(levels) <= _MOST_CONDITIONS and all(scan.tr for scan in study) else []
        timings = STIMULUS_TIMINGS if lag is None else [Timing(float(lag))]
        frames = {timing: [_condition(scan, column, levels, timing) for scan in study] for timing in timings}
        return cls(column, levels, frames)

    def closest(self, states: States) -> Timing:
        """The timing at which the states say most of the conditions."""
        paths = [shares.argmax(axis=1) for shares in states.probabilities]
        return max(self.frames, key=lambda timing: locking(self.frames[timing])(paths))


def around_events(study: Study, column: str, value: str, probabilities: Sequence[np.ndarray]) -> pd.DataFrame:
    """The states' mean probabilities, by seconds since the onset of the events that have this value."""
    events = [
        [trial for trial in scan.events if trial.is_selected and trial.labels.get(column) == value]
        for scan in study
    ]
    step = np.median([scan.tr or 0 for scan in study])
    last = np.median([event.duration for scan_events in events for event in scan_events]) + _SECONDS_AFTER
    steps, shares = [], []
    for scan, scan_events, states in zip(study, events, probabilities, strict=True):
        for event in scan_events:
            since = np.floor((scan.times - event.onset) / step + 0.5)
            near = (since * step >= -_SECONDS_BEFORE) & (since * step <= last)
            steps.append(since[near])
            shares.append(states[near])
    return pd.DataFrame(np.concatenate(shares)).groupby(np.concatenate(steps) * step).mean()


def time_tests(study: Study, states: States, conditions: Conditions, seed: int) -> pd.DataFrame:
    paths = [shares.argmax(axis=1) for shares in states.probabilities]
    rows: list[tuple[str, float, float, float, str | None]] = []
    if any(map(np.any, first := next(iter(conditions.frames.values())))):
        # Every shift gets its own best timing too, or the choice would pass for an effect.
        statistics = list(map(locking, conditions.frames.values()))
        found = against_shifts(
            lambda moved: max(statistic(moved) for statistic in statistics),
            paths,
            seed,
            _shared_block(study, first),
        )
        rows.append(("events", *found, str(conditions.closest(states))))
    lengths = pd.Series(
        [len(path) if len(scan.segments()) == 1 else 0 for scan, path in zip(study, paths, strict=True)]
    )
    alike = {
        person: path
        for person, path, length in zip(people_of(study), paths, lengths, strict=True)
        if length == lengths.mode()[0] > 0
    }
    if len(alike) > 1:
        rows.append(("people", *against_shifts(agreement, list(alike.values()), seed), None))
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def _shared_block(study: Study, conditions: Sequence[np.ndarray]) -> int:
    """Where scans share the course of their conditions, twice the frames that one lasts. Otherwise 0."""
    scans = np.repeat(np.arange(len(study)), list(map(len, conditions)))
    joined, frames = np.concatenate(conditions), np.concatenate([scan.frame_numbers for scan in study])
    if not clocks.agreement(clocks.Clock.by("frame", frames), as_vectors(joined), scans, scans).is_shared:
        return 0
    length = len(joined) / (1 + stretches(joined[:, None], scans)[-1])
    return int(np.clip(2 * length, 1, max(frames.max() / 4, 1)))


def difference_table(states: States, samples: Samples, seed: int) -> pd.DataFrame:
    """`samples` are the scans, with a trait as their target. A person's scans are averaged."""
    dependence, targets = samples.dependence, samples.targets
    units = dependence.units(targets)
    people = samples.study.keys.drop(columns="onset").assign(unit=units)
    switches = states.transitions.query("state != next_state")
    parts: dict[str, Any] = {
        "occupancy": states.occupancy.assign(next_state=-1, value=states.occupancy["occupancy"]),
        "dwell": states.occupancy.assign(next_state=-1, value=states.occupancy["dwell"]).dropna(),
        "transition": switches.assign(value=switches["probability"]),
    }
    long = pd.concat(parts, names=["statistic"]).reset_index(0).merge(people)
    wide = long.pivot_table("value", "unit", ["statistic", "state", "next_state"], sort=False).sort_index()
    rows, shuffler = np.unique(units, return_index=True)[1], shuffler_of(dependence, np.zeros_like(units))
    association = Association.of(wide.to_numpy(float, copy=True), np.zeros(len(rows), int))
    real = association.explained([targets[rows]])[0]
    null = association.explained([targets[shuffler.order([seed, n])[rows]] for n in range(PERMUTATIONS)])
    if samples.classes:
        highest = wide.groupby(samples.y[rows]).mean().idxmax().to_numpy()
    else:
        highest = np.where(association.effects(targets[rows], None).size > 0, "high", "low")
    table = wide.columns.to_frame(index=False).assign(
        highest_in=highest,
        explained=real,
        p=[float(adjusted_p(share, shuffled)) for share, shuffled in zip(real, null.T, strict=True)],
        p_adjusted=adjusted_p(real, null.max(axis=1)),
    )
    table["next_state"] = table["next_state"].astype("Int64").where(table["next_state"] >= 0)
    return table.sort_values(["p_adjusted", "p"], kind="stable", ignore_index=True)


def _condition(scan: Scan, column: str, levels: list[str], timing: Timing) -> np.ndarray:
    found, times = np.zeros(scan.n_frames, dtype=int), scan.times if levels else np.zeros(0)
    for event in scan.events if levels else ():
        if event.is_selected and (value := event.labels.get(column)) is not None:
            if timing.is_modelled:
                found[slice(*frames_of(scan, times, event, timing))] = 1 + levels.index(value)
            else:
                since = times - timing.delay - event.onset + 1e-6
                found[(since >= 0) & (since < max(event.duration, scan.tr or 0))] = 1 + levels.index(value)
    return found
