"""The names of an atlas's regions, from the label table that lies beside it."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from boldkit.errors import InputError
from boldkit.readers.names import split_name, words
from boldkit.readers.tables import read_table, read_text
from boldkit.text import number

_ENDINGS = (".tsv", ".csv", ".txt", ".lut", ".xml")
_USUAL_STEMS = ("regions", "labels")
_LABELS = ("index", "label", "id", "roi_label", "number", "value")
_NAMES = ("name", "roi_name", "region_name", "label_name", "region", "label")
_MAP_NAMES = ("difumo_names", *_NAMES)
_NETWORK_COLUMN = re.compile(r"(.*_)?networks?(_name|_label|_?\d*)")
_WITH_NETWORK = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)_")


def region_names(atlas: Path, labels: Sequence[int], by_row: bool = False) -> dict[int, str]:
    """From the first table that names every label. Names that occur twice get their label added.

    `by_row` is for maps, which have no labels of their own: a table with a row for each names them in order.
    """
    for path in _candidates(atlas):
        with suppress(InputError, ElementTree.ParseError):
            found = _in_order(path, len(labels)) if by_row else _read(path)
            if all(label in found for label in labels):
                return distinct({label: found[label] for label in labels})
    return {}


def region_networks(atlas: Path, labels: Sequence[int]) -> dict[int, str]:
    """From the column `network` of the first table that gives most labels one."""
    for path in _candidates(atlas):
        with suppress(InputError):
            table = read_table(path, _LABELS)
            label = next(name for name in _LABELS if name in table.headings)
            for column in (name for name in table.headings if _NETWORK_COLUMN.fullmatch(name)):
                found = _numbered([(row[label], row[column]) for row in table.rows])
                if sum(label in found for label in labels) > len(labels) / 2:
                    return found
    return {}


def networks_in(names: dict[int, str]) -> dict[int, str]:
    """From names such as Schaefer's 7Networks_LH_Vis_1."""
    found = {label: match[1] for label, name in names.items() if (match := _WITH_NETWORK.match(name))}
    return found if len(found) > len(names) / 2 and 1 < len(set(found.values())) < len(found) else {}


def distinct(names: dict[int, str]) -> dict[int, str]:
    counts = Counter(names.values())
    return {label: name if counts[name] == 1 else f"{name} ({label})" for label, name in names.items()}


def _candidates(atlas: Path) -> list[Path]:
    """Those whose name is the atlas's or a part of it, the longest first, and then those of a usual name."""
    atlas_words, ranked = words(split_name(atlas.name)[0]), []
    for path in atlas.parent.iterdir():
        stem, ending = split_name(path.name)
        parts = [
            word for word in words(stem.removesuffix(".nii")) if word.lower() not in (*_USUAL_STEMS, "lut")
        ]
        if ending in _ENDINGS and set(parts) <= set(atlas_words):
            ranked.append((-len(parts), path))
    return [path for _, path in sorted(ranked)]


def _in_order(path: Path, count: int) -> dict[int, str]:
    try:
        table = read_table(path, _MAP_NAMES)
        column = next(name for name in _MAP_NAMES if name in table.headings)
        names = [row[column] or "" for row in table.rows]
    except InputError:
        names = [name for _, name in sorted(_read(path).items())]
    return dict(enumerate(names, 1)) if len(names) == count and all(names) else {}


def _read(path: Path) -> dict[int, str]:
    if path.suffix == ".xml":  # FSL's, which count from 0 where the atlas is probabilistic
        root = ElementTree.fromstring(read_text(path))
        shift = (root.findtext("header/type") or "").lower().startswith("probab")
        pairs = [(item.get("index"), item.text) for item in root.iter("label")]
        return {label + shift: name for label, name in _numbered(pairs).items()}
    with suppress(InputError):
        table = read_table(path, _LABELS)
        label = next(name for name in _LABELS if name in table.headings)
        if name := next((name for name in _NAMES if name in table.headings and name != label), None):
            return _numbered([(row[label], row[name]) for row in table.rows])
    lines = (
        re.match(r"\s*(\d+)[\s,]+(?:[\d.]+\s+)*([^\s,]+)", line) for line in read_text(path).splitlines()
    )
    return _numbered([(line[1], line[2]) for line in lines if line and number(line[2]) is None])


def _numbered(pairs: Sequence[tuple[str | None, str | None]]) -> dict[int, str]:
    return {int(label): name.strip() for text, name in pairs if name and (label := number(text)) is not None}
