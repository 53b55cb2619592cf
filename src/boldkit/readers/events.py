"""BIDS events files, and HCP's folders of one file for each condition."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldkit.errors import InputError
from boldkit.readers.matrices import read_matrix
from boldkit.readers.tables import read_table
from boldkit.text import number

_FAR_BEYOND = 30
_SUMMARY = re.compile(r"^all(_|$)|_(cor|err|nlr|resp|event)$")


@dataclass(frozen=True)
class Event:
    onset: float
    duration: float
    """0 where the file gives none."""
    labels: Mapping[str, str | None]
    is_selected: bool = True
    """False for an event of no interest, which is no sample but stays in the model of its run."""


def read_events(path: Path) -> tuple[tuple[Event, ...], list[int], dict[str, str]]:
    """The events in order of onset, each once, the lines that have no onset, and the headings as written."""
    if path.is_dir():
        return _in_order(_conditions(path)), [], {}
    table = read_table(path, ["onset"])
    if "duration" not in table.headings:
        raise InputError(f"{path} has no column named duration. Add it, in seconds.")
    events, untimed = [], []
    for line, row in zip(table.lines, table.rows, strict=True):
        if row["onset"] is None:
            untimed.append(line)
            continue
        onset, duration = number(row["onset"]), number(row["duration"] or "0")
        if onset is None or duration is None or duration < 0:
            raise InputError(
                f"{path}, line {line}, has the onset {row['onset']!r} and the duration {row['duration']!r}. "
                "Write both as plain numbers of seconds, such as 12.5, and no duration below 0."
            )
        events.append(Event(onset, duration, row))
    return _in_order(events), untimed, table.respelled


def _in_order(events: list[Event]) -> tuple[Event, ...]:
    distinct = {tuple(event.labels.values()): event for event in events}
    return tuple(sorted(distinct.values(), key=lambda event: (event.onset, event.duration)))


def other_unit(events: Sequence[Event], seconds: float) -> str | None:
    """Why most events lie far beyond a scan that lasts this long, if they do."""
    middle = sorted(event.onset for event in events)[len(events) // 2]
    if middle < _FAR_BEYOND * seconds:
        return None
    if middle < 1000 * seconds:
        return f"seem to be in milliseconds: half start after {middle:g}, in a scan of {seconds:g} s"
    return f"start {middle:g} s into a scan of {seconds:g} s, and may be clock times"


def _conditions(folder: Path) -> list[Event]:
    """Without those that only summarise the seconds of others, such as the correct trials of a block."""
    spans = {
        file.stem: read_matrix(file).values()[:, :2]
        for file in sorted(folder.glob("*.txt"))
        # A condition that never occurred has an empty file, and Sync.txt is a single number.
        if not file.exists() or len(file.read_bytes().split()) > 1
    }

    def rank(name: str) -> tuple[bool, float, int]:
        return bool(_SUMMARY.search(name)), -float(np.median(spans[name][:, -1])), len(spans[name])

    events: list[Event] = []
    for name in sorted(spans, key=rank):
        starts, lengths = np.array([(event.onset, event.duration) for event in events]).reshape(-1, 2).T
        middles = spans[name] @ [[1], [0.5]]
        if np.mean(((starts <= middles) & (middles < starts + lengths)).any(axis=1)) <= 0.5:
            for onset, duration in spans[name].tolist():
                labels = {"onset": str(onset), "duration": str(duration), "trial_type": name}
                events.append(Event(onset, duration, labels))
    return events
