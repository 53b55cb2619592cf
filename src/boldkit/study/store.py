"""A folder of prepared scans, each named after all that decides its values, and whole or absent."""

import atexit
import filecmp
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from boldkit.errors import InputError
from boldkit.files import digest, read_json
from boldkit.readers.disk import content, stamp
from boldkit.readers.series import Series
from boldkit.readers.sources import open_source
from boldkit.readers.surfaces import Surfaces
from boldkit.study.averaging import Regions
from boldkit.study.inspection import Inspected
from boldkit.study.preparation import Preparation
from boldkit.study.scan import close_maps
from boldkit.study.writing import write_scan

FORMAT = 1
SCAN_FOLDER = re.compile(r"[0-9a-f]{20}")
_OF_THE_MASK = ("voxels.npy", "std.npy", "frames.npy")


@dataclass(frozen=True)
class Store:
    """A cache of prepared scans, addressed by a hash of their sources and preparation."""

    folder: Path
    durable: bool = True
    """Whether it outlives the process, and so needs checksums."""
    flushed: bool = False
    """Whether a scan must survive a power cut. Otherwise its checksums fail, and it is prepared again."""
    regions: Regions | None = None
    """To average volumes within, for one command whose models read nothing else."""
    _last: list[Path] = field(default_factory=list, compare=False)

    @classmethod
    def temporary(cls) -> "Store":
        """One for the process, so that scans given again are not prepared again. It is removed at exit."""
        return cls(_temporary_folder(), durable=False)

    def add(self, scan: Inspected, preparation: Preparation) -> tuple[Path, dict[str, Any]]:
        """Prepare the scan unless it is there already. Returns its folder and its scan.json."""
        read = content if scan.record.volume is None else _content_of_stack
        sources = {path: read(Path(path)) for path, *_ in scan.stamps}
        # Under the same name, so that jobs that are done stay done when a model of voxels is added.
        parent = self.folder / f"in-{self.regions.key}" if self.regions else self.folder
        folder = parent / _address(scan, sources, preparation)
        with suppress(InputError):
            return folder, read_scan(folder)
        partial = self.folder / f".partial-{uuid.uuid4().hex}"
        try:
            parent.mkdir(parents=True, exist_ok=True)
            partial.mkdir()
            facts = {"format": FORMAT, **write_scan(scan.record, preparation, partial, self.regions)}
            facts["preparation"] = preparation.as_dict()
            facts["files"] = {file.name: file.stat().st_size for file in sorted(partial.iterdir())}
            facts["checksums"] = {name: _checksum(partial / name) for name in facts["files"] if self.durable}
            facts["sources"] = sources
            if facts["n_frames"] == 1:
                self._share(partial, folder)
            (partial / "scan.json").write_text(json.dumps(facts))
            for name in [*facts["files"], "scan.json"] if self.flushed else ():
                with (partial / name).open("rb+") as file:
                    os.fsync(file.fileno())
            _put_in_place(partial, folder)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder)) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return folder, read_json(folder / "scan.json")

    def _share(self, partial: Path, folder: Path) -> None:
        """Three quarters of a stored map are the same for all maps of one mask, and so are linked."""
        for name in _OF_THE_MASK if self._last else ():
            ours, theirs = partial / name, self._last[0] / name
            with suppress(OSError):  # not every file system has links
                if filecmp.cmp(ours, theirs, shallow=False):
                    (partial / "link").hardlink_to(theirs)
                    (partial / "link").replace(ours)
        self._last[:] = [folder]

    def remove_partial_scans(self) -> None:
        for leftover in list(self.folder.glob(".partial-" + "[0-9a-f]" * 32)):
            _discard(leftover)

    def keep_only(self, folders: Collection[Path]) -> None:
        for folder in list(self.folder.iterdir()):
            if SCAN_FOLDER.fullmatch(folder.name) and folder not in folders:
                _discard(folder)


def read_scan(folder: Path) -> dict[str, Any]:
    """A stored scan's scan.json, if all of its files are whole."""
    with suppress(OSError, InputError, KeyError, TypeError, AttributeError):
        facts: dict[str, Any] = read_json(folder / "scan.json")
        is_whole = all((folder / name).stat().st_size == size for name, size in facts["files"].items())
        if is_whole and all(
            _checksum(folder / name) == checksum for name, checksum in facts.get("checksums", {}).items()
        ):
            return facts
    raise InputError(f"{folder} is missing or damaged. Copy the study again, or prepare it again.")


def _content_of_stack(path: Path) -> str:
    """Read once for all the maps that it holds."""
    return _content_as_of(path, stamp(path), path.stat().st_ctime_ns)


@lru_cache(maxsize=2)
def _content_as_of(path: Path, *_state: object) -> str:
    return content(path)


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            value = zlib.crc32(block, value)
    return value


def _address(scan: Inspected, files: dict[str, str], preparation: Preparation) -> str:
    record = scan.record
    in_memory = [item for item in (record.source, record.mask) if not isinstance(item, Path | list | None)]
    timing = record.tr if preparation.needs_tr else None
    frames = [
        scan.frame_numbers.tolist(),
        record.volume_times,
        record.is_turned,
        record.mesh and record.mesh.key,
    ]
    if record.volume is not None:
        frames.append(record.volume)
    if getattr(scan.grid, "brain_models", None):  # so that a scan stored without them is prepared again
        frames.append(scan.grid.brain_models.key)
    return digest(
        [FORMAT, files, [_content(item) for item in in_memory], preparation.as_dict(), timing, frames]
    )


def _content(item: Any) -> str:
    """Stands in for the content of an image or array that is no file."""
    source = open_source(item, "An item")
    if isinstance(source, Surfaces):
        return hashlib.sha256(source.layout.places.tobytes() + source.columns().tobytes()).hexdigest()
    place = (
        source.regions
        if isinstance(source, Series)
        else (source.shape, source.affine.tolist(), source.is_mni)
    )
    hashed = hashlib.sha256(str(place).encode())
    for chunk in source.chunks():
        hashed.update(chunk.data)
    return hashed.hexdigest()


def _put_in_place(partial: Path, folder: Path) -> None:
    with suppress(InputError):
        read_scan(folder)
        return  # another worker had the same file
    if folder.exists():
        _discard(folder)
    try:
        partial.rename(folder)
    except OSError:
        if not folder.exists():
            raise


def _discard(folder: Path) -> None:
    # Renamed first, so that nobody finds half of it, and a worker of a killed run cannot put it in place.
    trash = folder.with_name(f".partial-{uuid.uuid4().hex}")
    close_maps()
    with suppress(FileNotFoundError):
        folder.rename(trash)
    shutil.rmtree(trash, ignore_errors=True)


@cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="boldkit-")
    atexit.register(remove_scans, Path(folder))
    return Path(folder)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="boldkit-", dir=parent))
    try:
        yield folder
    finally:
        remove_scans(folder)


def remove_scans(folder: Path) -> None:
    close_maps()  # Windows removes no file that is mapped
    shutil.rmtree(folder, ignore_errors=True)
