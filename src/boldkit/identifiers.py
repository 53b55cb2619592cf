"""When two IDs name the same person, family or site.

`sub-07`, `Sub-007` and `7` are one person, and so is `sub-07_ses-2`. Tables are joined and folds are dealt by
these rules, so that no spelling puts one person on both sides of a test.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from boldkit.text import heading

_PREFIX = re.compile(r"^(sub|ses|run|task)([-_]|(?=\d))")
_UNIT = re.compile(r"^(subject|subj|sub|participant|family|fam|site)(_|(?=\d))")
_CODE = re.compile(r"(|[^\W\d]+[\s_=-])([-−])?(\d+)(\.\d+)?")
_VISIT = re.compile(
    r"(?:(?:^|[\s_.-]+|(?<=\d)(?=ses|visit|run))"
    r"(session|sess?|visit|wave|timepoint|tp|time|day|run|task|acq|dir|echo|rec|scan|v)(?:[\s_-]?(\d+[a-z]?)|-([a-z\d+]+))"
    r"|[\s_.-]+(baseline|follow_?-?up\d*|retest|pre|post))(?![a-z\d])",
    re.IGNORECASE,
)
_ENTITIES = ("run", "task", "acq", "dir", "echo", "rec")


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
