"""All that can be learned of one scan from its header and the tables beside it."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.errors import InputError
from boldkit.files import digest
from boldkit.readers.confounds import Confounds
from boldkit.readers.disk import stamp
from boldkit.readers.events import Event, other_unit, read_events
from boldkit.readers.images import Volumes
from boldkit.readers.records import Record
from boldkit.readers.sources import Source, open_record
from boldkit.readers.surfaces import Surfaces
from boldkit.readers.timing import Clock, allow_for_lost_frames
from boldkit.study.cleaning import Cleaning
from boldkit.study.grid import Cortex, Grid
from boldkit.study.masking import open_mask
from boldkit.study.preparation import Preparation
from boldkit.study.resampling import lattice
from boldkit.text import some

_FD = "(fd|framewise_?displacement)"
_MEAN_FD = re.compile(rf"(func_|rest_)?((mean|avg|average)_?{_FD}|{_FD}_?(mean|avg))(_?(power|mm))?", re.I)


@dataclass(eq=False)
class Inspected:
    """A scan's record, with what its header and tables add. No values have been read yet."""

    record: Record
    n_frames: int | None = None
    """As acquired."""
    n_values: int = 0
    """That preparing has to read or write, whichever is more."""
    frame_numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """Of the frames that preparing will store."""
    seconds: np.ndarray | None = None
    """Their times, where those are uneven."""
    grid: Any = None
    """That it will be stored on."""
    regions: tuple[str, ...] = ()
    is_connectome: bool = False
    events: tuple[Event, ...] = ()
    stamps: list[tuple[str, int, int]] = field(default_factory=list)
    """Of the files that decide the stored values."""
    copy_key: str = ""
    """The same for links to one file and for copies of one gzip file."""


def inspect(record: Record, preparation: Preparation, default_tr: float | None) -> Inspected:
    """Check every part of a scan, also after one has failed, and note the problems on its record."""
    found = Inspected(record)
    if record.errors and record.participant_id == "n/a":
        return found
    source = _attempt(record, lambda: open_record(record))
    record.tr = record.tr or default_tr
    if source is not None and source.n_frames == 1:  # the events beside a map are those of its run
        record.events = None
    if record.events is not None:
        _attempt(record, lambda: _read_events(found, record.events))
    if record.mask is not None and (source is None or isinstance(source, Volumes)):
        _attempt(record, lambda: found.stamps.extend(map(stamp, open_mask(record.mask).files)))
    if source is not None:
        _attempt(record, lambda: _read_header(found, source, preparation))
        _attempt(record, lambda: _plan_cleaning(found, source, preparation))
    if not record.errors:
        _check_events(found, preparation)
    return found


def _attempt(record: Record, step: Callable[[], Any]) -> Any:
    try:
        return step()
    except InputError as error:
        record.report("error", str(error))


def _read_header(found: Inspected, source: Source, preparation: Preparation) -> None:
    record = found.record
    found.n_frames = source.n_frames
    found.stamps += map(stamp, source.files)
    for note in source.notes:
        record.report("warning", note)
    if record.tr is None:
        record.tr = source.tr
        if source.tr_note:
            record.report("warning", source.tr_note)
    elif (
        source.tr
        and not source.tr_note
        and not record.volume_times
        and abs(source.tr - record.tr) > 0.01 * record.tr
    ):
        record.report(
            "warning", f"Its header's repetition time, {source.tr:g} s, gives way to {record.tr:g} s."
        )
    if isinstance(source, Volumes):
        size = preparation.voxel_size
        found.grid = lattice(source, size) if size else Grid.of(source.shape, source.affine)
        found.n_values = source.n_frames * max(math.prod(source.shape), math.prod(found.grid.shape))
    elif isinstance(source, Surfaces):
        found.grid = replace(Cortex.of(source.layout, source.format, source.name), given_mesh=record.mesh)
        found.n_values = source.n_frames * len(source.layout.places)
        if record.mesh and record.mesh.vertices != found.grid.vertices:
            raise InputError(
                f"{source.name} is on {found.grid}, and --mesh has {record.mesh.n_left:,} "
                "on the left. Give its own."
            )
        if preparation.smoothing and found.grid.mesh is None:
            raise InputError(
                f"Smoothing {source.name} takes its mesh. Give --mesh, or leave --smoothing out."
            )
        if preparation.voxel_size:
            record.report("warning", "It is surface data, so the voxel size does not apply.")
    else:
        found.regions, found.is_connectome = source.regions, source.is_connectome
        found.n_values = source.n_frames * len(found.regions)
        if preparation.voxel_size or preparation.smoothing or record.mask is not None:
            record.report("warning", "It is a region series, so mask, voxel size and smoothing do not apply.")
    if source.files:
        found.copy_key = digest([record.volume, *map(_content_key, source.files)])


def _content_key(file: Path) -> object:
    status = file.stat()
    if file.suffix != ".gz":
        return status.st_dev, status.st_ino
    with file.open("rb") as opened:
        opened.seek(max(status.st_size - 8, 0))
        return status.st_size, opened.read().hex()  # the checksum and length of what it unpacks to


def cleaning_of(
    record: Record, source: Source, preparation: Preparation, blank: Sequence[int] = ()
) -> Cleaning:
    clock = Clock.of(record, source.n_frames)
    return Cleaning(source.name, clock, record.tr, _confounds(record, clock, preparation), preparation, blank)


def _confounds(record: Record, clock: Clock, preparation: Preparation) -> Confounds | None:
    if record.confounds is None:
        return None
    try:
        return Confounds(record.confounds, len(clock.numbers), clock.numbers + record.n_dropped)
    except InputError as error:
        if preparation.confounds or record.names_confounds:
            raise
        record.report("warning", f"Its head motion is not known: {error}", "confounds")
    return None


def _note_motion(record: Record, confounds: Confounds | None) -> None:
    """Set the label `mean_fd`: from a column that is one, or else from the first table that gives it."""
    labels = record.labels
    if named := next((name for name in labels if labels[name] and _is_mean_fd(name)), None):
        labels["mean_fd"] = labels.get("mean_fd") or labels[named]
        return
    for table in filter(None, [confounds, *record.motion_tables]):
        with suppress(InputError):
            opened = table if isinstance(table, Confounds) else Confounds(table)
            if (mean_fd := opened.mean_fd()) is not None:
                labels["mean_fd"], record.motion = f"{mean_fd:.6g}", opened.path
                return


@cache
def _is_mean_fd(column: str) -> bool:
    return bool(_MEAN_FD.fullmatch(column))


def _plan_cleaning(found: Inspected, source: Source, preparation: Preparation) -> None:
    record = found.record
    if found.is_connectome:
        if preparation.confounds or preparation.needs_tr or preparation.drop_frames:
            raise InputError(
                f"{source.name} is a connectivity matrix, and has no frames to clean. Give the series that "
                "it was made from, or leave out the options that clean."
            )
        record.motion_tables[:0] = filter(None, [record.confounds])
        _note_motion(record, None)
        found.frame_numbers, found.events = np.arange(source.n_frames), ()
        return
    clock = Clock.of(record, source.n_frames)
    allow_for_lost_frames(record, clock.length)
    confounds = _confounds(record, clock, preparation)
    if record.events and record.confounds and not (confounds or record.parent):
        with suppress(InputError):  # a longer table of confounds is that of the whole run
            record.parent = record.confounds, Confounds(record.confounds).n_rows
            allow_for_lost_frames(record, clock.length)
    if record.tr and record.volume_times is None and record.start_time < record.n_dropped * record.tr:
        record.start_time += record.n_dropped * record.tr
    _note_motion(record, confounds)
    cleaning = Cleaning(source.name, clock, record.tr, confounds, preparation)
    if count := len(cleaning.interpolated):
        message = f"{count} frames were censored and filled in. They are left out as gaps."
        record.report("info", message, "interpolated")
    found.frame_numbers, found.seconds = cleaning.frame_numbers, cleaning.seconds
    if len(cleaning.unsteady):
        record.report(
            "info", f"Its first {len(cleaning.unsteady)} frames are not in a steady state, and are left out."
        )
    if record.outliers and (censored := int(cleaning.frame_numbers[-1]) + 1 - source.n_frames) > 0:
        record.report("info", f"{censored} frames were censored. The others keep their times.", "censored")
    if preparation.confounds and record.confounds:
        sidecar = record.confounds.with_suffix(".json")
        found.stamps += map(stamp, [record.confounds, *[sidecar] * (preparation.confounds == "compcor")])
        if 2 * len(cleaning.kept) < source.n_frames:
            message = f"Only {len(cleaning.kept)} of its {source.n_frames} frames are left after scrubbing."
            record.report("warning", message, "scrubbed")
        if cleaning.leaves_no_signal:
            message = "It has as many confounds as frames, so cleaning leaves no signal. Use fewer confounds."
            record.report("warning", message)


def _read_events(found: Inspected, path: Any) -> None:
    events, untimed, headings = read_events(path)
    found.events = tuple(
        replace(event, is_selected=False) if place in found.record.unselected else event
        for place, event in enumerate(events)
    )
    found.record.headings = found.record.headings | headings
    if untimed:
        found.record.report("warning", f"{path} has no onset on lines {some(untimed)}: not used.", "untimed")


def _check_events(found: Inspected, preparation: Preparation) -> None:
    record = found.record
    if not found.events or not record.tr or not found.n_frames:
        return
    last = (
        (preparation.resample_tr or record.tr) * found.frame_numbers[-1]
        if found.seconds is None
        else found.seconds[-1]
    )
    end = record.start_time + max(found.n_frames * record.tr, last + record.tr)
    outside = [e.onset for e in found.events if e.onset >= end or (e.onset < 0 and e.onset + e.duration <= 0)]
    if cause := other_unit(found.events, end):
        record.timing_error = f"The events of {record.events} {cause}. Write them in seconds."
        record.report("warning", record.timing_error, "events' unit")
    elif outside:
        causes = " If so many are, the repetition time may be wrong, or the events another run's."
        record.report(
            "warning",
            f"{record.events} has events outside the scan's {end:g} s, which cover no frame: onsets "
            f"{some(f'{onset:g}' for onset in outside)}. Onsets are in seconds from the first frame."
            + causes
            * (2 * len(outside) >= len(found.events)),
            "events outside",
        )
