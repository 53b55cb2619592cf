"""A prepared study on disk: study.json, which lists the scans and their labels, beside the folder scans/."""

import os
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.errors import InputError
from boldkit.files import check_format, read_json, write_array, write_json
from boldkit.loading.survey import Survey, scan_of
from boldkit.readers.discovery import Choice, choose
from boldkit.readers.disk import content, reading, stamp
from boldkit.readers.events import Event
from boldkit.readers.own_spaces import own_space_in
from boldkit.readers.records import Exclusion, Listing, Record
from boldkit.readers.selection import select_labelled
from boldkit.study.inspection import Inspected
from boldkit.study.mesh import Mesh
from boldkit.study.preparation import Preparation
from boldkit.study.store import FORMAT, SCAN_FOLDER, read_scan
from boldkit.text import some

INDEX = "study.json"
SCANS = "scans"
_MESH = "mesh.npy"
_REMEDY = "Run `boldkit prepare` again."
_RECORD_FIELDS = ("participant_id", "name", "origin", "tr", "start_time", "labels")
_OPTIONAL_FIELDS = ("own_space", "timing_error")


def is_prepared(path: Path) -> bool:
    return (path / INDEX).exists() and ((path / SCANS).is_dir() or (path / ".boldkit").is_dir())


def read_index(folder: Path) -> dict[str, Any]:
    with reading(folder / INDEX):
        index = dict(read_json(folder / INDEX))
    check_format(folder / INDEX, index.get("format"), FORMAT)
    return index


def write_index(folder: Path, survey: Survey, settings: dict[str, Any], is_cache: bool) -> None:
    """A load with other settings may replace a cache, and no other study."""
    scans = [
        {
            **{name: getattr(found.record, name) for name in _RECORD_FIELDS},
            "headings": found.record.headings,
            "real_codes": sorted(found.record.real_codes),
            **{name: value for name in _OPTIONAL_FIELDS if (value := getattr(found.record, name))},
            "folder": survey.scans[found.record].folder.name,
            "path": found.record.path,
            "frames": found.n_frames,
            "events": [asdict(event) for event in found.events],
            "sources": found.stamps,
        }
        for found in survey.found
        if not found.record.errors
    ]
    excluded = [asdict(exclusion) for exclusion in survey.excluded]
    tables = {str(file): content(file) for file in survey.tables if file.is_file()}
    index = {"format": FORMAT, "settings": settings, "scans": scans, "excluded": excluded, "tables": tables}
    index |= {"roles": survey.listing.records[0].roles, "cache": is_cache}
    if mesh := survey.listing.records[0].mesh:
        write_array(folder / _MESH, mesh.points)
        index["mesh"] = mesh.n_left
    changes = (Path(path).stat().st_ctime_ns for found in survey.found for path, *_ in found.stamps)
    write_json(folder / INDEX, index | {"last_change": max(changes, default=0)})


def open_prepared(folder: Path, choice: Choice, default_tr: float | None, mesh: Mesh | None = None) -> Survey:
    index = read_index(folder)
    listing = Listing(folder, "prepared study")
    entries, last_change = {}, index.get("last_change", 0)
    with reading(folder / INDEX):
        survey = Survey(listing, Preparation.of(index["settings"]["preparation"]))
        if mesh is None and index.get("mesh"):
            mesh = Mesh(np.load(folder / _MESH), index["mesh"])
        listing.excluded = [Exclusion(**exclusion) for exclusion in index["excluded"]]
        for entry in index["scans"]:
            if not SCAN_FOLDER.fullmatch(entry["folder"]):
                raise ValueError(f"{entry['folder']!r} is not a scan's folder")
            record = Record(source=Path(entry["path"]), **{name: entry[name] for name in _RECORD_FIELDS})
            record.headings = dict(entry.get("headings", {}))
            record.own_space = entry.get("own_space") or own_space_in(record.name)
            record.timing_error = entry.get("timing_error", "")
            record.real_codes = frozenset(map(tuple, entry.get("real_codes", ())))
            record.mesh, record.roles = mesh, dict(index.get("roles", {}))
            events = tuple(Event(**event) for event in entry["events"])
            stamps = [(path, size, modified) for path, size, modified in entry["sources"]]
            entries[record] = (
                entry["folder"],
                Inspected(record, entry["frames"], events=events, stamps=stamps),
            )
    listing.records = list(entries)
    is_stored = choice.space == index["settings"].get("space")
    by_label = choose(listing, replace(choice, space=None) if is_stored else choice)
    kept = select_labelled({one: entries[one][1].events for one in listing.records}, by_label, folder)
    listing.records = list(kept)
    for record in listing.records:
        name, found = entries[record]
        found.events = kept[record]
        record.tr = record.tr or default_tr
        survey.found.append(found)
        try:
            facts = read_scan(folder / SCANS / name)
            with reading(folder / SCANS / name / "scan.json"):
                survey.scans[record] = scan_of(found, folder / SCANS / name, facts)
        except InputError as error:
            record.report("error", str(error))
            continue
        if any(
            _has_changed(known, facts.get("sources", {}).get(known[0]), last_change) for known in found.stamps
        ):
            record.report("warning", f"It has changed since {folder} was prepared. {_REMEDY}")
    tables = index.get("tables", {})
    if changed := [
        path for path, known in tables.items() if _has_changed((path, -1, -1), known, last_change)
    ]:
        message = (
            f"{some(changed, 3)} changed since {folder} was prepared, which holds the old labels and times."
        )
        listing.report("warning", f"{message} {_REMEDY}")
    listing.tables += [folder / INDEX, *choice.labels]
    return survey


def _has_changed(known: tuple[str, int, int], known_content: str | None, last_change: int) -> bool:
    """A source that is gone has not changed: the study may have been moved to another machine."""
    path = Path(known[0])
    with suppress(OSError, InputError):
        if known_content is None:
            return stamp(path) != known
        # Unlike its size and its time of modification, this time moves with any change, a renaming too.
        is_untouched = os.name == "posix" and stamp(path) == known and path.stat().st_ctime_ns <= last_change
        return not is_untouched and content(path) != known_content
    return False
