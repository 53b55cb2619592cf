"""One spelling for each person, site and family."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from boldkit.errors import InputError
from boldkit.identifiers import identity, one_spelling, split_visit
from boldkit.readers.records import Listing
from boldkit.readers.roles import NO_COLUMN, ROLES, Columns, families_of_relatives, find_role, is_standard
from boldkit.readers.selection import find_column
from boldkit.text import columns_of, heading, some


def split_visits(listing: Listing) -> None:
    """An ID such as `sub-01_ses-2` becomes the person, and the visit a label."""
    split = {}
    for record in listing.records:
        person, visit = split_visit(record.participant_id)
        if visit:
            split[record.participant_id], record.participant_id = person, person
            record.labels |= {key: value for key, value in visit if not record.labels.get(key)}
    if split:
        pairs = some((f"{name} is {person}" for name, person in split.items()), 3)
        listing.report("info", f"These IDs name a visit as well as a person: {pairs}.")


def unify_people(listing: Listing, listed: Iterable[Iterable[str]]) -> None:
    """`listed` holds each table's IDs. Spellings that a table tells apart stay, and still share a fold."""
    canonical = one_spelling(record.participant_id for record in listing.records)
    apart = set()
    for table in listed if canonical else ():
        spellings = defaultdict(list)
        for name in table:
            spellings[identity(name)].append(name)
        apart |= {key for key, names in spellings.items() if len(names) > 1}
    merged = {name: other for name, other in canonical.items() if identity(name) not in apart}
    for record in listing.records:
        record.participant_id = merged.get(record.participant_id, record.participant_id)
    if merged:
        listing.report("warning", respelled("person", merged))
    if doubtful := [f"{name} and {other}" for name, other in canonical.items() if name not in merged]:
        message = (
            f"These IDs may be spellings of one person, and are never split across folds: {some(doubtful)}."
        )
        listing.report("warning", message)


def named_roles(named: Columns, columns: Collection[str]) -> dict[str, str | None]:
    """The columns of family and site, as far as the user named them."""
    given = {role: name for role in ROLES if (name := getattr(named, role))}
    return {
        role: None if heading(name) == NO_COLUMN else find_column(name, columns)
        for role, name in given.items()
    }


def assign_roles(listing: Listing, named: Columns) -> None:
    """While everyone is there to show them. Where one is in doubt, the command that needs it says so."""
    people, labels = (
        [record.participant_id for record in listing.records],
        [record.labels for record in listing.records],
    )
    roles: dict[str, str | None] = dict(listing.records[0].roles) if listing.records else {}
    roles |= named_roles(named, columns_of(labels))
    for role in ROLES:
        with suppress(InputError):
            if role not in roles and (column := find_role(role, people, labels)):
                roles[role] = column
    if "family" not in roles and (relatives := families_of_relatives(people, labels)):
        column, families = relatives
        roles["family"] = f"{column}_pair"
        for row, family in zip(labels, families, strict=True):
            row[f"{column}_pair"] = family
    for record in listing.records:
        record.roles = roles
    _unify_groups(listing, roles.values())


def _unify_groups(listing: Listing, with_role: Collection[str | None]) -> None:
    for column in columns_of(record.labels for record in listing.records):
        if column not in with_role and not is_standard(column):
            continue
        if canonical := one_spelling(filter(None, (record.labels.get(column) for record in listing.records))):
            for record in listing.records:
                if (name := record.labels.get(column)) in canonical:
                    record.labels[column] = canonical[name]
            listing.report("warning", respelled(column, canonical))


def respelled(what: str, canonical: Mapping[str, str]) -> str:
    pairs = some(f"'{name}' as '{other}'" for name, other in canonical.items())
    return f"One {what} has several spellings, which are read as one: {pairs}."
