"""Writing and reading an `Attribution`: its maps as images, and its regions and edges as TSV tables."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from boldkit.files import read_output, write_table
from boldkit.geometry import Attribution
from boldkit.geometry.map_files import ENDINGS, read_map, write_map
from boldkit.geometry.spaces import stacked, unstacked

_TABLES = ("regions", "edges", "patterns", "edge_patterns", "networks")
_OF_THE_TEST = ("effect", "p_adjusted")
FILES = (
    *(stem + ending for stem in ("attribution", "patterns", *_OF_THE_TEST) for ending in ENDINGS),
    *(f"{name}.tsv" for name in _TABLES),
)


def write_attribution(folder: Path, attribution: Attribution) -> None:
    write_images(folder, attribution)
    for name in _OF_THE_TEST:
        if (image := getattr(attribution, name)) is not None:
            write_map(folder / name, image)
    for name in _TABLES:
        if (table := getattr(attribution, name)) is not None:
            write_table(folder / f"{name}.tsv", table)


def write_images(folder: Path, attribution: Attribution) -> None:
    if attribution.image is None:
        return
    write_map(folder / "attribution", attribution.image)
    if attribution.signed:
        patterns = stacked([pattern.image for pattern in attribution.signed.values()])
        write_map(folder / "patterns", patterns, list(map(str, attribution.signed)))


def read_images(folder: Path, classes: list[str]) -> Attribution:
    if (image := read_map(folder / "attribution")) is None:
        return Attribution(None, signed=dict.fromkeys(classes, Attribution(None)))
    images = [image, *(unstacked(read_map(folder / "patterns")) if classes else [])]
    return Attribution(images[0], signed=dict(zip(classes, map(Attribution, images[1:]), strict=True)))


def read_attribution(folder: Path) -> Attribution:
    paths = {name: folder / f"{name}.tsv" for name in _TABLES}
    tables = {name: read_output(path, ["region", "other"]) for name, path in paths.items() if path.exists()}
    found = read_images(folder, list(tables["patterns"])[1:] if "patterns" in tables else [])

    def column(name: str, keys: list[str], heading: str) -> Any:
        return tables[name][keys].assign(importance=tables[name][heading]) if name in tables else None

    signed = {
        name: replace(
            pattern,
            regions=column("patterns", ["region"], name),
            edges=column("edge_patterns", ["region", "other"], name),
        )
        for name, pattern in found.signed.items()
    }
    tested = {name: read_map(folder / name) for name in _OF_THE_TEST}
    return Attribution(found.image, tables.get("regions"), tables.get("edges"), signed=signed, **tested)
