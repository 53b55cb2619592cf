"""Small helpers for text: headings, numbers in cells, and lists in messages."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def heading(text: str) -> str:
    """The one spelling of a column's name: lower case, with underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).strip().lower())


def number(text: str | None) -> float | None:
    """The finite number that a cell holds, if it holds one."""
    value = float(text) if text and _NUMBER.fullmatch(text) else None
    return value if value is not None and abs(value) < float("inf") else None


def columns_of(labels: Iterable[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(column for row in labels for column in row))


def natural_order(path: Path | str) -> list[str | int]:
    """A sort key under which frame 2 comes before frame 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(path)))]


def some(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
