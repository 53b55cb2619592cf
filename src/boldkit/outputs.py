"""An output folder that one run owns at a time, resumes into, and replaces only when told to.

Each kind of output records the files that it wrote, and never removes or replaces any other.
"""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from boldkit import __version__
from boldkit.errors import InputError
from boldkit.files import PathLike, digest, read_json, write_json

STATE = ".boldkit"
BEFORE_REMOVING: list[Callable[[], None]] = []
"""Each lets go of mapped files, which Windows does not remove."""


@dataclass
class Output:
    """Each kind of output has its own marker and state, so embeddings can lie in their bundle's folder."""

    folder: Path
    marker: str
    overwrite: bool = False
    writes: bool = True
    """False for a process that shares the work of the one that writes."""
    _settings: str | None = None
    _inputs: Collection[Path] = ()

    @property
    def scratch(self) -> Path:
        """For work that outlives an interruption but not the finished run, such as prepared scans."""
        return self.folder / STATE / f"scratch-{Path(self.marker).stem}"

    @property
    def work(self) -> Path:
        """The part of the scratch space that belongs to the claimed settings, for checkpoints."""
        return self.scratch / f"work-{__version__}-{self._settings}"

    @property
    def files(self) -> list[str]:
        """Those that this kind of output recorded as its own."""
        listed: list[str] = []
        # A bundle lists its files itself, so that it stays known when it is saved alone, or copied.
        with suppress(OSError, ValueError, TypeError, KeyError):
            if self.marker.endswith(".json") and "weights_sha256" in (
                own := read_json(self.folder / self.marker)
            ):
                listed = [self.marker, "weights.safetensors", *own.get("tables", [])]
        return sorted({*self._read_record().get("files", []), *listed})

    def reserve(self, names: Iterable[str]) -> None:
        """Stop before the work if a file that the run may write is someone else's."""
        own = {self.folder / name for name in self.files}
        for name in names:
            path = self.folder / name
            if os.path.lexists(path) and (path not in own or path.is_dir()):
                raise _in_the_way(path)
            for parent in Path(name).parents[:-1]:
                if os.path.lexists(self.folder / parent) and not (self.folder / parent).is_dir():
                    raise _in_the_way(self.folder / parent)

    def spare(self, inputs: Collection[Path], names: Iterable[str] = ()) -> None:
        """Refuse to write over these files: now as `names`, and later as whatever is staged."""
        self._inputs = inputs
        check_spares(inputs, (self.folder / name for name in names))

    def claim(self, settings: Any, is_tracked: bool = True) -> bool:
        """State all that decides the result. Returns whether there is still work to do.

        `is_tracked` is false where a user's code takes part, which may read anything.
        """
        if self._resumes(settings, is_tracked) or self.overwrite:
            return self._begin()
        if (self.folder / self.marker).exists():
            # An interrupted replacement may have left some of its files among the finished ones.
            is_disturbed = any(self.scratch.glob("work-*"))
            if self._read_record().get("settings") != self._settings:
                if not is_disturbed:
                    shutil.rmtree(self.scratch, ignore_errors=True)
                raise InputError(
                    f"{self.folder} holds finished output made from other data or settings. "
                    "Choose another --out, or replace it with --overwrite."
                )
            if not is_disturbed:
                return False
        return self._begin()

    def claim_cache(self, name: str, settings: Any, is_tracked: bool, check: Callable[[], None]) -> None:
        """`claim`, for a run that keeps results in the state's folder `name` for later runs to use.

        `check` refuses a run that would lose finished output. A replacement starts with an empty cache, and
        the earlier one is set aside until the replacement is complete.
        """
        cache, aside = self.folder / STATE / name, self.scratch / f"replaced-{name}"
        if not self._resumes(settings, is_tracked):
            if self.overwrite:
                self.scratch.mkdir(parents=True, exist_ok=True)
                cache.mkdir(exist_ok=True)
                if aside.exists():
                    shutil.rmtree(cache)
                else:
                    cache.rename(aside)
            else:
                check()
                if aside.exists():  # a replacement was given up
                    shutil.rmtree(cache, ignore_errors=True)
                    aside.rename(cache)
            for other in list(self.scratch.glob("work-*")):
                shutil.rmtree(other)
        self._begin()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield an empty folder. Once all its files are written, they replace those of the earlier run."""
        stage = self.work / "staged"
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        yield stage
        self.move_in(stage, outdated=self.files)

    def move_in(self, stage: Path, outdated: Collection[str], settings_hold: bool = False) -> None:
        """Put the stage's files in place and record them, and remove the `outdated` ones of the record."""
        record, own = self._read_record(), set(self.files)
        found = (file.relative_to(stage).as_posix() for file in stage.rglob("*") if file.is_file())
        names = sorted(found, key=lambda name: (name == self.marker, name))
        self.spare(self._inputs, names)
        # A file that is there already, byte for byte, stays its owner's.
        names = [name for name in names if name in own or not _are_equal(stage / name, self.folder / name)]
        self.reserve(names)
        gone = [self.folder / name for name in own.intersection(outdated).difference(names)]
        gone = [file for file in gone if file.resolve().is_relative_to(self.folder.resolve())]
        kept = record if settings_hold else {}
        # Recorded first, so that whatever an interruption leaves is still known to be ours.
        write_json(self._record, kept | {"files": sorted(own.union(names))})
        for file in [*(self.folder / name for name in reversed(names)), *gone]:
            if not file.is_dir() and not _is_among(file, self._inputs):
                file.unlink(missing_ok=True)
        for folder in {file.parent for file in gone} - {self.folder}:
            with suppress(OSError):  # it holds other files
                folder.rmdir()
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).replace(self.folder / name)
        write_json(self._record, kept | {"files": sorted(own.difference(outdated).union(names))})

    @property
    def _record(self) -> Path:
        return self.folder / STATE / f"finished-{Path(self.marker).stem}.json"

    def _read_record(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return dict(read_json(self._record))
        return {}

    def _resumes(self, settings: Any, is_tracked: bool) -> bool:
        """Whether an interrupted run with these settings goes on. --overwrite goes on only with its own."""
        self._settings = digest(settings)
        if self.overwrite and self.writes and not (is_tracked and (self.work / "replacing").exists()):
            shutil.rmtree(self.work, ignore_errors=True)
        return self.work.exists()

    def _begin(self) -> bool:
        self.work.mkdir(parents=True, exist_ok=True)
        if self.overwrite and self.writes:
            (self.work / "replacing").touch()
        return True

    def _finish(self) -> None:
        if self._settings is not None:
            write_json(self._record, self._read_record() | {"settings": self._settings})
        for release in BEFORE_REMOVING:
            release()
        shutil.rmtree(self.scratch, ignore_errors=True)
        # What `atomic` leaves of the marker or of a record, if its process is killed.
        unfinished = f".partial-{'[0-9a-f]' * 8}-{escape(self.marker)}"
        for leftover in [*self.folder.glob(unfinished), *self.folder.glob(f"{STATE}/.partial-*")]:
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()


def check_spares(inputs: Collection[Path], written: Iterable[PathLike]) -> None:
    for path in written:
        if _is_among(Path(path), inputs):
            raise InputError(f"{path} is an input, which is never written over. Choose another --out.")


@contextmanager
def output_folder(
    folder: PathLike, marker: str, overwrite: bool = False, names: Iterable[str] | None = None
) -> Iterator[Output]:
    """Own `folder` for a run, whose finished output always includes the file `marker`, and may `names`."""
    output, is_new = Output(Path(folder), marker, overwrite), not Path(folder).exists()
    if names is not None:
        output.reserve([marker, *names])
    with _locked(output.folder):
        try:
            yield output
            output._finish()
        except InputError:
            # A mistake leaves no folder behind, unless there is training in it to resume.
            if is_new and not any((output.folder / STATE).rglob("*.pt")):
                shutil.rmtree(output.folder / STATE, ignore_errors=True)
                with suppress(OSError):
                    output.folder.rmdir()
            raise


@contextmanager
def amended(folder: PathLike, marker: str, recorded: bool = True) -> Iterator[tuple[Output, Path]]:
    """For files that are made in a moment: the output, and an empty folder to `move_in` from.

    The work of an interrupted run stays as it is. Files that list themselves need not be `recorded`.
    """
    output, state = Output(Path(folder), marker), Path(folder, STATE)
    stays = recorded or state.exists()
    with _locked(output.folder), tempfile.TemporaryDirectory(prefix=".partial-", dir=state) as stage:
        yield output, Path(stage)
    if not stays:
        shutil.rmtree(state, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the output is a folder. Choose another --out.")
    (folder / STATE).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / STATE / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _is_among(path: Path, files: Collection[Path]) -> bool:
    name = path.resolve().name.lower()
    return path.is_file() and any(
        one.name.lower() == name and one.exists() and one.samefile(path) for one in files
    )


def _are_equal(new: Path, old: Path) -> bool:
    return old.is_file() and filecmp.cmp(new, old, shallow=False)


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} lies where an output would go, and there is no record that this command wrote it, so not "
        "even --overwrite replaces it. Move it away, or choose another --out."
    )
