"""An output folder that one run owns at a time, resumes into, and replaces only when told to."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from boldkit.errors import InputError
from boldkit.files import PathLike, digest, read_json, write_json

STATE = ".boldkit"


@dataclass
class Output:
    folder: Path
    marker: str
    overwrite: bool
    _settings: str | None = None

    @property
    def scratch(self) -> Path:
        """For work that outlives an interruption but not the finished run, such as prepared scans."""
        return self.folder / STATE / "scratch"

    @property
    def work(self) -> Path:
        """The part of the scratch space that belongs to the claimed settings, for checkpoints."""
        return self.scratch / f"work-{self._settings}"

    def claim(self, settings: Any) -> bool:
        """State all that decides the result. Returns whether there is still work to do."""
        self._settings = digest(settings)
        record = self.folder / STATE / "finished.json"
        if (self.folder / self.marker).exists() and not self.overwrite and not self.work.exists():
            if record.exists() and read_json(record)["settings"] == self._settings:
                return False
            raise InputError(
                f"{self.folder} holds finished output made from other data or settings. "
                "Choose another --out, or replace it with --overwrite."
            )
        self.work.mkdir(parents=True, exist_ok=True)
        return True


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
        if output._settings is not None:
            write_json(state / "finished.json", {"settings": output._settings})
        shutil.rmtree(output.scratch, ignore_errors=True)
        for leftover in output.folder.glob(".partial-*"):
            leftover.unlink()
    except InputError:
        if is_new:
            shutil.rmtree(state, ignore_errors=True)
            with suppress(OSError):
                output.folder.rmdir()
        raise
    finally:
        lock.release()
