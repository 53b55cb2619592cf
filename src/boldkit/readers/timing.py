"""When each frame of a file was acquired, on the clock of its events."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.errors import InputError
from boldkit.readers.matrices import read_matrix
from boldkit.readers.records import Record
from boldkit.text import number

_DROPPED = re.compile(
    r"(?=.*(dummy|discard|skip|drop|remov|trim|delet|(first|initial|lead).*(cut|exclu)|(cut|exclu).*(first|start)))"
    r"(?=.*(vol|scans|frames|trs|timepoints|images))(?!.*(byscanner|censor|outlier|scrub|last|end$))"
)
_AT_THE_START = re.compile(
    r"(dummy|discard|skip|drop|remov|trim|delet|first|initial|start|steady)(?!.*(last|end$))"
)


@dataclass(frozen=True)
class Clock:
    """When each frame of a file was acquired, allowing for those that a pipeline censored."""

    numbers: np.ndarray
    """(frames in the file,) places in the acquisition, so that gaps show."""
    seconds: np.ndarray | None = None
    """Their times, where those are no multiples of the repetition time."""
    interpolated: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The places in the file of frames that were censored, and filled in from their neighbours."""
    length: int = 0
    """Of the acquisition, from the first frame that was not dropped."""

    @classmethod
    def of(cls, record: Record, n_frames: int) -> "Clock":
        listed = record.volume_times
        numbers, interpolated, length = _uncensored(record, n_frames)
        if listed is None:
            return cls(numbers, None, interpolated, length)
        if len(listed) <= numbers[-1] or (numbers[-1] < n_frames != len(listed)):
            raise InputError(
                f"The VolumeTiming of {record.path} lists {len(listed)} times for {n_frames} frames. Mend it."
            )
        steps = np.maximum(np.round(np.diff(listed) / (record.tr or 1)), 1)
        places = np.append(0, np.cumsum(steps)).astype(int)
        return cls(places[numbers], np.array(listed)[numbers], interpolated, length)


def read_timing(
    record: Record, metadata: Mapping[str, Any], sources: Mapping[str, Path], raw: Mapping[str, Any]
) -> None:
    """`raw` is the metadata of the scan that the events were timed to."""
    if record.tr is None and "RepetitionTime" in metadata:
        record.take_tr(metadata["RepetitionTime"], sources["RepetitionTime"])
    start_time = number(str(metadata.get("StartTime", 0)))
    if start_time is None:
        record.report("error", f"{sources['StartTime']} has a StartTime that is no number. Mend it.")
    record.start_time = start_time or 0.0
    if (listed := metadata.get("VolumeTiming")) is not None:
        times = [number(str(time)) for time in listed] if isinstance(listed, list) else []
        record.volume_times = [time for time in times if time is not None]
        steps = np.diff(record.volume_times)
        if None in times or not len(steps) or steps.min() <= 0:
            record.report(
                "error", f"{sources['VolumeTiming']} has a VolumeTiming that does not rise. Mend it."
            )
        elif record.tr is None:
            record.take_tr(round(float(np.quantile(steps, 0.25, method="lower")), 6), sources["VolumeTiming"])
    # BIDS counts onsets from the raw file's first frame, so only frames that were dropped since then matter.
    before = _numbers(raw)
    record.stated = {
        key: value - before.get(key, 0)
        for key, value in _numbers(metadata).items()
        if value != before.get(key)
    }
    counts = {key: int(value) for key, value in record.stated.items() if _DROPPED.match(key.lower())}
    if counts and (count := max(counts.values())) > 0:
        record.n_dropped = count
        if record.events is not None:
            record.report(
                "warning",
                f"Its sidecar's {max(counts, key=counts.__getitem__)} says that {count} first frames were "
                "dropped, so its events are taken to count from the first of those. If they count from the "
                "first frame that is left, remove that key.",
                "dropped",
            )


def allow_for_lost_frames(record: Record, length: int) -> None:
    """Hold a run of this `length` against the run that it came from, to which its events were timed."""
    if record.parent is None or record.volume_times is not None or not record.tr:
        return
    file, whole = record.parent
    lost = whole - length
    if lost == 0:  # whatever its sidecar counted is still there
        record.n_dropped, record.problems = (
            0,
            [problem for problem in record.problems if problem.kind != "dropped"],
        )
    stated = {
        value
        for key, value in record.stated.items()
        if _AT_THE_START.search(key.lower()) and key != "StartTime"
    }
    says_none = any(not value and _DROPPED.match(key.lower()) for key, value in record.stated.items())
    if lost <= 0 or 0 < record.n_dropped <= lost or says_none or record.start_time >= record.tr:
        return
    is_stated = lost in stated or any(np.isclose(lost * record.tr, seconds) for seconds in stated)
    if not record.n_dropped and (record.drops_only_first or is_stated):
        record.n_dropped = lost
        message = f"It has {length} frames of the {whole} of {file.name}, so its first {lost} were dropped."
        record.report("info", f"{message} The others keep their times.", "shorter")
        return
    record.timing_error = (
        f"{record.name} has {length} frames, and {file.name}, of the same run, has {whole}. Its events "
        f"cannot be timed until it is known which are gone. In its sidecar, write "
        '"NumberOfVolumesDiscardedByUser": '
        f"{lost} if those are the first, or 0 if they are the last or the events count from what is left."
    )
    record.report("warning", record.timing_error, "shorter")


def _numbers(metadata: Mapping[str, Any], above: str = "") -> dict[str, float]:
    """A sidecar's numbers, also those that a pipeline nests under keys of its own."""
    found: dict[str, float] = {}
    for key, value in metadata.items():
        if isinstance(value, dict):
            found |= _numbers(value, f"{above}{key}.")
        elif not isinstance(value, list) and (read := number(str(value))) is not None:
            found[above + key] = read
    return found


def _uncensored(record: Record, n_frames: int) -> tuple[np.ndarray, np.ndarray, int]:
    """A table of outliers has a row for each frame before censoring, and a column for each reason."""
    everything = np.arange(n_frames), np.zeros(0, int), n_frames
    if record.outliers is None:
        return everything
    table = read_matrix(record.outliers)
    values = np.nan_to_num(table.values())
    flags = values != 0
    if len(flags) == n_frames:
        # XCP-D's exact_ columns drop good frames at random, to give everyone as many.
        reasons = [not name.startswith("exact") for name in table.headings or [""] * table.n_columns]
        flagged = flags[:, np.isin(values, (0, 1)).all(axis=0) & np.array(reasons)].any(axis=1)
        return everything[0], np.flatnonzero(flagged), n_frames
    for flagged in (flags.any(axis=1), *flags.T):
        if np.sum(~flagged) == n_frames:
            return np.flatnonzero(~flagged), everything[1], len(flags)
    message = (
        f"{record.outliers} flags {flags.any(axis=1).sum()} of {len(flags)} frames, and its scan has "
        f"{n_frames}, so it is not known when each was acquired. Use the table of this very run."
    )
    if record.events is not None:
        raise InputError(message)
    record.report("warning", message, "outliers")
    return everything
