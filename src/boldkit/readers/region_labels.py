"""Whether the headings of region series are those of other series, or the labels of an atlas.

Atlases number their regions alike, so headings that overlap are no sign of one atlas.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

UNNAMED = "column-"
_NUMBERED = re.compile(r"(.*?)(\d+)(?:\.0)?(\D*)")
_LOST_SHARE = 0.1
"""Of an atlas's regions, at its end, which a scan may lose to its mask or its field of view."""


def are_unnamed(labels: Collection[str]) -> bool:
    return all(label.startswith(UNNAMED) for label in labels)


@lru_cache(maxsize=256)
def fit_together(regions: tuple[str, ...], known: tuple[str, ...], strictly: bool = False) -> bool:
    """Whether `regions` can be the `known` ones, less some that were lost, or with a few that those lost.

    `strictly` is for the regions of many scans together, which do not all lose the last ones by chance.
    """
    mine, theirs = set(regions), set(known)
    if mine == theirs:
        return True
    if are_unnamed(regions) or 2 * len(mine & theirs) <= max(len(mine), len(theirs)):
        return False
    counts, known_counts = _counts(mine), _counts(theirs)
    if any(
        {n + 1 for n in first.get(stem, ())} == other[stem] and 0 in first[stem]
        for first, other in ((counts, known_counts), (known_counts, counts))
        for stem in other
    ):
        return False  # one counts from 0, and the other from 1
    few = 1 if len(known_counts) == 1 else max(1, len(theirs) // 20)
    lost = few if strictly else max(few, _LOST_SHARE * len(theirs))
    return _past_the_end(counts, known_counts) <= few and _past_the_end(known_counts, counts) <= lost


def labels_in_atlas(headings: Sequence[str], names: Mapping[int, str]) -> list[int] | None:
    """Each column's label among those that `names` has, or -1 for a column that is no region.

    None if they match only in part. Columns that are merely counted are the labels in ascending order.
    """
    labels = sorted(names)
    if are_unnamed(headings):
        return labels if len(labels) == len(headings) else None
    label_of = {name: label for label, name in names.items() if name != str(label)}
    if label_of and any(heading in label_of for heading in headings):
        label_of |= {str(label): label for label in labels}
        found = [label_of.get(heading, -1) for heading in headings]
        named = tuple(names.get(label, heading) for label, heading in zip(found, headings, strict=True))
        counts, known = _counts(named), _counts(names.values())
        is_other = max(_past_the_end(counts, known), _past_the_end(known, counts)) > max(1, len(labels) // 20)
        return None if is_other or 2 * found.count(-1) >= len(found) else found
    numbers = [int(float(column)) if re.fullmatch(r"\d+(\.0)?", column) else -1 for column in headings]
    given = set(numbers) - {-1}
    if 2 * len(given) <= len(numbers):
        return None
    first, strays = min(given), given - {0, *labels}
    if given - {0} != set(labels) and first <= 1 and max(given) - first + 1 == len(given):
        if len(given) == len(labels):
            return [labels[number - first] if number >= 0 else -1 for number in numbers]
        if first == 0 or max(given) != labels[-1]:
            return None
    elif first == 0 and given - {0} != set(labels):
        return None
    return (
        None if 20 * len(strays) > len(given) else [column if column in names else -1 for column in numbers]
    )


def _counts(labels: Collection[str]) -> dict[tuple[str, str], set[int]]:
    """The numbers that follow each stem, as in ROI_1 and ROI_2, where they count and are no codes."""
    numbers = defaultdict(set)
    for found in filter(None, map(_NUMBERED.fullmatch, labels)):
        numbers[found[1], found[3]].add(int(found[2]))
    return {stem: counted for stem, counted in numbers.items() if max(counted) <= 2 * len(counted)}


def _past_the_end(
    counts: Mapping[tuple[str, str], set[int]], others: Mapping[tuple[str, str], set[int]]
) -> int:
    ends = {stem: max(numbers) for stem, numbers in others.items()}
    return sum(number > ends[stem] for stem in counts if stem in ends for number in counts[stem])
