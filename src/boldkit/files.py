"""Atomic writing of the files that boldkit produces."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boldkit.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

PathLike = str | os.PathLike[str]

_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$).")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only once it is whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name keeps its ending, from which nibabel and numpy choose the format.
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes | memoryview) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def write_array(path: PathLike, array: "np.ndarray") -> None:
    import numpy as np

    with atomic(path) as partial:
        np.save(partial, array, allow_pickle=False)


def write_image(path: PathLike, image: Any) -> None:
    with atomic(path) as partial:
        image.to_filename(partial)


def write_table(path: PathLike, table: "pd.DataFrame", replace: bool = True) -> None:
    """Write BIDS-style TSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    inert = table.assign(**{column: table[column].map(_inert) for column in text_columns})
    # Python's own floats are written the same, and twice as fast.
    inert = inert.astype(dict.fromkeys(table.select_dtypes("float64"), object)).rename(columns=_inert)
    text = inert.to_csv(sep="\t", na_rep="n/a", index=False, lineterminator="\n")
    if not replace and Path(path).exists() and Path(path).read_bytes() not in (b"", text.encode()):
        raise InputError(f"{path} holds another table. Choose another --out, or replace it with --overwrite.")
    write_text(path, text)


def read_output(path: PathLike, text: Iterable[str]) -> "pd.DataFrame":
    """A table that `write_table` wrote. The columns named in `text` stay text, whatever they hold."""
    import pandas as pd

    try:
        table = pd.read_csv(
            path,
            sep="\t",
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values="n/a",
        )
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it, or run its command again.") from error
    return table.assign(
        **{name: table[name].map(as_typed) for name in table.columns.intersection(list(text))}
    )


def as_typed(cell: Any) -> Any:
    """Without the apostrophe that `write_table` puts before a formula."""
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell[1:]) else cell


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


class _Fields(dict[str, Any]):
    """An object of a stored file, which names the file when it lacks a field."""

    path: PathLike

    def __missing__(self, key: str) -> Any:
        raise InputError(f"{self.path} lacks the field '{key}'. Restore it, or run its command again.")

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(key, *default) if default or key in self else self.__missing__(key)


def read_stored(path: PathLike, newest: int) -> dict[str, Any]:
    """A result that has a `format_version`."""

    def fields(values: dict[str, Any]) -> _Fields:
        found = _Fields(values)
        found.path = path
        return found

    stored = read_json(path, fields)
    check_format(path, stored.get("format_version") if isinstance(stored, dict) else None, newest)
    return stored


def read_json(path: PathLike, objects: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(Path(path).read_bytes(), object_hook=objects)
    except ValueError as error:
        raise InputError(
            f"{path} is not valid JSON ({error}), so it may be cut short. Mend or restore the file."
        ) from error


def check_format(path: PathLike, found: object, newest: int) -> None:
    """Refuse a stored study, bundle or result that this release cannot know how to read."""
    if not isinstance(found, int):
        raise InputError(f"{path} has no format version, so boldkit did not write it. Check the path.")
    if found > newest:
        raise InputError(
            f"{path} has format {found}, of a newer boldkit, and this one reads up to {newest}. Upgrade it."
        )


def digest(value: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def absolute(path: Path | str) -> Path:
    """Resolved up to the file itself, whose name matters and may be a DataLad link."""
    path = Path(path).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """Its rows, as JSON can hold them."""
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))
