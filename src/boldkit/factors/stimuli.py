"""Which stimulus is on at each frame, from a column of the events or a label of the whole scan."""

from collections.abc import Mapping, Sequence

import numpy as np

from boldkit.core.influence import Influence, dominance
from boldkit.errors import InputError, warn
from boldkit.sampling.dependence import people_of
from boldkit.study import Scan, Study

MAX_STIMULI = 1000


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
    events = [event for event in scan.events if event.labels.get(column) in place]
    if events:
        first, tr = scan.times[0], scan.tr or 0.0
        times = first + (frame_numbers - scan.frame_numbers[0]) * tr - lag + 1e-6
        for event in events:
            # An event shorter than a frame still marks one.
            during = (times >= event.onset) & (times < event.onset + max(tr, event.duration))
            on[during, place[str(event.labels[column])]] = 1
    elif (label := scan.labels.get(column)) in place:
        on[:, place[str(label)]] = 1
    return on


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
    in_events = {label for event in scan.events if (label := event.labels.get(column)) is not None}
    return in_events or {label for label in [scan.labels.get(column)] if label is not None}
