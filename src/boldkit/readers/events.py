"""BIDS events files, and HCP's folders of one file for each condition."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from boldkit.errors import InputError
from boldkit.readers.matrices import read_matrix
from boldkit.readers.tables import number, read_table


@dataclass(frozen=True)
class Event:
    onset: float
    duration: float
    """0 where the file gives none."""
    labels: Mapping[str, str | None]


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


def _conditions(folder: Path) -> list[Event]:
    events = []
    for file in sorted(folder.glob("*.txt")):
        # A condition that never occurred has an empty file, and Sync.txt is a single number.
        if not file.exists() or len(file.read_bytes().split()) > 1:
            for onset, duration in read_matrix(file).values()[:, :2].tolist():
                labels = {"onset": str(onset), "duration": str(duration), "trial_type": file.stem}
                events.append(Event(onset, duration, labels))
    return events
