"""What file names and IDs say, and how to list them in a message."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

IMAGE_ENDINGS = (".nii", ".nii.gz", ".nii.bz2", ".hdr", ".hdr.gz", ".head", ".mgz", ".mgh")
SURFACE_ENDINGS = (".dtseries.nii", ".func.gii", ".gii", ".dscalar.nii")
SERIES_ENDINGS = (".npy", ".1d", ".ptseries.nii", ".pconn.nii")
TEXT_ENDINGS = (".tsv", ".csv", ".txt")

_ENDING = re.compile(r"(\.(pt|dt)series|\.[dp]scalar|\.dlabel|\.pconn|\.func)?\.[A-Za-z0-9]+(\.gz|\.bz2)?$")
_INDEX = re.compile(r"^(run|echo)-0+(?=\d)")
_PREFIX = re.compile(r"^(sub|ses|run|task)([-_]|(?=\d))")
_UNIT = re.compile(r"^(subject|subj|sub|participant|family|fam|site)(_|(?=\d))")
_CODE = re.compile(r"(|[^\W\d]+[\s_=-])([-−])?(\d+)(\.\d+)?")
_VISIT = re.compile(
    r"(?:(?:^|[\s_.-]+|(?<=\d)(?=ses|visit|run))"
    r"(session|sess?|visit|wave|timepoint|tp|time|day|run|task|acq|dir|echo|rec|scan|v)(?:[\s_-]?(\d+[a-z]?)|-([a-z\d+]+))"
    r"|[\s_.-]+(baseline|follow_?-?up\d*|retest|pre|post))(?![a-z\d])",
    re.IGNORECASE,
)
_PERSON = re.compile(r"(participant|subject|subj|sub)|(\w+_)?(participant|subject|subj|sub|person)_?(id|key)")
_OWN_SPACE = re.compile(
    r"T[12]w?|anat|func|orig|bold(ref)?|sbref|individual|scanner|.*native.*|acpc|subject|session|run",
    re.IGNORECASE,
)
_ENTITIES = ("run", "task", "acq", "dir", "echo", "rec")
SITE = re.compile(r"(site|scanner|centre|center)(_?(id|name))?", re.IGNORECASE)
FAMILY = re.compile(r"family(_?id)?", re.IGNORECASE)


def split_name(name: str) -> tuple[str, str]:
    """A file name's stem, and its whole ending in lower case, such as `.nii.gz`."""
    match = _ENDING.search(name)
    return (name[: match.start()], match[0].lower()) if match else (name, "")


def words(stem: str) -> list[str]:
    """The parts of a BIDS name. Indices lose their zeros, since fMRIPrep wrote `run-01` as `run-1`."""
    return [_INDEX.sub(r"\1-", word) for word in stem.split("_")]


def entities(stem: str) -> dict[str, str]:
    pairs = (word.partition("-") for word in stem.split("_"))
    return {key: value for key, _, value in pairs if value and key.isalpha()}


def is_own_space(space: str) -> bool:
    """Whether a BIDS space is one person's, and no template's."""
    return bool(_OWN_SPACE.fullmatch(space))


def heading(text: str) -> str:
    """The one spelling of a column's name: lower case, with underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).strip().lower())


def calls_a_person(column: str) -> int:
    """How clearly a heading does: 3 for BIDS's own, 2 as in `src_subject_id`, 1 for any other ID."""
    if column == "participant_id":
        return 3
    return 2 if _PERSON.fullmatch(column) else int(bool(re.fullmatch(r"(.*_)?id|", column)))


def without_prefix(identifier: str) -> str:
    return _PREFIX.sub("", identifier.lower())


def bare(identifier: str) -> str:
    """An ID without its prefix, its leading zeros, or the `.0` that a spreadsheet adds."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", without_prefix(identifier))


@lru_cache(maxsize=2**16)
def split_visit(identifier: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The person in an ID such as `sub-01_ses-2`, and the session, run or task that it also names."""
    is_bids, visit = identifier.lower().startswith("sub"), {}

    def taken(found: re.Match[str]) -> str:
        key = (found[1] or "").lower()
        # In site1_scan07 the number is the person's, and in sub-v07 or sub-day-3 it is all that they have.
        is_label = identifier[: found.start()].lower() == "sub"
        if is_label or (key in ("scan", "v") and not is_bids):
            return found[0]
        visit[key if key in _ENTITIES else "session"] = found[2] or found[3] or found[4]
        return ""

    person = _VISIT.sub(taken, identifier).strip(" _.-")
    is_someone = is_bids or re.search(r"\d", person) or re.search(r"[_-](ses-|visit)", identifier.lower())
    return (person, tuple(visit.items())) if visit and person and is_someone else (identifier, ())


def identity(name: str) -> str:
    """What all IDs of one person share, whatever their spelling and whichever visit they name."""
    return spelling(split_visit(name)[0])


@lru_cache(maxsize=2**16)
def spelling(name: str) -> str:
    """What all spellings of one person, family or site share: no prefix, case, punctuation or padding.

    A number keeps its sign and its decimals, since -1 and 1, or 1.05 and 1.5, are different codes.
    """
    if code := _CODE.fullmatch(name.strip()):
        stem, sign, whole, decimals = code.groups("")
        value = "-" * bool(sign) + str(int(whole)) + (decimals if decimals.strip(".0") else "")
        if not value.isdecimal():
            return spelling(f"{stem}0").removesuffix("0") + value
    text = _UNIT.sub("", re.sub(r"^(\d+)\.0+$", r"\1", heading(name)))
    parts = re.findall(r"\d+|[^\W\d_]+|\+|_$", re.sub(r"(?<=[^\W\d_])[_.]+(?=[^\W\d_])", "", text))
    return " ".join(part.lstrip("0") or "0" for part in parts) or name


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """From the rarer spellings of each name to its commonest."""
    first: dict[str, str] = {}
    canonical = {name: first.setdefault(spelling(name), name) for name, _ in Counter(names).most_common()}
    return {name: other for name, other in canonical.items() if name != other}


def match_ids(ours: Collection[str], theirs: Collection[str]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Pair IDs as they are, then without prefix, then by `spelling`, but only ever one to one.

    Returns the pairs, and for each of ours that could not be paired safely, the IDs that it resembles.
    """
    pairs: dict[str, str] = {}
    for form in (str, without_prefix, bare, spelling):
        groups: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        for side, identifiers in enumerate((ours, theirs)):
            for identifier in identifiers:
                groups[form(identifier)][side].add(identifier)
        for mine, others in groups.values():
            if len(mine) == len(others) == 1:
                pairs.setdefault(min(mine), min(others))
    taken = set(pairs.values())
    free = {name: sorted(groups[spelling(name)][1] - taken) for name in ours if name not in pairs}
    return pairs, {name: others for name, others in free.items() if others}


def possible_ids(folders: Sequence[str], stem: str) -> list[str]:
    """The parts of a path that may name a person, the likeliest first: folders, starts and numbered words."""
    cuts = [match.start() for match in re.finditer(r"[_. -]|$", stem)]
    numbered = re.findall(r"[^\W_]*\d[^\W_]*", _VISIT.sub("_", stem))[:1]
    long_numbers = re.findall(r"\d{5,}", stem)[:1]
    return [*reversed(folders), *(stem[:cut] for cut in reversed(cuts)), *numbered, *long_numbers]


def natural_order(path: Path | str) -> list[str | int]:
    """A sort key under which frame 2 comes before frame 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(path)))]


def absolute(path: Path | str) -> Path:
    """Resolved up to the file itself, whose name matters and may be a DataLad link."""
    path = Path(path).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def some(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
