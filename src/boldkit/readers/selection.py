"""Choosing among scans: by person, by entity or label, and by the columns of their events."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Protocol, TypeVar

from boldkit.errors import InputError
from boldkit.identifiers import bare, match_ids, split_visit
from boldkit.readers.events import Event
from boldkit.readers.records import Listing, Record
from boldkit.readers.tables import DOUBLED
from boldkit.text import columns_of, heading, natural_order, some

NONE = "none"
Select = Mapping[str, Sequence[str]]


class _HasLabels(Protocol):
    @property
    def labels(self) -> Mapping[str, str | None]: ...

    @property
    def headings(self) -> Mapping[str, str]: ...


Labelled = TypeVar("Labelled", bound=_HasLabels)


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


def select_scans(listing: Listing, select: Select) -> None:
    """By what their files' names say."""
    for key, wanted in select.items():
        if key == "file":
            listing.records = [record for record in listing.records if _is_named(record, wanted)]
            if not listing.records:
                raise InputError(f"No file in {listing.path} matches --select file={','.join(wanted)}.")
        else:
            kept = select_labelled(dict.fromkeys(listing.records, ()), {key: wanted}, listing.path)
            listing.records = list(kept)


def select_labelled(
    events_of: Mapping[Labelled, tuple[Event, ...]], select: Select, where: object
) -> dict[Labelled, tuple[Event, ...]]:
    """The scans that have the wanted labels or events, each with all its events, selected or not."""
    kept = dict(events_of)
    for key, wanted in select.items():
        column, by_event = _selected_column(kept, key, wanted)
        rows = [event.labels for events in kept.values() for event in events if event.is_selected]
        rows, forms = rows if by_event else [scan.labels for scan in kept], set(map(_form, wanted))
        present = sorted({row.get(column) or NONE for row in rows}, key=natural_order)
        if absent := [value for value in wanted if _form(value) not in set(map(_form, present))]:
            raise InputError(
                f"No {'event' if by_event else 'scan'} in {where} has {column}={some(absent)}. "
                f"There are: {some(present, 25)}."
            )
        if by_event:
            marked = {scan: _marked(events, column, forms) for scan, events in kept.items()}
            kept = {scan: own for scan, own in marked.items() if any(event.is_selected for event in own)}
        else:
            kept = {scan: own for scan, own in kept.items() if _form(scan.labels.get(column)) in forms}
    return kept


def _marked(events: tuple[Event, ...], column: str, forms: set[str]) -> tuple[Event, ...]:
    return tuple(
        event if _form(event.labels.get(column)) in forms else replace(event, is_selected=False)
        for event in events
    )


def _selected_column(
    events_of: Mapping[Labelled, tuple[Event, ...]], key: str, wanted: Sequence[str]
) -> tuple[str, bool]:
    """The column that is meant, and whether it is the events'. A prefix may say so, as in a target."""
    pairs = [(scan.labels, event.labels) for scan, events in events_of.items() for event in events]
    of_scans, of_events = columns_of(scan.labels for scan in events_of), columns_of(row for _, row in pairs)
    headings, (table, _, name) = [scan.headings for scan in events_of], key.partition(".")
    if table in ("events", "participants") and heading(key) not in (*of_events, *of_scans):
        by_event = table == "events" and bool(of_events)  # a sample, or a trial's map, has its event's labels
        return find_column(entity(name), of_events if by_event else of_scans, headings), by_event
    column = find_column(entity(key), list(dict.fromkeys([*of_scans, *of_events])), headings)
    if column not in of_scans or column not in of_events:
        return column, column in of_events
    forms, values = set(map(_form, wanted)), {_form(scan.labels.get(column)) for scan in events_of}
    found = {(_form(own.get(column)), _form(row[column])) for own, row in pairs if row.get(column)}
    if not forms & {theirs for _, theirs in found} or all(own == theirs for own, theirs in found):
        return column, False
    if forms & values and len(values - {NONE}) > 1:
        raise InputError(
            f"{key} is a column of both the participants' labels and the events. Choose with "
            f"--select participants.{key}={wanted[0]} or --select events.{key}={wanted[0]}."
        )
    return column, True


def as_select(given: Mapping[str, Any] | None) -> dict[str, list[str]]:
    return {key: [str(value) for value in listed(values)] for key, values in (given or {}).items()}


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def values_of(records: list[Record], column: str) -> list[str]:
    return sorted({record.labels.get(column) or NONE for record in records}, key=natural_order)


def _form(value: str | None) -> str:
    return bare(value or NONE)


def entity(key: str) -> str:
    return "session" if heading(key) == "ses" else key


def _is_named(record: Record, patterns: Sequence[str]) -> bool:
    return any(fnmatch(Path(record.path).name, pattern) for pattern in patterns)
