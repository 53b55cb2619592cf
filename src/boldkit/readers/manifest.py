"""A table with one row for each scan."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from boldkit.errors import InputError
from boldkit.files import absolute, as_typed
from boldkit.identifiers import identity, possible_ids
from boldkit.readers.companions import Companions
from boldkit.readers.keys import called_person, person_column
from boldkit.readers.names import split_name
from boldkit.readers.phenotypes import with_visits
from boldkit.readers.records import Listing, Record
from boldkit.readers.roles import Columns, calls_a_person
from boldkit.readers.sources import frame_files, open_source
from boldkit.readers.surfaces import is_right_of_a_pair, other_hemisphere, without_hemisphere
from boldkit.readers.tables import Table, read_table
from boldkit.text import number, some

COMPANION_COLUMNS = ("mask", "confounds", "events")


def read_manifest(
    path: Path, companions: Companions, named: Columns, held: Mapping[str, Any] = {}
) -> Listing:
    """`held` has the scans that are in memory, each under what stands for it in the column `path`."""
    table, listing = read_table(path, ["path"]), Listing(path, "manifest")
    if not table.rows:
        raise InputError(f"{path} lists no scans. Add a row for each.")
    id_column = called_person(table, named.participant) or _in_paths(table)
    listing.keys.append(("participant", table.headings[id_column], path))
    table = with_visits(table, id_column, listing, named)
    seen: dict[tuple[str, str, int | None], tuple[Record, int, object]] = {}
    listed = {
        _located(path, row["path"])
        for row in table.rows
        if row["path"] and other_hemisphere(Path(row["path"]))
    }
    volumes = _stacked(table, listing)
    for line, cells in zip(table.lines, table.rows, strict=True):
        row = {name: as_typed(cell) for name, cell in cells.items()}
        person, place, tr = row.pop(id_column), row.pop("path"), row.pop("tr", None)
        file = _located(path, place) if place else path
        source = held[place] if place and place in held else frame_files(file)
        if is_right_of_a_pair(file) and (other := other_hemisphere(file)) and other[0] in listed:
            continue  # the row of the left hemisphere stands for both
        name = (
            without_hemisphere(split_name(file.name)[0], file).replace("*", "").strip("_-")
            or file.parent.name
        )
        record = Record(source=source, participant_id=person or "n/a", name=name)
        if line in volumes:
            record.volume, record.name = volumes[line], f"{name}_volume-{volumes[line] + 1}"
            row.pop("volume", None)
        given = {name: row.pop(name) for name in COMPANION_COLUMNS if name in row}
        for field, cell in given.items():
            setattr(record, field, _located(path, cell) if cell else None)
        record.labels, record.names_confounds = row, record.confounds is not None
        record.headings = table.respelled
        if tr is not None:
            record.take_tr(tr, f"{path}, line {line},")
        if not person or not place:
            record.report("error", f"{path}, line {line}, lacks a participant_id or a path. Fill it in.")
        else:
            first, first_line, first_cells = seen.setdefault(
                (person, str(file), record.volume), (record, line, cells)
            )
            if first is not record:
                both = f"{path} lists {place} twice, on lines {first_line} and {line}"
                if first_cells == cells:
                    first.report("warning", f"{both}. It is used once.")
                else:
                    first.report("error", f"{both}, with conflicting values. Keep one row.")
                continue
            if place not in held:
                companions.complete(record, given)
        listing.records.append(record)
    return listing


def _stacked(table: Table, listing: Listing) -> dict[int, int]:
    """By line, the place of each row's map in a file that has a row for every volume, as GLMsingle's has.

    Rows are in the order of the volumes, unless a column `volume` numbers them, from 0 or from 1.
    """
    rows_of: dict[str | None, dict[int, Any]] = defaultdict(dict)
    places: dict[int, int] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        rows_of[row["path"]][line] = row
    for name, rows in rows_of.items():
        if not name or len(rows) < 2:
            continue
        try:
            count = open_source(_located(table.path, name), name).n_frames
        except InputError:
            continue  # it is reported with the scan
        numbers = [number(row.get("volume")) for row in rows.values()]
        if count == len(rows) and set(numbers) in ({None}, {*range(count)}, {*range(1, count + 1)}):
            in_order = sorted(zip([one or 0 for one in numbers], rows, strict=True))
            places |= {line: place for place, (_, line) in enumerate(in_order)}
        elif count > 1 and len({tuple(row.values()) for row in rows.values()}) > 2:
            listing.report(
                "error",
                f"{table.path} lists {name} {len(rows)} times, and it holds {count} volumes. A stack of maps "
                "takes one row for each, in order or numbered in a column volume, and a run takes one row.",
            )
    return places


def _in_paths(table: Table) -> str:
    """The column whose values are part of the files' paths, row by row."""
    paths = [Path((row["path"] or "").replace("\\", "/")) for row in table.rows]
    parts = [possible_ids(path.parts[:-1], split_name(path.name)[0]) for path in paths]
    headings = {
        name: typed
        for name, typed in table.headings.items()
        if all(
            identity(row[name] or "") in map(identity, possible)
            for row, possible in zip(table.rows, parts, strict=True)
        )
    }
    # A column that names each file tells scans apart, and does not say which of them are one person's.
    counts = {name: len({identity(row[name] or "") for row in table.rows}) for name in headings}
    coarser = [name for name in headings if calls_a_person(name) and counts[name] < max(counts.values())]
    column = None if coarser else person_column(replace(table, headings=headings), parts)
    if column is None:
        raise InputError(
            f"{table.path} has no column named participant_id, and it is not clear which of "
            f"{some(table.headings.values())} holds the people. Name it with --participant-column."
        )
    return column


def _located(manifest: Path, cell: str) -> Path:
    # Backslashes come from manifests written on Windows.
    return absolute(manifest.parent / Path(cell.replace("\\", "/")).expanduser())
