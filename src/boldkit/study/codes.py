"""Numbers such as -999 that may stand for a missing value, and what the user declares them to be."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from boldkit.errors import InputError
from boldkit.readers.events import Event
from boldkit.readers.selection import find_column
from boldkit.text import heading, number, some

Codes = frozenset[tuple[str, float]]
"""Pairs of a column, or "" for every column, and a number."""

_CODE = re.compile(r"-?(9{2,}\d?|8{3,}|7{3,}|5{3,}|6{3,})(\.9+)?|-10{3,}")
_SHORT_CODES = (-1, -7, -8, -9, -77, -88, -97, -98)
_IDENTIFIER = re.compile(r"(.*_)?id|run|session", re.IGNORECASE)


@dataclass(frozen=True)
class Declared:
    """What `--missing` and `--real` say of numbers that look like codes for a missing value."""

    missing: Codes = frozenset()
    real: Codes = frozenset()

    @classmethod
    def of(cls, missing: Any, real: Any) -> "Declared":
        """Each is a mapping from a column to one number or several, or else numbers for every column."""
        declared = cls(_codes(missing, "--missing"), _codes(real, "--real"))
        for column, code in declared.missing & declared.real:
            raise InputError(f"{code:g} in {column or 'any column'} is declared both missing and real.")
        return declared

    def require_columns(self, columns: Collection[str]) -> None:
        for column, _ in self.missing | self.real:
            if column:
                find_column(column, columns)

    def in_labels(self, labels: Mapping[str, str | None]) -> dict[str, str | None]:
        return {name: None if _among(self.missing, name, cell) else cell for name, cell in labels.items()}

    def in_events(self, events: tuple[Event, ...]) -> tuple[Event, ...]:
        if not self.missing:
            return events
        return tuple(replace(event, labels=self.in_labels(event.labels)) for event in events)


def _codes(given: Any, flag: str) -> Codes:
    pairs = set()
    for column, values in (
        given if isinstance(given, Mapping) else {} if given is None else {"": given}
    ).items():
        for value in values if isinstance(values, Iterable) and not isinstance(values, str) else [values]:
            if (code := number(str(value).replace("−", "-"))) is None:
                raise InputError(f"{flag} is given {value!r}, which is no number. Write {flag} age=-999.")
            pairs.add((heading(re.sub(r"^(events|participants)\.", "", str(column))), code))
    return frozenset(pairs)


def _among(codes: Codes, column: str, cell: str | None) -> bool:
    if not codes or (value := number(cell)) is None:
        return False
    return (heading(column), value) in codes or ("", value) in codes


def suspect_codes(column: str, cells: Iterable[str], real: Codes = frozenset()) -> list[float]:
    """The usual codes among the cells, where they stand apart from all other values, or any far outlier."""
    if _IDENTIFIER.fullmatch(column):
        return []
    read = {number(cell) for cell in set(cells) if not _among(real, column, cell)}
    numbers = sorted(value for value in read if value is not None)
    codes = [value for value in numbers if _CODE.fullmatch(f"{value:.15g}") or value in _SHORT_CODES]
    usual = [value for value in numbers if value not in codes]
    if not usual:  # beside words, as in M, F and -999
        return [code for code in codes if None in read and (code <= -99 or code in (999, 9999))]
    low, high = usual[0], usual[-1]
    # The values of a long tail lie far from each other too.
    step = max((later - earlier for earlier, later in pairwise(usual)), default=abs(high) or 1)

    def stands_apart(code: float) -> bool:
        gap = max(low - code, code - high)
        if code in _SHORT_CODES:
            return low >= 0 and len(usual) > 4 and gap > 3 * step
        return code < 0 <= low or gap > max(high - low, 3 * step)

    return list(filter(stands_apart, codes)) or _outliers(numbers)


def _outliers(values: list[float]) -> list[float]:
    """Of ascending values, an end that lies twenty times the range of the others away from them."""
    ends = ((values[0], values[1:]), (values[-1], values[:-1])) if len(values) > 9 else ()
    return [end for end, rest in ends if max(rest[0] - end, end - rest[-1]) > 20 * (rest[-1] - rest[0])]


def codes_message(column: str, codes: Collection[float]) -> str:
    listed = ",".join(f"{code:.15g}" for code in codes)
    return (
        f"The column {column} holds {some(listed.split(','))}, far from all its other values, and probably a "
        f"code for a missing value. If so, give --missing {heading(column)}={listed}. "
        f"If it was measured, give --real {heading(column)}={listed}."
    )
