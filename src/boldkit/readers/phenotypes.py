"""Joining tables of labels to scans, by participant and, where IDs repeat, by session, run or task."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from boldkit.errors import InputError
from boldkit.identifiers import match_ids, spelling, split_visit
from boldkit.readers.abide import decoded, is_abide_table
from boldkit.readers.keys import called_person, person_column, visit_column, visit_form
from boldkit.readers.names import split_name, words
from boldkit.readers.records import Exclusion, Listing, Record
from boldkit.readers.roles import Columns
from boldkit.readers.selection import find_column
from boldkit.readers.tables import DOUBLED, PEOPLE, Row, Table, read_table
from boldkit.readers.versions import acquisition
from boldkit.text import columns_of, counted, heading, some

_VISITS = ("session", "run", "task")
_SYNONYMS = {"session_id": "session", "ses": "session", "run_id": "run", "repetition_time": "tr"}
_SYNONYMS |= {"repetitiontime": "tr"}
_USED_BY_NAME = {*_VISITS, "tr", "site", "family_id", "mean_fd"}


def standard_row(row: Row) -> Row:
    return {(name if _SYNONYMS.get(name) in row else _SYNONYMS.get(name, name)): row[name] for name in row}


def ids_in(path: Path, scans: Sequence[Collection[str]], named: Columns) -> set[str]:
    """The IDs of a table that lists these scans' people. What is wrong with it is told when it is joined."""
    with suppress(InputError):
        table = read_table(path, PEOPLE)
        if (column := person_column(table, scans, named.participant)) is not None:
            return _ids(table, column)
    return set()


def with_visits(table: Table, person: str, listing: Listing, named: Columns) -> Table:
    """With the columns `session`, `run` and `task`, where it has those under other headings."""
    table = replace(table, rows=[standard_row(row) for row in table.rows])
    table = replace(table, headings={name: table.headings.get(name, name) for name in columns_of(table.rows)})
    for key in _VISITS:
        column = key if key in table.headings else None
        if key == "session" and named.session and heading(named.session) in table.headings:
            column = find_column(named.session, table.headings)
        elif column is None:
            column = visit_column(table, person, key, (record.labels.get(key) for record in listing.records))
        if column and (key == "session" or column != key):
            listing.keys.append(("visit", table.headings[column], table.path))
        if column and column != key:
            table = replace(table, rows=[row | {key: row[column]} for row in table.rows])
    return table


def join_table(listing: Listing, path: Path, named: Columns, *, given: bool, scans: bool, rows: bool) -> None:
    """Add a table's columns to the records, over their own, and list unmatched `scans` and `rows`."""
    table = read_table(path, PEOPLE)
    people = dict.fromkeys(record.participant_id for record in listing.records)
    column = person_column(table, [(person,) for person in people], named.participant)
    pairs, unclear = ({}, {}) if column is None else match_ids(people, _ids(table, column))
    if column is None or not (pairs or unclear):
        likely = called_person(table, named.participant)
        message = (
            f"No row of {path} matches a scan. Its IDs are {some(sorted(_ids(table, likely)), 3) or 'none'}"
            f", and the scans' {some(people, 3)}. Spell them alike, or list the scans in a manifest."
            if likely
            else f"{path} has no column named participant_id, and none of {some(table.headings.values())} "
            f"clearly holds the scans' people ({some(people, 3)}). Name it with --participant-column."
        )
        if given:
            raise InputError(message)
        listing.report("warning", message, path)
        return
    listing.keys.append(("participant", table.headings[column], path))
    table, rows_of = with_visits(table, column, listing, named), defaultdict(list)
    for line, row in zip(table.lines, table.rows, strict=True):
        person, visit = split_visit(row[column] or "")
        labels = _labels(table, row, column, listing.layout == "HCP")
        rows_of[person].append((line, labels | {key: value for key, value in visit if not labels.get(key)}))
    cohorts = defaultdict(set)
    for record in listing.records:
        cohorts[record.participant_id].add(record.labels.get("cohort"))
    columns = dict.fromkeys(
        name for person_rows in rows_of.values() for _, labels in person_rows for name in labels
    )
    replaced = {heading(name): name for name in columns if heading(name) not in _VISITS}
    for record in listing.records:
        if record.participant_id in unclear:
            record.report(
                "error",
                f"{record.participant_id} cannot be matched one to one with a row of {path}, which has the "
                f"ambiguous {some(unclear[record.participant_id])}. Write the IDs as the scans have them.",
            )
        person_rows = rows_of[pairs[record.participant_id]] if record.participant_id in pairs else []
        cohort = record.labels.get("cohort")
        if (
            cohort
            and max(len(cohorts[record.participant_id]), len({row.get("cohort") for _, row in person_rows}))
            > 1
        ):
            person_rows = [
                (line, row)
                for line, row in person_rows
                if spelling(row.get("cohort") or cohort) == spelling(cohort)
            ]
        if given:
            is_listed = any(_is_about(row, record) for _, row in person_rows)
            record.labels = {
                replaced.get(heading(name), name): cell
                for name, cell in record.labels.items()
                if not (is_listed and heading(name) in replaced)
            }
        kept = {name: typed for name, typed in record.headings.items() if name not in replaced}
        record.headings = kept | {
            name: typed
            for name, typed in table.respelled.items()
            if name in columns or name.startswith(DOUBLED)
        }
        if not _apply(record, person_rows, path) and scans:
            if not replaced or any(name not in record.labels for name in replaced.values()):
                record.report("warning", f"It has no row in {path}, and gets no labels from it.")
            else:
                record.report("info", f"It has no row in {path}, and keeps its own labels.")
    if loose := [f"{ours} with {theirs}" for ours, theirs in pairs.items() if ours != theirs]:
        listing.report(
            "warning",
            f"IDs are matched without prefix, punctuation or leading zeros: {some(loose, 3)}.",
            path,
        )
    if rows:
        _list_spare_rows(listing, table, column, pairs.values())


def join_sessions(records: list[Record], path: Path) -> None:
    """Add one person's BIDS sessions table to that person's records."""
    table = read_table(path, ["session_id"])
    rows = [(line, standard_row(row)) for line, row in zip(table.lines, table.rows, strict=True)]
    for record in records:
        _apply(record, rows, path)


def join_scans(records: list[Record], path: Path) -> None:
    """Add one person's BIDS scans table, which names the raw files, to the records made from those."""
    table = read_table(path, ["filename"])
    for row in table.rows:
        *named, suffix = words(split_name(Path(row["filename"] or "").name)[0])
        for record in records if suffix == "bold" else ():
            if acquisition(named) == acquisition(words(record.name)):
                record.labels |= {
                    name: cell for name, cell in row.items() if name not in ("filename", *_VISITS)
                }
                record.headings |= table.respelled


def join_phenotypes(listing: Listing, path: Path, named: Columns) -> None:
    """Add a table that lies with the scans, where it is clear and says something new. It stops nothing."""
    twins = [replace(record, labels=_visit(record), headings={}, problems=[]) for record in listing.records]
    try:
        join_table(
            trial := Listing(listing.path, listing.layout, twins),
            path,
            named,
            given=False,
            scans=False,
            rows=False,
        )
        problem = next((error for twin in twins for error in twin.errors), None)
    except InputError as error:
        problem = str(error)
    if problem:
        listing.report("info", f"It is not used: {problem}", path)
        return
    listing.keys += trial.keys
    known = set(columns_of(record.labels for record in listing.records))
    for record, twin in zip(listing.records, twins, strict=True):
        record.labels |= {name: cell for name, cell in twin.labels.items() if name not in known}
        record.headings = twin.headings | record.headings


def _visit(record: Record) -> Row:
    return {name: record.labels[name] for name in _VISITS if name in record.labels}


def _ids(table: Table, column: str) -> set[str]:
    return {split_visit(cell)[0] for row in table.rows if (cell := row[column]) and cell != "no_filename"}


def _labels(table: Table, row: Row, id_column: str, is_hcp: bool) -> Row:
    labels = {name: cell for name, cell in row.items() if name not in (id_column, "", "participant_id")}
    is_abide = is_abide_table(table.headings)
    if is_abide or is_hcp:  # their published headings are the names that researchers know
        published = {
            name if name in _USED_BY_NAME else table.headings.get(name, name): labels[name] for name in labels
        }
        return {**(decoded(row) if is_abide else {}), **published}
    return labels


def _is_about(row: Row, record: Record) -> bool:
    pairs = ((row.get(name), record.labels.get(name)) for name in _VISITS)
    return all(visit_form(theirs) == visit_form(ours) for theirs, ours in pairs if theirs and ours)


def _apply(record: Record, rows: list[tuple[int, Row]], path: Path) -> bool:
    """Give the record the labels of those of its person's rows that are about it, if there are any."""
    rows = [(line, row) for line, row in rows if _is_about(row, record)]
    for name in columns_of(row for _, row in rows):
        values = list(dict.fromkeys(cell for _, row in rows if (cell := row.get(name)) is not None))
        if name in _VISITS:
            if len(values) == 1 and not record.labels.get(name):
                record.labels[name] = values[0]
        elif len(values) > 1:
            record.report(
                "error",
                f"{path} has conflicting rows for {record.participant_id}: on lines "
                f"{some(line for line, _ in rows)}, {name} is {' and '.join(values[:3])}. "
                "Keep one row, or tell them apart with a session or run column. --session-column names one.",
            )
            break
        elif name == "tr":
            if values:
                record.take_tr(values[0], f"{path}, line {rows[0][0]},")
        else:
            record.labels[name] = values[0] if values else record.labels.get(name)
    return bool(rows)


def _list_spare_rows(listing: Listing, table: Table, column: str, matched: Collection[str]) -> None:
    if spare := sorted(_ids(table, column) - set(matched)):
        listing.report(
            "warning", f"It lists {counted(len(spare), 'ID')} with no scan: {some(spare)}.", table.path
        )
        told = {exclusion.participant_id for exclusion in listing.excluded}
        reason = f"listed in {table.path.name}, but no scan was found"
        listing.excluded += [Exclusion(person, "n/a", reason) for person in spare if person not in told]
    blank = [line for line, row in zip(table.lines, table.rows, strict=True) if row[column] is None]
    if blank:
        listing.report("warning", f"These lines have no ID, and are not used: {some(blank)}.", table.path)
