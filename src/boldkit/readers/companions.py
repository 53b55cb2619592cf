"""The sidecars, mask, confounds and events that belong to a scan, by BIDS's rules of inheritance."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from boldkit.errors import InputError
from boldkit.files import digest, read_json
from boldkit.readers.disk import reading, require
from boldkit.readers.lineage import lineage, raw_above
from boldkit.readers.names import entities, split_name, words
from boldkit.readers.records import Record
from boldkit.readers.timing import read_timing

_MASKS = [(suffix, ending) for suffix in ("mask", "brainmask") for ending in (".nii.gz", ".nii")]
_CONFOUNDS = [("timeseries", ".tsv"), ("regressors", ".tsv"), ("confounds", ".tsv")]
_NAMES_THE_COMPANION = {"desc-brain", "desc-confounds"}

_Index = dict[tuple[str, str, str], list[tuple[frozenset[str], str]]]


def _words(path: Path) -> list[str]:
    """Without the letters that SPM puts before a BIDS name."""
    return words(re.sub(r"^[a-z\d]+(?=sub-)", "", split_name(path.name)[0]))


class Companions:
    """Lists each folder and reads each sidecar once, however many scans they serve."""

    def __init__(self) -> None:
        self._indices: dict[Path, _Index] = {}
        self._sidecars: dict[Path, dict[str, Any]] = {}
        self._lineages: dict[Path, list[Path]] = {}
        self._roots: dict[Path, Path | None] = {}

    def complete(self, record: Record, given: Iterable[str] = ()) -> None:
        """Fill in the record from the files around its scan, apart from the fields that were `given`."""
        path = Path(record.path)
        parts, folders = _words(path), self.folders(path.parent)
        record.origin = digest(self._data_set(path.parent, record.participant_id))
        beside = [path.parent]
        masks = [
            mask
            for mask in self._applying(beside, parts, _MASKS, shared=False)
            if mask != path and entities(mask.name).get("space") == entities(path.name).get("space")
        ]
        confounds = self._applying(beside, parts, _CONFOUNDS, shared=False)
        found = {
            "mask": masks,
            "confounds": [table for table in confounds if "confounds" in table.name],
            "outliers": self._applying(beside, parts, [("outliers", ".tsv")], shared=False),
            "events": self._applying(folders, parts, [("events", ".tsv")]),
        }
        for field, paths in found.items():
            if paths and field not in given:
                setattr(record, field, paths[-1])
        try:
            metadata, sources = self.metadata(path)
        except InputError as error:
            record.report("error", str(error))
            return
        record.sidecars = list(dict.fromkeys(sources.values()))
        is_derived = len(self.roots(path.parent)) > 1 or {"desc", "space", "seg"} & set(entities(path.name))
        raw = self.metadata(path, raw_only=True)[0] if is_derived else metadata
        read_timing(record, metadata, sources, raw)

    def metadata(self, path: Path, raw_only: bool = False) -> tuple[dict[str, Any], dict[str, Path]]:
        """The keys of every sidecar that applies, merged top-down, and the file that each came from."""
        parts = _words(path)
        suffixes = dict.fromkeys(["bold", parts[-1]] if {"bold", "timeseries"} & set(parts) else parts[-1:])
        folders, roots = self.folders(path.parent), self.roots(path.parent)
        folders = folders[: len(folders) // len(roots) if roots[1:] else 0] if raw_only else folders
        metadata: dict[str, Any] = {}
        sources: dict[str, Path] = {}
        for file in self._applying(folders, parts, [(end, ".json") for end in suffixes]):
            if file not in self._sidecars:
                require(file)
                with reading(file):
                    content = read_json(file)
                if not isinstance(content, dict):
                    raise InputError(f"{file} is not a JSON object of keys and values. Mend the sidecar.")
                self._sidecars[file] = content
            metadata |= self._sidecars[file]
            sources |= dict.fromkeys(self._sidecars[file], file)
        return metadata, sources

    def roots(self, folder: Path) -> list[Path]:
        """The top of the BIDS data set that holds the folder, after those that it derives from."""
        root = self._root(folder)
        if root is not None and root not in self._lineages:
            self._lineages[root] = lineage(root)
        return [] if root is None else self._lineages[root]

    def folders(self, folder: Path) -> list[Path]:
        """Where a scan in the folder inherits from, the most general first."""
        roots = self.roots(folder)
        if not roots:
            return [folder]
        steps = folder.parts[len(roots[-1].parts) :]
        return [root.joinpath(*steps[:depth]) for root in roots for depth in range(len(steps) + 1)]

    def _root(self, folder: Path) -> Path | None:
        if folder not in self._roots:
            people = [above for above in (folder, *folder.parents[:2]) if above.name.startswith("sub-")]
            is_flat = not people and (folder / "dataset_description.json").exists()
            self._roots[folder] = people[0].parent if people else folder if is_flat else None
        return self._roots[folder]

    def _data_set(self, folder: Path, participant_id: str) -> Path:
        own = [above.parent for above in (folder, *folder.parents) if above.name == participant_id]
        root = self._root(folder)
        return [*([*raw_above(root), root] if root else []), *own, folder][0]

    def _applying(
        self, folders: list[Path], parts: list[str], kinds: list[tuple[str, str]], shared: bool = True
    ) -> list[Path]:
        """Files of these suffixes and endings with no word that the scan lacks, the most specific last."""
        own = frozenset(parts)
        found = []
        for folder in folders:
            index = self._index(folder)
            here = [
                (len(needed), name)
                for kind in kinds
                for first in ({*parts, ""} if shared else own)
                for needed, name in index.get((*kind, first), ())
                if needed <= own
            ]
            found += [folder / name for _, name in sorted(here)]
        return found

    def _index(self, folder: Path) -> _Index:
        """By suffix, ending and first word, so that a flat folder of many scans is not searched for each."""
        if folder not in self._indices:
            index: _Index = defaultdict(list)
            _, _, names = next(os.walk(folder), ("", [], []))
            for name in names:
                stem, ending = split_name(name)
                *before, suffix = words(stem)
                needed = [word for word in before if word not in _NAMES_THE_COMPANION]
                index[suffix, ending, needed[0] if needed else ""].append((frozenset(needed), name))
            self._indices[folder] = index
        return self._indices[folder]
