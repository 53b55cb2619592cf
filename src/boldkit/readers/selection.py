"""Choosing among scans: by person, by entity or label, and one version of each run."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from boldkit.errors import InputError
from boldkit.identifiers import bare, match_ids, split_visit
from boldkit.readers.records import Listing, Record
from boldkit.readers.tables import DOUBLED
from boldkit.text import columns_of, heading, natural_order, some

NONE = "none"


def find_column(name: str, columns: Collection[str], headings: Iterable[Mapping[str, str]] = ()) -> str:
    """The column that the user means, in whatever case and spacing it was typed."""
    if clash := next(filter(None, (spellings.get(DOUBLED + heading(name)) for spellings in headings)), None):
        raise InputError(clash)
    if name in columns:
        return name
    spelled = {heading(column): column for column in columns}
    if heading(name) in spelled:
        return spelled[heading(name)]
    close = difflib.get_close_matches(heading(name), spelled, n=1)
    hint = f" Did you mean {spelled[close[0]]}?" if close else ""
    known = f"The columns are {some(columns, 25)}." if columns else "The scans have no labels: give --labels."
    raise InputError(f"There is no column named '{name}'.{hint} {known}")


def select_people(listing: Listing, wanted: Sequence[str]) -> None:
    people = dict.fromkeys(record.participant_id for record in listing.records)
    chosen = defaultdict(list)
    pairs, _ = match_ids({split_visit(label)[0] for label in wanted}, people)
    for label in wanted:
        person, visit = split_visit(label)
        alone = pairs if person in pairs else match_ids([person], people)[0]
        if person not in alone:
            raise InputError(
                f"--participant-label {label} matches no one, or several, in {listing.path}, "
                f"which has {some(people)}."
            )
        chosen[alone[person]].append(visit)
    listing.records = [
        record
        for record in listing.records
        if any(
            all(_form(record.labels.get(key)) == _form(value) for key, value in visit)
            for visit in chosen[record.participant_id]
        )
    ]


def select_scans(listing: Listing, select: Mapping[str, Sequence[str]]) -> None:
    for key, wanted in select.items():
        if key == "file":
            kept = [record for record in listing.records if _is_named(record, wanted)]
            if not kept:
                raise InputError(f"No file in {listing.path} matches --select file={','.join(wanted)}.")
        else:
            known = columns_of(record.labels for record in listing.records)
            column = find_column(entity(key), known, (record.headings for record in listing.records))
            present = values_of(listing.records, column)
            forms = {_form(value) for value in present}
            if absent := [value for value in wanted if _form(value) not in forms]:
                raise InputError(
                    f"No scan in {listing.path} has {column}={some(absent)}. There are: {some(present, 25)}."
                )
            forms = {_form(value) for value in wanted}
            kept = [record for record in listing.records if _form(record.labels.get(column)) in forms]
        listing.records = kept


def values_of(records: list[Record], column: str) -> list[str]:
    return sorted({record.labels.get(column) or NONE for record in records}, key=natural_order)


def _form(value: str | None) -> str:
    return bare(value or NONE)


def entity(key: str) -> str:
    return "session" if heading(key) == "ses" else key


def _is_named(record: Record, patterns: Sequence[str]) -> bool:
    return any(fnmatch(Path(record.path).name, pattern) for pattern in patterns)
