"""Choosing among scans: by person, by entity or label, and one version of each run."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from boldkit.errors import InputError
from boldkit.readers.names import bare, heading, match_ids, natural_order, some
from boldkit.readers.records import Exclusion, Listing, Record, columns_of

NONE = "none"
_VERSIONS = ("desc", "pipeline", "strategy", "derivative", "space", "res", "echo", "part", "rec", "task")
_OWN_SPACES = {NONE, "T1w", "T2w", "anat", "func", "orig", "boldref", "individual", "scanner"}


def find_column(name: str, columns: Collection[str]) -> str:
    """The column that the user means, in whatever case and spacing it was typed."""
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
    chosen = set()
    pairs, _ = match_ids(dict.fromkeys(wanted), people)
    for label in wanted:
        alone = pairs if label in pairs else match_ids([label], people)[0]
        if label not in alone:
            raise InputError(
                f"--participant-label {label} matches no one, or several, in {listing.path}, "
                f"which has {some(people)}."
            )
        chosen.add(alone[label])
    listing.records = [record for record in listing.records if record.participant_id in chosen]


def select_scans(listing: Listing, select: Mapping[str, Sequence[str]]) -> None:
    for key, wanted in select.items():
        if key == "file":
            kept = [record for record in listing.records if _is_named(record, wanted)]
            if not kept:
                raise InputError(f"No file in {listing.path} matches --select file={','.join(wanted)}.")
        else:
            column = find_column(_entity(key), columns_of(record.labels for record in listing.records))
            present = _values(listing.records, column)
            forms = {_form(value) for value in present}
            if absent := [value for value in wanted if _form(value) not in forms]:
                raise InputError(
                    f"No scan in {listing.path} has {column}={some(absent)}. There are: {some(present, 25)}."
                )
            forms = {_form(value) for value in wanted}
            kept = [record for record in listing.records if _form(record.labels.get(column)) in forms]
        listing.records = kept


def select_versions(listing: Listing, chosen: Collection[str], keys: Collection[str]) -> None:
    """Keep one version of each run, by the entities `keys`. Where none is evident, the user must say."""
    everyone = {record.participant_id: record for record in listing.records}
    chosen = {_entity(key) for key in chosen}
    undecided = []
    for key in _VERSIONS:
        values = _values(listing.records, key)
        if key not in keys or len(values) < 2 or key in chosen:
            continue
        evident = _evident(key, values)
        if len(evident) == 1:
            listing.records = [one for one in listing.records if (one.labels.get(key) or NONE) in evident]
            listing.report(
                "warning" if key == "space" else "info",
                f"There are several values of {key} ({some(values, 25)}), and {evident[0]} is used. "
                f"Choose another with --select {key}=VALUE.",
            )
        else:
            undecided.append(
                f"{key} is {some(values, 25)}: choose with --select {key}={(evident or values)[0]}"
            )
    if undecided:
        raise InputError(f"{listing.path} holds several kinds of scan. Its {'. Its '.join(undecided)}.")
    kept = {record.participant_id for record in listing.records}
    if lost := [record for person, record in everyone.items() if person not in kept]:
        reason = "has no scan in the version that the others are read in"
        listing.excluded += [Exclusion(record.participant_id, record.name, reason) for record in lost]
        listing.report("warning", f"Each of these {reason}: {some(one.participant_id for one in lost)}.")


def _evident(key: str, values: list[str]) -> list[str]:
    if key == "desc":
        return ["preproc"] if "preproc" in values else [value for value in values if value != NONE]
    if key == "space":
        return [value for value in values if value not in _OWN_SPACES]
    if key == "pipeline":
        return [value for value in values if value != NONE]
    return [value for value in values if value == {"echo": NONE, "part": "mag"}.get(key)]


def _values(records: list[Record], column: str) -> list[str]:
    return sorted({record.labels.get(column) or NONE for record in records}, key=natural_order)


def _form(value: str | None) -> str:
    return bare(value or NONE)


def _entity(key: str) -> str:
    return "session" if heading(key) == "ses" else key


def _is_named(record: Record, patterns: Sequence[str]) -> bool:
    return any(fnmatch(Path(record.path).name, pattern) for pattern in patterns)
