"""A folder of scans in no particular layout."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from boldkit.errors import InputError
from boldkit.identifiers import identity, possible_ids
from boldkit.readers.bids import entity_labels
from boldkit.readers.by_products import sorted_out
from boldkit.readers.names import IMAGE_ENDINGS, split_name
from boldkit.readers.phenotypes import ids_in
from boldkit.readers.records import Listing, Record
from boldkit.readers.roles import Columns
from boldkit.readers.sources import open_source
from boldkit.readers.surfaces import without_hemisphere
from boldkit.readers.versions import FORMAT, format_of, last_stages, report_lost
from boldkit.text import counted, some

_TABLE = re.compile(r"(participants|labels|.*phenotyp.*|oasis_cross.*)\.(tsv|csv|xlsx)(\.gz)?", re.IGNORECASE)
_PERSON = re.compile(r"(?:^|_)(sub-[^_]+)")
_VISIT = re.compile(
    r"(?:^|[_-])(run|ses|session)[_-]?(\d+)(?=$|[_-])|(?:^|_)(ses|task|acq|dir)-([^_]+)", re.I
)
_NO_PERSON = re.compile(r"(func|bold|rest|anat|fmri|run|ses|session|visit)([_-]?\d+)?|ses-.+", re.IGNORECASE)
_MOST_TABLES = 10
_FRAME = re.compile(r"(.*?)\d+")


def read_folder(root: Path, files: list[Path], labels: list[Path], named: Columns) -> Listing:
    """`labels` are the tables that the user gave. Their IDs show which part of a name is the person's."""
    listing = Listing(root, "folder of scans")
    beside = [file for file in files if file.parent == root and _TABLE.fullmatch(file.name)]
    listing.tables = sorted(beside, key=lambda file: not file.name.startswith("participants"))[:1]
    if not labels and not beside:
        beside = _tables_of_people(root, files, named)
        listing.spare_tables = beside
    scans, others = sorted_out([file for file in files if file not in labels and file not in beside])
    stems = last_stages(listing, scans)
    scans = [file for file in scans if file in stems]
    if others:
        listing.report("info", f"These are not taken as scans: {some(file.name for file in others)}.")
    parts = _possible_ids(root, scans)
    tables = labels or listing.tables or listing.spare_tables
    known = {identity(person) for table in tables for person in ids_in(table, parts, named)}
    sources = _grouped(root, scans, known, listing)
    places = [_place(root, source, stems) for source in sources]
    homes, present = defaultdict(set), set(files)
    for *folders, stem in places:
        homes[_VISIT.sub("", stem)].add(tuple(name for name in folders if not _NO_PERSON.fullmatch(name)))
    for source, (*folders, stem) in zip(sources, places, strict=True):
        is_shared = len(homes[_VISIT.sub("", stem)]) > 1
        person = _person(folders, stem, known, folder_names_it=is_shared or isinstance(source, list))
        record = Record(source=source, participant_id=person, name=stem, labels=visit(folders, stem))
        if (twin := Path(record.path).with_name(f"{stem}.tsv.gz")) in present:
            record.confounds = twin  # as NIAK writes them, for COBRE
        record.labels[FORMAT] = format_of(Path(record.path))
        listing.records.append(record)
    owned = [lone_record(file) for file in others if _PERSON.search(file.name)]
    report_lost(listing, owned, "has files, but no functional run among them")
    return listing


def _tables_of_people(root: Path, files: list[Path], named: Columns) -> list[Path]:
    """Those at the top, of whatever name, that list the people of the other files."""
    alike = defaultdict(list)
    for file in files:
        if file.parent == root and file.suffix.lower() in (".tsv", ".csv", ".xlsx"):
            alike[re.sub(r"(?<=sub-)[^_]+|\d+", "#", file.name)].append(file)
    lone = [group[0] for group in alike.values() if len(group) == 1]
    if not 0 < len(lone) <= _MOST_TABLES:
        return []
    parts = _possible_ids(root, [file for file in files if file not in lone])
    keys = {identity(text) for texts in parts for text in texts}
    return [table for table in lone if len(keys & set(map(identity, ids_in(table, parts, named)))) > 2]


def _possible_ids(root: Path, files: list[Path]) -> list[list[str]]:
    return [possible_ids(place[:-1], place[-1]) for place in (_place(root, file) for file in files)]


def lone_record(path: Path) -> Record:
    """A scan given by itself. It is its own person, unless its path says whose it is."""
    stem = split_name(path.name)[0]
    person = _named_person([*path.parts[-4:-1], stem]) or stem
    return Record(source=path, participant_id=person, name=stem, labels=visit([], stem))


def visit(folders: list[str], stem: str) -> dict[str, str | None]:
    """The session, run and other entities in a path."""
    labels = entity_labels(stem) if _PERSON.search(stem) else {}
    for match in _VISIT.finditer("_".join([*folders, stem])):
        key = (match[1] or match[3]).lower()
        labels["session" if key == "ses" else key] = match[2] or match[4]
    return labels


def _grouped(
    root: Path, scans: list[Path], known: Collection[str], listing: Listing
) -> list[Path | list[Path]]:
    """Join 3D images that differ only in a last number into one scan, unless that number is a person's."""
    groups = defaultdict(list)
    for file in scans:
        stem, ending = split_name(file.name)
        numbered = _FRAME.fullmatch(stem) if ending in IMAGE_ENDINGS else None
        groups[file.parent, numbered[1] if numbered else file.name, ending].append(file)
    sources: list[Path | list[Path]] = []
    for (folder, prefix, _), files in groups.items():
        says_frames = re.search(r"(vol|volume|frame)[_-]?$", prefix, re.IGNORECASE)
        says_other = re.search(r"(sub|subj|subject|run|ses|session|echo)[_-]?$", prefix, re.IGNORECASE)
        people = {_known_part(list(_place(root, file)), known) for file in files}
        has_owner = folder != root or re.search(r"\d", prefix)
        is_run = says_frames or (has_owner and not says_other and len(people) == 1)
        if len(files) > 2 and is_run and _is_3d(files[0]):
            sources.append(files)
        else:
            sources += files
    if runs := [source for source in sources if isinstance(source, list)]:
        listing.report(
            "warning",
            f"Numbered 3D images are read as the frames of {counted(len(runs), 'scan')}, such as "
            f"{runs[0][0]} to {runs[0][-1].name}. If each is a scan of its own, list them in a manifest.",
        )
    return sources


def _is_3d(file: Path) -> bool:
    with suppress(InputError):
        return open_source(file, file.name).n_frames == 1
    return False


def _place(root: Path, source: Path | list[Path], stems: Mapping[Path, str] = {}) -> tuple[str, ...]:
    """The folders below the root, and then the scan's stem."""
    first = source[0] if isinstance(source, list) else source
    stem = without_hemisphere(stems.get(first) or split_name(first.name)[0], first)
    if isinstance(source, list):
        stem = re.sub(r"[_-]?(vol|volume|frame)?[_-]?\d+$", "", stem) or first.parent.name
    return (*first.parts[len(root.parts) : -1], stem)


def _person(folders: list[str], stem: str, known: Collection[str], folder_names_it: bool) -> str:
    if person := _named_person([*folders, stem]) or _known_part([*folders, stem], known):
        return person
    without_visit = _VISIT.sub("", stem).strip("_-")
    owners = [name for name in folders if not _NO_PERSON.fullmatch(name)]
    is_anonymous = folder_names_it or not without_visit or _NO_PERSON.fullmatch(without_visit)
    return owners[-1] if is_anonymous and owners else without_visit or "participant"


def _named_person(parts: list[str]) -> str | None:
    return next((match[1] for part in reversed(parts) if (match := _PERSON.search(part))), None)


def _known_part(parts: list[str], known: Collection[str]) -> str | None:
    """The part of a path that a table lists as an ID."""
    found = (part for part in possible_ids(parts[:-1], parts[-1]) if identity(part) in known)
    return next(found, None)
