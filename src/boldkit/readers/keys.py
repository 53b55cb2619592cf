"""The columns that join a table to scans: those whose values are the scans' people, and their visits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from boldkit.errors import InputError
from boldkit.identifiers import identity, spelling, split_visit, without_prefix
from boldkit.readers.roles import calls_a_person
from boldkit.readers.selection import find_column
from boldkit.readers.tables import Row, Table
from boldkit.text import some

_NEARLY_ALL = 0.9
_VISIT_WORD = re.compile(r"^(session|visit|wave|timepoint|tp|v)[\s_-]?(?=\d)")
_CALLS_A_VISIT = re.compile(r"ses|vis|wave|event|time|^tp|occasion|run|task")


def person_column(table: Table, scans: Sequence[Collection[str]], named: str | None = None) -> str | None:
    """The column that lists the scans' people. Each scan comes with the texts that may be its person's ID.

    A heading only decides between columns that both match, and vouches for one that matches few.
    """
    if named and (column := _named(table, named)):
        return column
    scans_of = defaultdict(set)
    for place, texts in enumerate(scans):
        for text in texts:
            scans_of[identity(text)].add(place)
    literal = {text.lower() for texts in scans for text in texts}
    ranks = {}
    for column in sorted(table.headings, key=calls_a_person, reverse=True):
        cells = [cell for row in table.rows if (cell := row[column])]
        hint, listed = calls_a_person(column), {identity(cell) for cell in set(cells)}
        if not (matched := listed & scans_of.keys()):
            continue
        if column == "participant_id" and 2 * len(matched) > min(len(listed), len(scans)):
            return column
        share = len(set().union(*(scans_of[person] for person in matched))) / len(scans)
        if hint > 1 or column == "id" or _is_convincing(cells, listed, matched, share, bool(hint)):
            is_literal = any(cell.lower() in literal and not cell.isdecimal() for cell in cells)
            ranks[column] = (max(hint, 1) * (hint > 1), len(matched), is_literal, hint)
    # A heading does not outweigh a column that matches twice as many.
    most = max((rank[1] for rank in ranks.values()), default=0)
    ranks = {column: rank for column, rank in ranks.items() if 2 * rank[1] > most}
    best = [column for column, rank in ranks.items() if rank == max(ranks.values())]
    readings = {tuple(_known(row[column], scans_of) for row in table.rows) for column in best}
    if len(readings) > 1:
        raise InputError(
            f"The columns {some(table.headings[name] for name in best)} of {table.path} all match the scans' "
            "people, in different rows. Name the right one with --participant-column."
        )
    return next(iter(best), None)


def called_person(table: Table, named: str | None = None) -> str | None:
    """By its heading alone, where there are no IDs to hold its values against."""
    if named and (column := _named(table, named)):
        return column
    column = max(table.headings, key=calls_a_person)
    return column if calls_a_person(column) > 1 or column == "id" else None


def _named(table: Table, named: str) -> str | None:
    """A study's other tables need not have the column."""
    try:
        return find_column(named, table.headings)
    except InputError:
        return None


def _known(cell: str | None, known: Collection[str]) -> str | None:
    return key if cell and (key := identity(cell)) in known else None


def _is_convincing(cells: list[str], listed: set[str], matched: set[str], share: float, is_id: bool) -> bool:
    """Ages, scores and row numbers match some people who are numbered from 1, and sites match folders."""
    if "0" in listed - matched and listed == set(map(str, range(len(listed)))):
        return False
    are_distinct = len(listed) >= _NEARLY_ALL * len(cells)
    if is_id or (are_distinct and not any(person.isdecimal() and len(person) < 4 for person in matched)):
        return is_id or len(matched) >= min(3, len(listed)) or share > 0.5
    is_a_key = are_distinct or (len(matched) > 2 and len(listed) * 10 >= len(cells))
    return is_a_key and share >= _NEARLY_ALL and (are_distinct or len(matched) >= _NEARLY_ALL * len(listed))


def visit_form(value: str) -> str:
    """The same for `ses-01`, `1` and `Visit 1`, and for `baselineYear1` and `baseline_year_1`."""
    return spelling(_VISIT_WORD.sub("", without_prefix(value))).replace(" ", "_")


def visit_column(table: Table, person: str, key: str, values: Iterable[str | None]) -> str | None:
    """The column that tells one person's rows apart by the scans' `values` of a key such as "session"."""
    forms = {visit_form(value) for value in values if value}
    rows_of: dict[tuple[str | None, ...], list[Row]] = defaultdict(list)
    for row in table.rows:
        rows_of[tuple(map(row.get, (person, "cohort", "session", "run", "task")))].append(row)
    repeated = [rows for (cell, *_), rows in rows_of.items() if cell and len(rows) > 1]
    if (
        not forms
        or not repeated
        or any(key in dict(split_visit(rows[0][person] or "")[1]) for rows in repeated)
    ):
        return None
    telling = {
        column: {visit_form(cell) for row in table.rows if (cell := row[column])}
        for column in table.headings
        if 2 * sum(len({row[column] for row in rows}) > 1 for rows in repeated) > len(repeated)
    }
    found = [column for column, visits in telling.items() if forms <= visits or visits <= forms]
    called = [column for column in found if _CALLS_A_VISIT.search(column)]
    if found and not called and all(map(str.isdecimal, forms)):
        # Numbers as small as these may be a score's, beside visits that are spelled otherwise.
        found = [column for column in found if len(telling[column]) <= 2 * max(map(len, repeated))]
        found += [column for column in telling if found and _CALLS_A_VISIT.search(column)]
    found = called or found
    if len({tuple(visit_form(row[column] or "") for row in table.rows) for column in found}) > 1:
        raise InputError(
            f"{table.path} has several rows for a person, and its columns {some(found)} could each be the "
            f"{key}. Name the right one with --session-column."
        )
    return next(iter(found), None)
