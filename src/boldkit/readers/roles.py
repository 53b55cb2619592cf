"""Which column holds each scan's family, and which its site: by how it groups people, and by its heading."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from boldkit.errors import InputError
from boldkit.identifiers import identity
from boldkit.text import columns_of, heading, some

Role = Literal["family", "site"]
ROLES: tuple[Role, ...] = ("family", "site")
NO_COLUMN = "none"
Labels = Mapping[str, str | None]

_ID = r"(id|ids|identifier|no|nr|num|number|code|key|name|label|index)"
_KIN = r"(fam|family|famil[il][a-z]{1,2}|household|hh|pedigree|kindred|kinship|sibship|litter|fid)"
_RELATIVE = r"(twins?|twinpair|pair|sib|siblings?|dyad|mother|father|parent|maternal|paternal)"
_PLACE = r"(site|scanner|centre|center|hospital|institution)"
SITE = re.compile(r"(site|scanner|centre|center)(_?(id|name))?", re.IGNORECASE)
FAMILY = re.compile(r"family(_?id)?", re.IGNORECASE)
_PERSON = re.compile(r"(participant|subject|subj|sub)|(\w+_)?(participant|subject|subj|sub|person)_?(id|key)")
_CODE = re.compile(r"[A-Za-z]+[_-]?\d{2,}|[A-Za-z]+[_-]\d+")
_SERIAL = re.compile(r"(?!(19|20)\d\d$)[1-9]\d{3,}")  # and no year
_ZYGOSITY = re.compile(r"(not)?[md]z[mfos]*$|(mono|di)zyg|identical$|fraternal$", re.IGNORECASE)
_LARGE_FAMILY = 10
_FEWEST_FAMILIES = 5


@dataclass(frozen=True)
class Columns:
    """The columns that the user named for each role."""

    participant: str | None = None
    session: str | None = None
    family: str | None = None
    site: str | None = None


def calls_a_person(column: str) -> int:
    """How clearly a heading does: 3 for BIDS's own, 2 as in `src_subject_id`, 1 for any other ID."""
    if column == "participant_id":
        return 3
    return 2 if _PERSON.fullmatch(column) else int(bool(re.fullmatch(r"(.*_)?id|", column)))


def is_standard(column: str) -> bool:
    """Whether the heading alone gives a column its role."""
    return bool(SITE.fullmatch(column) or FAMILY.fullmatch(column))


def find_role(role: Role, people: Sequence[str], labels: Sequence[Labels]) -> str | None:
    """The column with this role, given each scan's participant and labels."""
    columns = [name for name in columns_of(labels) if any(row.get(name) is not None for row in labels)]
    if standard := [name for name in columns if (SITE if role == "site" else FAMILY).fullmatch(name)]:
        return standard[0]
    persons = [(row.get("cohort"), identity(person)) for person, row in zip(people, labels, strict=True)]
    groupings = {name: found for name in columns if (found := _by_person(persons, labels, name))}
    return _site(groupings) if role == "site" else _family(groupings)


def families_of_relatives(people: Sequence[str], labels: Sequence[Labels]) -> tuple[str, list[str]] | None:
    """A column in which people name each other, as co-twins do, and the family that it gives each scan."""
    persons = list(map(identity, people))
    for column in columns_of(labels):
        first = next((str(cell) for row in labels if (cell := row.get(column))), "")
        if not first or (first.isdecimal() and not _has_word(column, f"(co)?{_RELATIVE}")):
            continue
        cells = zip(persons, (row.get(column) for row in labels), strict=True)
        named = {person: identity(cell) for person, cell in cells if cell}
        mutual = {person for person, other in named.items() if other != person == named.get(other)}
        if len(mutual) > 2 and 2 * len(mutual) > sum(other in named for other in named.values()):
            return column, [min(person, named.get(person, person)) for person in persons]
    return None


Grouping = dict[object, str]


def _by_person(persons: Sequence[object], labels: Sequence[Labels], column: str) -> Grouping | None:
    """Each person's value, unless some person has two, or it is a measurement."""
    values: Grouping = {}
    for person, row in zip(persons, labels, strict=True):
        if (cell := row.get(column)) is not None and values.setdefault(person, cell) != cell:
            return None
    return None if any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", str(cell)) for cell in values.values()) else values


def _site(groupings: Mapping[str, Grouping]) -> str | None:
    """Of several, the finest, such as the scanner within a site."""
    counts = {}
    for name, values in groupings.items():
        distinct = set(values.values())
        is_called_so = _has_word(name, _PLACE) and (
            _ends_in(name, f"{_PLACE}|{_ID}") or _has_word(name, "id")
        )
        says_so = all(re.match(rf"{_PLACE}[\W_]?\w", str(cell), re.IGNORECASE) for cell in distinct)
        if (is_called_so or says_so) and 2 * len(distinct) <= len(values):
            counts[name] = len(distinct)
    return max(counts, key=counts.__getitem__, default=None)


def _family(groupings: Mapping[str, Grouping]) -> str | None:
    """Of several, the one that keeps together everyone whom any of them groups."""
    zygosity = next((values for values in groupings.values() if _is_zygosity(values)), None)
    evidence = {name: _family_evidence(name, values, zygosity) for name, values in groupings.items()}
    if not (best := max(evidence.values(), default=0)):
        return None
    found = [name for name in evidence if evidence[name] == best]
    for name in found:
        if all(_joins(groupings[name], groupings[other]) for other in found):
            return name
    raise InputError(
        f"The columns {some(found)} look like families, and group people in different ways. Name the one "
        f"whose groups must stay in one fold, as in --family-column {found[0]}, or give --family-column none."
    )


def _is_zygosity(values: Grouping) -> bool:
    return 2 * sum(bool(_ZYGOSITY.match(str(cell))) for cell in values.values()) > len(values)


def _family_evidence(column: str, values: Grouping, zygosity: Grouping | None) -> int:
    """2 where the heading and the values speak of families, 1 where the values do, and else 0.

    Ages and scores also fall into small groups, so plain numbers need more: a heading that calls them IDs,
    too many digits for ties to be chance, or twins of one zygosity in each group.
    """
    sizes = Counter(values.values()).values()
    shared = sum(size > 1 for size in sizes)
    are_small = len(sizes) > 2 and max(sizes) <= _LARGE_FAMILY
    are_codes = all(_CODE.fullmatch(str(cell)) for cell in values.values())
    if _has_word(column, _KIN):
        is_id = _ends_in(column, f"{_KIN}|{_ID}") or _has_word(column, "id") or are_codes
        has_no_other_word = all(re.fullmatch(f"{_KIN}|{_ID}|{_KIN}{_ID}", word) for word in _words(column))
        are_many = len(sizes) > 2 and len(sizes) * _LARGE_FAMILY >= len(values)
        return 2 * bool(has_no_other_word or (is_id and are_many))
    is_id = _ends_in(column, _ID) or are_codes
    if _has_word(column, _RELATIVE) and are_small and shared and (is_id or _ends_in(column, ".*pair|dyad")):
        return 2
    if _has_word(column, f"{_PLACE}|sub|subj|subject|ses|session|visit|run|scan|task"):
        return 0
    if not are_small or shared < _FEWEST_FAMILIES or len(values) > 4 * len(sizes):
        return 0
    are_serial = all(_SERIAL.fullmatch(str(cell)) for cell in values.values()) and any(
        cell[-1] not in "05" for cell in values.values()
    )
    are_twins = zygosity is not None and 2 * shared > len(sizes) and _joins(zygosity, values)
    return int(_ends_in(column, "id") or are_codes or (are_serial and 3 * shared > len(sizes)) or are_twins)


def _joins(coarse: Grouping, fine: Grouping) -> bool:
    homes: dict[str, object] = {}
    return all(
        homes.setdefault(cell, home := coarse.get(person, person)) == home for person, cell in fine.items()
    )


def _words(column: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", heading(column))


def _has_word(column: str, pattern: str) -> bool:
    """Headings lose their capitals, so FamilyID and relFamilyID are one word each."""
    return any(re.fullmatch(f"({pattern}){_ID}?|.+({pattern}){_ID}", word) for word in _words(column))


def _ends_in(column: str, pattern: str) -> bool:
    last = "".join(_words(column)[-1:])
    return bool(re.fullmatch(f"(.*({_KIN}|{_RELATIVE}|{_PLACE}))?({pattern})", last))
