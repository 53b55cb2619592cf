"""The sidecars, mask, confounds and events that belong to a scan, by BIDS's rules of inheritance."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from boldkit.errors import InputError
from boldkit.files import digest, read_json
from boldkit.readers.disk import reading, require
from boldkit.readers.events import read_events
from boldkit.readers.lineage import lineage, made_by, preprocessed_beside, raw_above
from boldkit.readers.matrices import read_matrix
from boldkit.readers.names import entities, split_name, words
from boldkit.readers.own_spaces import UNNAMED_SPACE, is_own_space
from boldkit.readers.records import Record
from boldkit.readers.sources import open_source
from boldkit.readers.timing import read_timing
from boldkit.readers.versions import acquisition

_MASKS = [(suffix, ending) for suffix in ("mask", "brainmask") for ending in (".nii.gz", ".nii")]
_CONFOUNDS = [("timeseries", ".tsv"), ("regressors", ".tsv"), ("confounds", ".tsv")]
_RUNS = [("bold", ending) for ending in (".nii.gz", ".nii")]
_MOTION = re.compile(r"motion|movement|displacement|realign|(^|[_-])(fd|mcf)|^rp_|\.par$", re.IGNORECASE)
_NAMES_THE_COMPANION = {"desc-brain", "desc-confounds"}

_Index = dict[tuple[str, str, str], list[tuple[frozenset[str], str]]]


def _words(path: Path) -> list[str]:
    """Without the letters that SPM puts before a BIDS name."""
    return words(re.sub(r"^[a-z\d]+(?=sub-)", "", split_name(path.name)[0]))


def _run_key(stem: str) -> object:
    """What the names of a run and of its motion share."""
    parts = _words(Path(f"{stem}.tsv"))
    return acquisition(parts) if parts[0].startswith("sub-") else stem


def _are_retimed(events: list[Path]) -> bool:
    """Whether a derivative has moved the onsets of the raw run's events, to suit the frames that it kept."""
    if len(events) < 2:
        return False
    with suppress(InputError):
        raw, derived = ([event.onset for event in read_events(path)[0]] for path in events[-2:])
        return bool(raw and derived) and max(derived) < max(raw) and not set(derived) <= set(raw)
    return False


class Companions:
    """Lists each folder and reads each sidecar once, however many scans they serve."""

    def __init__(self) -> None:
        self._indices: dict[Path, _Index] = {}
        self._sidecars: dict[Path, dict[str, Any]] = {}
        self._lineages: dict[Path, list[Path]] = {}
        self._roots: dict[Path, Path | None] = {}
        self._motion: dict[Path, dict[object, list[Path]]] = {}
        self._made_by, self._preprocessed_beside = cache(made_by), cache(preprocessed_beside)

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
        roots, space = self.roots(path.parent), entities(split_name(path.name)[0]).get("space", "")
        pipeline = self._made_by(roots[-1]) if roots else ""
        record.own_space = space if is_own_space(space) else ""
        if not space and pipeline == "fmriprep" and "desc-preproc" in parts:
            record.own_space = UNNAMED_SPACE
        record.drops_only_first = pipeline in ("xcpd", "") and record.outliers is not None
        stages = self._stages(path.parent)
        if "confounds" not in given:
            record.motion_tables = self._motion_tables(path, parts, stages)
        if record.events is not None and not _are_retimed(found["events"]):
            record.parent = self._parent(path, parts, stages)
        try:
            metadata, sources = self.metadata(path)
        except InputError as error:
            record.report("error", str(error))
            return
        record.sidecars = list(dict.fromkeys(sources.values()))
        is_derived = len(roots) > 1 or {"desc", "space", "seg"} & set(entities(path.name))
        raw = self.metadata(path, raw_only=True)[0] if is_derived else metadata
        read_timing(record, metadata, sources, raw)

    def _stages(self, folder: Path) -> list[Path]:
        """The same folder in each data set that this one may come from, the rawest first and itself last."""
        if not (roots := self.roots(folder)):
            return [folder]
        steps = folder.parts[len(roots[-1].parts) :]
        siblings = [root for root in self._preprocessed_beside(roots[-1]) if root not in roots]
        return [root.joinpath(*steps) for root in (*roots[:-1], *siblings)] + [folder]

    def _motion_tables(self, path: Path, parts: list[str], stages: list[Path]) -> list[Path]:
        """Those beside the run, as XCP-D, C-PAC, SPM and FSL write, and then earlier stages' confounds."""
        tables = []
        if beside := self._motion[path.parent]:
            stem = split_name(path.name)[0]
            # SPM adds letters before a name at each stage, and FSL words after it.
            names = [stem[cut:] for cut in range(8) if not cut or stem[:cut].isalpha()]
            names += [stem[: cut.start()] for cut in re.finditer("_", stem)][::-1]
            tables = next((beside[key] for key in map(_run_key, names) if key in beside), [])
        if path.parent.suffix in (".feat", ".ica"):
            tables = [*tables, *path.parent.glob("mc/prefiltered_func_data_mcf.par")]
        earlier = self._applying(stages[:-1], parts, _CONFOUNDS, shared=False)
        return tables + [table for table in earlier if "confounds" in table.name]

    def _parent(self, path: Path, parts: list[str], folders: list[Path]) -> tuple[Path, int] | None:
        """The rawest image of the same run, or else the table of confounds of an earlier stage."""
        for folder in folders if parts[0].startswith("sub-") else ():
            is_own, index = folder == folders[-1], self._index(folder)
            for kind in _RUNS if is_own else (*_RUNS, *_CONFOUNDS):
                for needed, name in index.get((*kind, parts[0]), ()):
                    # Beside it, only a stage that it was made from counts, and no copy in another space.
                    is_earlier = (
                        not is_own or needed < set(parts[:-1]) or "desc-preproc" in needed - set(parts)
                    )
                    if is_earlier and name != path.name and acquisition(needed) == acquisition(parts):
                        with suppress(InputError):
                            if kind in _RUNS:
                                return folder / name, open_source(folder / name, name).n_frames
                            if "confounds" in name:
                                return folder / name, len(read_matrix(folder / name).rows)
        return None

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
        above_person = [above.parent for above in (folder, *folder.parents) if above.name == participant_id]
        root = self._root(folder)
        return [*([*raw_above(root), root] if root else []), *above_person, folder][0]

    def _applying(
        self, folders: list[Path], parts: list[str], kinds: list[tuple[str, str]], shared: bool = True
    ) -> list[Path]:
        """Files of these suffixes and endings with no word that the scan lacks, the most specific last."""
        scan_words = frozenset(parts)
        found = []
        for folder in folders:
            index = self._index(folder)
            here = [
                (len(needed), name)
                for kind in kinds
                for first in ({*parts, ""} if shared else scan_words)
                for needed, name in index.get((*kind, first), ())
                if needed <= scan_words
            ]
            found += [folder / name for _, name in sorted(here)]
        return found

    def _index(self, folder: Path) -> _Index:
        """By suffix, ending and first word, so that a flat folder of many scans is not searched for each."""
        if folder not in self._indices:
            index: _Index = defaultdict(list)
            _, _, names = next(os.walk(folder), ("", [], []))
            motion = self._motion[folder] = {}
            for name in sorted(names, key=lambda name: (len(name), name)):
                stem, ending = split_name(name)
                if ending in (".tsv", ".txt", ".1d", ".par") and _MOTION.search(name):
                    run = _run_key(re.sub(r"^rp_|[_-](mcf|motion|movement|fd)$", "", stem, flags=re.I))
                    motion.setdefault(run, []).append(folder / name)
                *before, suffix = words(stem)
                needed = [word for word in before if word not in _NAMES_THE_COMPANION]
                index[suffix, ending, needed[0] if needed else ""].append((frozenset(needed), name))
            self._indices[folder] = index
        return self._indices[folder]
