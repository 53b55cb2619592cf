"""When each frame of a file was acquired, on the clock of its events."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.errors import InputError
from boldkit.readers.matrices import read_matrix
from boldkit.readers.records import Record
from boldkit.readers.tables import number

_DROPPED = re.compile(
    r"(?=.*(dummy|discard|skip|drop|remov|trim))(?=.*(vol|scans|frames|trs))(?!.*(byscanner|censor|outlier))"
)


@dataclass(frozen=True)
class Clock:
    numbers: np.ndarray
    """(frames in the file,) places in the acquisition, so that gaps show."""
    seconds: np.ndarray | None = None
    """Their times, where those are no multiples of the repetition time."""

    @classmethod
    def of(cls, record: Record, n_frames: int) -> "Clock":
        listed = record.volume_times
        numbers = _uncensored(record, n_frames)
        if listed is None:
            return cls(numbers)
        if len(listed) <= numbers[-1] or (numbers[-1] < n_frames != len(listed)):
            raise InputError(
                f"The VolumeTiming of {record.path} lists {len(listed)} times for {n_frames} frames. Mend it."
            )
        steps = np.maximum(np.round(np.diff(listed) / (record.tr or 1)), 1)
        return cls(np.append(0, np.cumsum(steps)).astype(int)[numbers], np.array(listed)[numbers])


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
        times = [number(str(one)) for one in listed] if isinstance(listed, list) else []
        record.volume_times = [one for one in times if one is not None]
        steps = np.diff(record.volume_times)
        if None in times or not len(steps) or steps.min() <= 0:
            record.report(
                "error", f"{sources['VolumeTiming']} has a VolumeTiming that does not rise. Mend it."
            )
        elif record.tr is None:
            record.take_tr(round(float(np.quantile(steps, 0.25, method="lower")), 6), sources["VolumeTiming"])
    # BIDS counts onsets from the raw file's first frame, so only frames that were dropped since then matter.
    counts = {
        key: int(stated - (number(str(raw.get(key))) or 0))
        for key, value in metadata.items()
        if _DROPPED.match(key.lower()) and (stated := number(str(value)))
    }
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


def _uncensored(record: Record, n_frames: int) -> np.ndarray:
    """A table of outliers has a row for each frame before censoring, and a column for each reason."""
    if record.outliers is None:
        return np.arange(n_frames)
    flags = np.nan_to_num(read_matrix(record.outliers).values()) != 0
    for flagged in (np.zeros(len(flags), bool), flags.any(axis=1), *flags.T):
        if np.sum(~flagged) == n_frames:
            return np.flatnonzero(~flagged)
    message = (
        f"{record.outliers} flags {flags.any(axis=1).sum()} of {len(flags)} frames, and its scan has "
        f"{n_frames}, so it is not known when each was acquired. Use the table of this very run."
    )
    if record.events is not None:
        raise InputError(message)
    record.report("warning", message, "outliers")
    return np.arange(n_frames)
