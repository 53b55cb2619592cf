"""From DATA to the list of its scans, with their labels."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boldkit.errors import InputError
from boldkit.readers.abide import read_abide
from boldkit.readers.bids import bids_tables, read_bids
from boldkit.readers.by_products import lists_people
from boldkit.readers.companions import Companions
from boldkit.readers.disk import files_under, require
from boldkit.readers.events import Event, read_events
from boldkit.readers.folder import lone_record, read_folder
from boldkit.readers.hcp import read_hcp
from boldkit.readers.identities import assign_roles, split_visits, unify_people
from boldkit.readers.manifest import read_manifest
from boldkit.readers.names import TEXT_ENDINGS, split_name
from boldkit.readers.phenotypes import (
    ids_in,
    join_phenotypes,
    join_scans,
    join_sessions,
    join_table,
)
from boldkit.readers.records import Listing, Record
from boldkit.readers.roles import Columns
from boldkit.readers.selection import Select, select_labelled, select_people, select_scans
from boldkit.readers.series import read_text_series
from boldkit.readers.surfaces import is_right_of_a_pair
from boldkit.readers.tables import read_table
from boldkit.readers.versions import FORMAT, chosen_space, drop_concatenations, select_versions
from boldkit.text import columns_of, heading

_MANIFESTS = [f"{stem}.{ending}" for stem in ("manifest", "scans") for ending in ("tsv", "csv", "xlsx")]


@dataclass(frozen=True)
class Choice:
    """Which scans the user wants, and with which tables."""

    labels: list[Path] = field(default_factory=list)
    participant_label: Sequence[str] = ()
    select: Select = field(default_factory=dict)
    space: str | None = None
    columns: Columns = field(default_factory=Columns)
    held: Mapping[str, Any] = field(default_factory=dict)
    """The scans of a manifest that are in memory."""


def discover(data: Path, choice: Choice) -> Listing:
    companions = Companions()
    listing = _read_layout(data, choice, companions)
    if not listing.records:
        raise InputError(
            f"{data} holds no scans. Give a folder with images or region series in it, or a manifest."
        )
    if listing.layout in ("BIDS", "one scan", "folder of scans"):
        found = bids_tables(listing.records, companions)
        listing.tables = [*(table for table in listing.tables if table not in found), *found]
    by_label = choose(listing, choice)
    if listing.layout != "manifest":
        for record in listing.records:
            companions.complete(record, [name for name in ("mask", "confounds") if getattr(record, name)])
    if by_label:
        _select_by_label(listing, by_label)
    name_apart(listing.records)
    _advise(listing)
    return listing


def choose(listing: Listing, choice: Choice) -> Select:
    """Select by file names, so that unwanted scans raise nothing, and join the tables.

    Returns the rest of the selection, which is by the labels of scans or of their events.
    """
    has_versions = listing.layout in ("BIDS", "HCP", "ABIDE")
    is_folder = listing.layout == "folder of scans"
    entities = columns_of(record.labels for record in listing.records) if has_versions or is_folder else []
    early = {key: values for key, values in choice.select.items() if key in (*entities, "file", "ses")}
    early |= chosen_space(listing, choice.space) if choice.space else {}
    is_whole = not choice.participant_label and not choice.select and listing.layout != "one scan"
    tables = [*choice.labels, *(table for table in listing.tables if not table.name.startswith("sub-"))]
    split_visits(listing)
    people = [(record.participant_id,) for record in listing.records]
    unify_people(listing, (ids_in(table, people, choice.columns) for table in tables))
    if choice.participant_label:
        select_people(listing, choice.participant_label)
    select_scans(listing, early)
    select_versions(listing, early, entities, has_versions)
    if has_versions or is_folder:
        drop_concatenations(listing)
    for record in listing.records if listing.layout != "manifest" else ():
        record.labels.pop(FORMAT, None)
        if "cohort" in entities and "cohort" in record.labels:  # a template's age group, and no set of people
            record.labels["space_cohort"] = record.labels.pop("cohort")
    _join(listing, choice.labels, choice.columns, is_whole)
    assign_roles(listing, choice.columns)
    return {key: values for key, values in choice.select.items() if key not in early}


def _select_by_label(listing: Listing, select: Select) -> None:
    events_of: dict[Record, tuple[Event, ...]] = {}
    for record in listing.records:
        try:
            events_of[record] = read_events(record.events)[0] if record.events else ()
        except InputError:
            if any(heading(key) not in record.labels for key in select):
                continue  # nothing tells whether it is wanted, so it stays, and its error is reported
            events_of[record] = ()
    kept = select_labelled(events_of, select, listing.path) if events_of else {}
    for record, events in kept.items():
        record.unselected = frozenset(place for place, event in enumerate(events) if not event.is_selected)
    listing.records = [record for record in listing.records if record in kept or record not in events_of]


def name_apart(records: list[Record]) -> None:
    """Make the names unique: with the person's ID where that is enough, or else with a number."""
    counts = Counter(record.name for record in records)
    for record in records:
        if counts[record.name] > 1 and record.participant_id not in record.name:
            record.name = f"{record.participant_id}_{record.name}"
    taken, used = {record.name for record in records}, Counter[str]()
    for record in records:
        stem = record.name
        used[stem] += 1
        if used[stem] > 1:
            while (name := f"{stem}_{used[stem]}") in taken:
                used[stem] += 1
            record.name = name
            taken.add(name)


def _read_layout(data: Path, choice: Choice, companions: Companions) -> Listing:
    if not data.is_dir():
        require(data)
        if is_manifest(data):
            return read_manifest(data, companions, choice.columns, choice.held)
        listing = read_abide(data.parent, [data]) or Listing(data, "", [lone_record(data)])
        listing.path, listing.layout = data, "one scan"
        return listing
    manifests = [data / name for name in _MANIFESTS if (data / name).exists()]
    manifests = [file for file in manifests if file.stem == "manifest" or _has_column(file, ["path"])]
    if manifests and not (data / "dataset_description.json").exists():
        return read_manifest(manifests[0], companions, choice.columns)
    files = [file for file in files_under(data) if not is_right_of_a_pair(file)]
    if known := read_hcp(data, files) or read_abide(data, files) or read_bids(data, files):
        return known
    if manifests:
        return read_manifest(manifests[0], companions, choice.columns)
    return read_folder(data, files, choice.labels, choice.columns)


def is_manifest(path: Path) -> bool:
    """A text table is one, unless it is nothing but the numbers of a region series."""
    ending = split_name(path.name)[1].removesuffix(".gz")
    if ending in TEXT_ENDINGS and not _has_column(path, ["path", "onset"]) and not lists_people(path):
        with suppress(InputError):
            return not read_text_series(path)
    return ending in (*TEXT_ENDINGS, ".xlsx")


def _has_column(path: Path, names: list[str]) -> bool:
    with suppress(InputError):
        return bool(read_table(path, names))
    return False


def _join(listing: Listing, given: list[Path], named: Columns, is_whole: bool) -> None:
    by_person = defaultdict(list)
    for record in listing.records:
        by_person[record.participant_id].append(record)
    for table in [table for table in listing.tables if table not in given] + given:
        try:
            if table not in given and table.name.endswith("_sessions.tsv"):
                join_sessions(by_person[table.parent.name], table)
            elif table not in given and table.name.endswith("_scans.tsv"):
                join_scans(by_person[table.name.partition("_")[0]], table)
            elif table not in given and table.parent.name == "phenotype":
                join_phenotypes(listing, table, named)
            else:
                listed = table in given or not given
                join_table(
                    listing, table, named, given=table in given, scans=listed, rows=listed and is_whole
                )
        except InputError as error:
            is_spare = table not in given and (given or table.name.endswith("_scans.tsv"))
            listing.report("warning" if is_spare else "error", str(error), table)
    for table in listing.spare_tables:
        join_phenotypes(listing, table, named)
    listing.tables += listing.spare_tables
    used = {(role, heading(column)) for role, column, _ in listing.keys}
    for role, flag, column in (
        ("participant",) * 2 + (named.participant,),
        ("visit", "session", named.session),
    ):
        is_used = column is None or (role, heading(column)) in used
        if not is_used and listing.layout != "prepared study":
            listing.report(
                "error", f"--{flag}-column is {column}, but no table of the scans has that column."
            )


def _advise(listing: Listing) -> None:
    if listing.layout == "HCP" and not any("family" in record.roles for record in listing.records):
        listing.report(
            "warning",
            "HCP has twins and siblings, and without Family_ID they cannot be kept in one fold, which makes "
            "scores optimistic. Add the restricted table with --labels if you have it.",
        )
    in_template = any(
        {"space", "desc", "seg", "atlas"} & set(record.labels)
        or not Path(record.path).name.startswith("sub-")
        for record in listing.records
    )
    if listing.layout == "BIDS" and not in_template:
        listing.report(
            "warning",
            "The names give no space or desc, so these may be raw scans. boldkit does not correct motion or "
            "register: give it preprocessed scans, such as fMRIPrep's.",
        )
