"""Whether a file is there and whole, and whether it has changed."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boldkit.errors import InputError

_END = 2**16
_NOT_SCANS = {"sourcedata", "code", "figures", "freesurfer", "__MACOSX"}
_OUR_OUTPUT = {".boldkit", "model.json", "scan.json"}


def require(path: Path) -> int:
    """The size of a file that must exist."""
    if not path.exists():
        if path.is_symlink():
            raise InputError(
                f"{path} is a link to a file that is not there. In a DataLad data set, "
                "fetch it with `datalad get`."
            )
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file is needed. Check the path.")
    size = path.stat().st_size
    if not size:
        raise InputError(f"{path} is empty. Copy or download it again.")
    if size < 300:
        with reading(path):
            start = path.read_bytes()
        if start.startswith((b"/annex/objects/", b"version https://git-lfs")):
            raise InputError(f"{path} is only a pointer. Fetch it with `datalad get` or `git lfs pull`.")
    return size


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Blame the file for whatever a parser raises on it: damaged files fail in too many ways to list."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} may not be read. Check its permissions.") from error
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(
            f"{path} is damaged, cut off, or not what its name says ({cause}). Copy or download it again."
        ) from error


def stamp(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


def content(path: Path) -> str:
    """Changes whenever the file's content does. A gzip file ends with a checksum of all that it holds."""
    with reading(path), path.open("rb") as file:
        if path.suffix != ".gz" or path.stat().st_size < 2 * _END:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
        start = file.read(_END)
        size = file.seek(-_END, os.SEEK_END)
        end = file.read()
        if int.from_bytes(end[-4:], "little") <= 2**16:  # it is packed in blocks, each with its own checksum
            file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
        return hashlib.sha256(start + end + str(size).encode()).hexdigest()[:20]


def files_under(root: Path) -> list[Path]:
    """Every file, broken links included, outside hidden folders and boldkit's own output."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check its permissions.")

    found: list[Path] = []
    visited = set()
    for place, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder, status = Path(place), Path(place).stat()
        is_output = folder != root and not _OUR_OUTPUT.isdisjoint(folders + names)
        if is_output or (status.st_dev, status.st_ino) in visited:
            folders.clear()
            continue
        visited.add((status.st_dev, status.st_ino))
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_SCANS)
        found += [folder / name for name in sorted(names) if not name.startswith((".", "~$"))]
    return found
