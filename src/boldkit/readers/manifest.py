"""A table with one row for each scan."""

from pathlib import Path

from boldkit.errors import InputError
from boldkit.readers.companions import Companions
from boldkit.readers.names import absolute, some, split_name
from boldkit.readers.phenotypes import ID_COLUMNS, standard_row
from boldkit.readers.records import Listing, Record
from boldkit.readers.sources import frame_files
from boldkit.readers.surfaces import is_right_of_a_pair, other_hemisphere, without_hemisphere
from boldkit.readers.tables import read_table

COMPANION_COLUMNS = ("mask", "confounds", "events")


def read_manifest(path: Path, companions: Companions) -> Listing:
    table = read_table(path, ["path"])
    id_column = next((name for name in ID_COLUMNS if name in table.headings), None)
    if id_column is None:
        raise InputError(f"{path} has no column named participant_id, only {some(table.headings)}. Add it.")
    if not table.rows:
        raise InputError(f"{path} lists no scans. Add a row for each.")
    listing = Listing(path, "manifest")
    seen: dict[tuple[str, str], tuple[Record, int, object]] = {}
    listed = {
        _located(path, row["path"]) for row in table.rows if row["path"] and row["path"].endswith(".gii")
    }
    for line, cells in zip(table.lines, table.rows, strict=True):
        row = standard_row(cells)
        person, place, tr = row.pop(id_column), row.pop("path"), row.pop("tr", None)
        file = _located(path, place) if place else path
        source = frame_files(file)
        if is_right_of_a_pair(file) and (other := other_hemisphere(file)) and other[0] in listed:
            continue  # the row of the left hemisphere stands for both
        name = without_hemisphere(*split_name(file.name)).replace("*", "").strip("_-") or file.parent.name
        record = Record(source=source, participant_id=person or "n/a", name=name)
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
            first, first_line, first_cells = seen.setdefault((person, str(file)), (record, line, cells))
            if first is not record:
                both = f"{path} lists {place} twice, on lines {first_line} and {line}"
                if first_cells == cells:
                    first.report("warning", f"{both}. It is used once.")
                else:
                    first.report("error", f"{both}, with conflicting values. Keep one row.")
                continue
            companions.complete(record, given)
        listing.records.append(record)
    return listing


def _located(manifest: Path, cell: str) -> Path:
    # Backslashes come from manifests written on Windows.
    return absolute(manifest.parent / Path(cell.replace("\\", "/")).expanduser())
