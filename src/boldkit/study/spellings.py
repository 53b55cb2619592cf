"""Labels that are probably one class written in several ways, or a code for a missing value."""

import re
from collections import defaultdict
from collections.abc import Iterable

from boldkit.readers.names import heading, some
from boldkit.readers.tables import number

_CODE = re.compile(r"-?(9{2,}\d?|8{3,}|7{3,}|5{3,}|6{3,})(\.0+|\.9+)?|-10{3,}(\.0+)?")
_SHORT = {"male": "m", "man": "m", "female": "f", "woman": "f", "yes": "y", "no": "n"}


def suspect_codes(values: Iterable[str]) -> list[str]:
    """Numbers such as -999 that lie further from all others than those lie apart, and any far beyond that."""
    texts = {read: text for text in set(values) if (read := number(text)) is not None}
    usual = sorted(value for value, text in texts.items() if not _CODE.fullmatch(text))
    if len(usual) < 2:
        return []
    low, high = usual[0], usual[-1]
    found = [text for value, text in texts.items() if max(low - value, value - high) > high - low]
    for end, rest in ((low, usual[1:]), (high, usual[:-1])) if len(usual) > 9 else ():
        found += [texts[end]] * (max(rest[0] - end, end - rest[-1]) > 20 * (rest[-1] - rest[0]))
    return sorted(found)


def suspect_message(column: str, values: Iterable[str]) -> str | None:
    if not (codes := suspect_codes(values)):
        return None
    return (
        f"The column {column} holds {some(codes)}, far from all its other values. If that is a code for a "
        "missing value, write n/a."
    )


def mixed_spellings(values: Iterable[str]) -> str:
    """As in "'M', 'm' and 'male'". Empty where each class has one spelling."""
    classes: dict[object, set[str]] = defaultdict(set)
    for value in set(values):
        as_number = number(value)
        word = heading(value).rstrip(".,;") if any(map(str.isalnum, value)) else value
        classes[_SHORT.get(word, word) if as_number is None else as_number].add(value)
    mixed = sorted(sorted(spellings) for spellings in classes.values() if len(spellings) > 1)
    return "; ".join(", ".join(map(repr, group[:-1])) + f" and {group[-1]!r}" for group in mixed[:5])
