"""Which stimulus is on at each frame, from a column of the events or a label of the whole scan."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import linalg

from boldkit.core.influence import Influence, dominance
from boldkit.errors import InputError, warn
from boldkit.readers.events import Event
from boldkit.sampling.delay import STIMULUS_TIMINGS
from boldkit.sampling.dependence import people_of
from boldkit.sampling.response import regressors, shape
from boldkit.study import Scan, Study

MAX_STIMULI = 1000
_MOST_SCANS, _MOST_LOCATIONS, _COMPONENTS = 60, 1000, 10
_USUAL_AUTOCORRELATION = 0.4


def stimulus_columns(scans: Sequence[Scan]) -> set[str]:
    in_events = {name for scan in scans for event in scan.events for name in event.labels}
    return in_events | {name for scan in scans for name in scan.labels}


def stimulus_levels(scans: Sequence[Scan], column: str | None) -> list[str]:
    if column is None:
        return []
    levels = sorted(set().union(*(_levels(scan, column) for scan in scans)))
    if not levels:
        known = ", ".join(sorted(stimulus_columns(scans))) or "none; add an events column to the manifest"
        raise InputError(f"stimulus is '{column}', but no event or scan has such a value. Columns: {known}.")
    if len(levels) > MAX_STIMULI:
        raise InputError(
            f"The stimulus column '{column}' has {len(levels)} values, and the limit is {MAX_STIMULI}. "
            "Choose a column of conditions."
        )
    return levels


def check_stimuli(scans: Sequence[Scan], column: str | None, levels: Sequence[str]) -> None:
    """Warn of new scans whose stimuli the model cannot use."""
    if column is None:
        return
    found = [_levels(scan, column) for scan in scans]
    if unknown := sorted(set().union(*found) - set(levels)):
        warn(f"The model has not seen the {column} {', '.join(unknown[:5])}, and treats it as no stimulus.")
    if lacking := [scan.name for scan, shown in zip(scans, found, strict=True) if not shown]:
        warn(f"{len(lacking)} scans, such as {lacking[0]}, have no {column}. They are treated as rest.")


def stimulus_input(
    scan: Scan, frame_numbers: np.ndarray, column: str | None, levels: Sequence[str], lag: float = 0.0
) -> np.ndarray:
    """(frames, levels) float32: 1 where a stimulus was on `lag` seconds before those acquired frames."""
    on = np.zeros((len(frame_numbers), len(levels)), dtype=np.float32)
    if column is None:
        return on
    place = {level: index for index, level in enumerate(levels)}
    if events := _events(scan, column, levels):
        first, tr = scan.times[0], scan.tr or 0.0
        times = first + (frame_numbers - scan.frame_numbers[0]) * tr - lag + 1e-6
        for event in events:
            # An event shorter than a frame still marks one.
            during = (times >= event.onset) & (times < event.onset + max(tr, event.duration))
            on[during, place[str(event.labels[column])]] = 1
    elif (label := scan.labels.get(column)) in place:
        on[:, place[str(label)]] = 1
    return on


def stimulus_response(scan: Scan, column: str | None, levels: Sequence[str], peak: float) -> np.ndarray:
    """(frames, levels) float32: the stimuli convolved with a response, each event's of height 1."""
    if not (events := _events(scan, column, levels)):
        return stimulus_input(scan, scan.frame_numbers, column, levels)
    heights = [shape(round(event.duration, 1), peak)[2] for event in events]
    kinds = np.array([event.labels[str(column)] for event in events])[:, None] == np.array(levels)
    return np.asarray(regressors(events, scan.times, peak) / heights @ kinds, np.float32)


def stimulus_peak(study: Study, column: str | None, levels: Sequence[str]) -> float | None:
    """The peak at which the stimuli explain most of these scans. None if their own frames explain more."""
    scans = [scan for scan in study if _events(scan, column, levels) and scan.n_frames > 2]
    misfits = np.zeros(len(STIMULUS_TIMINGS))
    for scan in scans[:: len(scans) // _MOST_SCANS + 1]:
        values = _whitened(scan.stored[:, :: scan.stored.shape[1] // _MOST_LOCATIONS + 1].astype(np.float32))
        components = linalg.svd(values, full_matrices=False)[0][:, :_COMPONENTS]
        for place, timing in enumerate(STIMULUS_TIMINGS):
            design = (
                stimulus_response(scan, column, levels, timing.delay)
                if timing.is_modelled
                else stimulus_input(scan, scan.frame_numbers, column, levels)
            )
            explained = np.square(linalg.orth(_whitened(design)).T @ components).sum(axis=0)
            misfits[place] += len(values) * np.log((1 - explained).clip(1e-3)).sum()
    best = STIMULUS_TIMINGS[int(misfits.argmin())]
    return best.delay if scans and best.is_modelled else None


def _whitened(series: np.ndarray) -> np.ndarray:
    """Or slow noise would favour whichever response is the smoothest."""
    changes = series[1:] - _USUAL_AUTOCORRELATION * series[:-1]
    return np.asarray(changes - changes.mean(axis=0))


def _events(scan: Scan, column: str | None, levels: Sequence[str]) -> list[Event]:
    known = set(levels)
    return [event for event in scan.events if event.is_selected and event.labels.get(column or "") in known]


def stimulus_influences(study: Study, column: str | None, levels: Sequence[str]) -> list[Influence]:
    """The stimulus of which most was one person's, if there are any."""
    shown = (stimulus_input(scan, scan.frame_numbers, column, levels) for scan in study)
    return (
        [dominance(shown, people_of(study), [f"The {column} '{level}'" for level in levels])]
        if levels
        else []
    )


def event_labels(scan: Scan, frame: int) -> Mapping[str, str | None]:
    """The labels of an event that is under way at one of the scan's frames."""
    if scan.tr is None:
        return {}
    time = scan.times[frame] + 1e-6
    return next((event.labels for event in scan.events if 0 <= time - event.onset < event.duration), {})


def _levels(scan: Scan, column: str) -> set[str]:
    labels = (event.labels.get(column) for event in scan.events if event.is_selected)
    in_events = {label for label in labels if label is not None}
    return in_events or {label for label in [scan.labels.get(column)] if label is not None}
