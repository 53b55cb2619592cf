"""Labels that are probably one class written in several ways."""

from collections import defaultdict
from collections.abc import Iterable

from boldkit.text import heading, number

_SHORT = {"male": "m", "man": "m", "female": "f", "woman": "f", "yes": "y", "no": "n"}


def mixed_spellings(values: Iterable[str]) -> str:
    """As in "'M', 'm' and 'male'". Empty where each class has one spelling."""
    classes: dict[object, set[str]] = defaultdict(set)
    for value in set(values):
        as_number = number(value)
        word = heading(value).rstrip(".,;") if any(map(str.isalnum, value)) else value
        classes[_SHORT.get(word, word) if as_number is None else as_number].add(value)
    mixed = sorted(sorted(spellings) for spellings in classes.values() if len(spellings) > 1)
    return "; ".join(", ".join(map(repr, group[:-1])) + f" and {group[-1]!r}" for group in mixed[:5])
