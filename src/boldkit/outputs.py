"""An output folder that one run owns at a time, resumes into, and replaces only when told to."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from boldkit import __version__
from boldkit.errors import InputError
from boldkit.files import PathLike, digest, read_json, write_json

STATE = ".boldkit"
BEFORE_REMOVING: list[Callable[[], None]] = []
"""Each lets go of mapped files, which Windows does not remove."""
_FIGURES = "figures/figure-[0-9][0-9]-*.*"


@dataclass
class Output:
    """Each kind of output has its own marker and state, so embeddings can lie in their bundle's folder."""

    folder: Path
    marker: str
    overwrite: bool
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
        """Those that the last run wrote."""
        return list(self._read_record().get("files", []))

    def claim(self, settings: Any, also: Sequence[str] = ()) -> bool:
        """State all that decides the result. Returns whether there is still work to do.

        `also` names files besides the marker that the run writes, and that other commands write too.
        """
        self._settings = digest(settings)
        is_same = self._read_record().get("settings") == self._settings
        is_taken = any((self.folder / name).exists() for name in (self.marker, *also))
        if is_taken and not self.overwrite and not self.work.exists():
            # An interrupted replacement may have left some of its files among the finished ones.
            is_disturbed = any(self.scratch.glob("work-*"))
            if not is_same:
                if not is_disturbed:
                    shutil.rmtree(self.scratch, ignore_errors=True)
                raise InputError(
                    f"{self.folder} holds finished output made from other data or settings. "
                    "Choose another --out, or replace it with --overwrite."
                )
            if not is_disturbed and (self.folder / self.marker).exists():
                return False
        self.work.mkdir(parents=True, exist_ok=True)
        return True

    def spare(self, inputs: Collection[Path], names: Iterable[str] = ()) -> None:
        """Refuse to write over these files: now as `names`, and later as whatever is staged."""
        self._inputs = inputs
        check_spares(inputs, (self.folder / name for name in names))

    @contextmanager
    def staged(self, outdated: Sequence[str] = ()) -> Iterator[Path]:
        """Yield an empty folder. Once all its files are written, they replace those of the earlier run.

        `outdated` holds patterns for files that the earlier run may have left without a record.
        """
        stage = self.work / "staged"
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        yield stage
        files = (file.relative_to(stage).as_posix() for file in stage.rglob("*") if file.is_file())
        names = sorted(files, key=lambda name: name == self.marker)
        self.spare(self._inputs, names)
        recorded = (self.folder / name for name in self.files)
        earlier = [file for file in recorded if file.resolve().is_relative_to(self.folder.resolve())]
        patterns = [*outdated, *[_FIGURES] * (stage / "figures").exists()]
        earlier += [file for pattern in patterns for file in self.folder.glob(pattern)]
        for file in [*(self.folder / name for name in reversed(names)), *earlier]:
            if not file.is_dir() and file not in self._inputs:
                file.unlink(missing_ok=True)
        for folder in {file.parent for file in earlier} - {self.folder}:
            with suppress(OSError):
                folder.rmdir()
        write_json(self._record, {"files": names})
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).replace(self.folder / name)

    @property
    def _record(self) -> Path:
        return self.folder / STATE / f"finished-{Path(self.marker).stem}.json"

    def _read_record(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError, TypeError):
            return dict(read_json(self._record))
        return {}

    def _finish(self) -> None:
        if self._settings is not None:
            write_json(self._record, self._read_record() | {"settings": self._settings})
        for release in BEFORE_REMOVING:
            release()
        shutil.rmtree(self.scratch, ignore_errors=True)
        for leftover in [*self.folder.glob(".partial-*"), *self.folder.glob(f"{STATE}/.partial-*")]:
            leftover.unlink()


def check_spares(inputs: Collection[Path], written: Iterable[PathLike]) -> None:
    existing = [Path(path) for path in written if Path(path).is_file()]
    for path in existing:
        if any(
            one.name.lower() == path.resolve().name.lower() and one.exists() and one.samefile(path)
            for one in inputs
        ):
            raise InputError(f"{path} is an input, which is never written over. Choose another --out.")


@contextmanager
def output_folder(folder: PathLike, marker: str, overwrite: bool = False) -> Iterator[Output]:
    """Own `folder` for a run, whose finished output always includes the file `marker`."""
    output = Output(Path(folder), marker, overwrite)
    if output.folder.exists() and not output.folder.is_dir():
        raise InputError(f"{folder} is a file, and the output is a folder. Choose another --out.")
    is_new = not output.folder.exists()
    state = output.folder / STATE
    state.mkdir(parents=True, exist_ok=True)
    lock = FileLock(state / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield output
        output._finish()
    except InputError:
        # A mistake leaves no folder behind, unless there is training in it to resume.
        if is_new and not any(state.rglob("*.pt")):
            shutil.rmtree(state, ignore_errors=True)
            with suppress(OSError):
                output.folder.rmdir()
        raise
    finally:
        lock.release()
