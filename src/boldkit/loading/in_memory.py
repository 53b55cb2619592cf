"""DATA and labels that are in memory, as the tables that the readers take. The scans stay where they are."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import joblib
import nibabel as nib
import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.files import absolute
from boldkit.readers.folder import lone_record
from boldkit.readers.keys import called_person
from boldkit.readers.manifest import COMPANION_COLUMNS
from boldkit.readers.tables import PEOPLE, read_table
from boldkit.study.scan import Scan
from boldkit.study.store import Store
from boldkit.text import heading

_FOLDER = "in-memory"
_IMAGE = nib.filebasedimages.FileBasedImage


def as_files(data: Any, labels: Any, person: str | None) -> tuple[Path, list[Path], dict[str, Any]]:
    """The path of DATA, those of its tables of labels, and the scans that its manifest only stands for."""
    is_several = isinstance(labels, list | tuple) and all(map(_is_table, labels))
    tables = [] if labels is None else list(labels) if is_several else [labels]
    held: dict[str, Any] = {}
    if not _is_path(data):
        if not isinstance(data, pd.DataFrame | Mapping):
            data, tables = _listed(data, tables, person)
        data = _saved(_manifest(_frame(data, "DATA"), held), "DATA.tsv")
    paths = [
        Path(table) if _is_path(table) else _saved(_frame(table, "labels"), "labels.tsv") for table in tables
    ]
    return Path(data), paths, held


def setting_of(path: Path) -> str:
    """The same in every process."""
    return "/".join(path.parts[-3:]) if path.parent.parent.name == _FOLDER else str(path)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _is_table(item: Any) -> bool:
    return isinstance(item, pd.DataFrame | os.PathLike) or (isinstance(item, str) and bool(Path(item).suffix))


def _frame(table: Any, what: str) -> pd.DataFrame:
    """A named index, such as the IDs, is a column like any other."""
    if isinstance(table, Mapping):
        table = {name: _cells(column) for name, column in table.items()}
    try:
        frame = pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is no table ({error}). Give a DataFrame, or columns by name.") from error
    if not any(isinstance(name, str) for name in frame.columns):
        raise InputError(
            f'{what} has no named column. Give a DataFrame, or columns as in {{"group": values}}.'
        )
    is_named = any(frame.index.names) or pd.api.types.is_string_dtype(frame.index)
    return frame.reset_index(drop=not is_named or bool(set(frame.index.names) & set(frame.columns)))


def _cells(column: Any) -> Any:
    """So that pandas does not take a list of series for an array of three axes."""
    return pd.Series(list(column)) if isinstance(column, list | tuple | np.ndarray) else column


def _listed(data: Any, tables: list[Any], person: str | None) -> tuple[pd.DataFrame, list[Any]]:
    """A list of scans as a manifest, and the tables that are still to be joined to it by ID."""
    is_one = isinstance(data, _IMAGE) or (isinstance(data, np.ndarray) and data.ndim == 2)
    if not is_one and (not isinstance(data, Iterable) or not (data := list(data))):
        raise InputError("DATA must be a path, a DataFrame with a path column, or a list of scans.")
    items = [data] if is_one else data
    if any(isinstance(item, Scan) for item in items):
        raise InputError("DATA mixes prepared scans with others. Give one kind.")
    owners = [_owner(item, place) for place, item in enumerate(items)]
    frame = _first_table(tables[0]) if tables else pd.DataFrame(index=range(len(items)))
    names_people = len(frame.columns) and called_person(
        read_table(_saved(frame.assign(path=0), "labels.tsv"), ["path"]), person
    )
    if names_people and all(
        _is_path(item) and owner.startswith("sub-") for item, owner in zip(items, owners, strict=True)
    ):
        return pd.DataFrame({"participant_id": owners, "path": items}), tables
    if len(frame) != len(items):
        raise InputError(
            f"There are {len(items)} scans and {len(frame)} rows of labels. Give a row for each."
        )
    frame = frame.assign(path=_cells(items))
    return frame if names_people else frame.assign(participant_id=owners), tables[1:]


def _first_table(table: Any) -> pd.DataFrame:
    return (
        pd.DataFrame(read_table(absolute(table), PEOPLE).rows) if _is_path(table) else _frame(table, "labels")
    )


def _owner(item: Any, place: int) -> str:
    """A scan that names nobody is a person of its own, and not the one at its place in another list."""
    if _is_path(item):
        path = absolute(item)
        if (named := lone_record(path).participant_id).startswith("sub-"):
            return named
    return f"scan-{place + 1}-{joblib.hash(absolute(item) if _is_path(item) else item)[:8]}"


def _manifest(frame: pd.DataFrame, held: dict[str, Any]) -> pd.DataFrame:
    frame = frame.rename(columns=lambda name: key if (key := heading(str(name))) == "path" else name)
    if "path" not in frame:
        raise InputError(
            "DATA has no column named path. Add it, with a path, an image or an array for each scan."
        )

    def cell(item: Any, place: int, column: str) -> Any:
        if _is_path(item):
            return str(absolute(item)) if str(item).strip() and str(item) != "n/a" else None
        if pd.api.types.is_scalar(item) and pd.isna(item):
            return None
        if column == "path":
            held[name := f"scan-{place + 1}"] = np.asarray(item) if isinstance(item, list) else item
            return name
        if isinstance(item, nib.Nifti1Image):
            return _stored(item.to_bytes(), f"{column}.nii")
        return _saved(_frame(item, f"The {column} of row {place + 1}"), f"{column}.tsv")

    for name in frame:
        if (column := heading(str(name))) in ("path", *COMPANION_COLUMNS):
            frame[name] = [cell(item, place, column) for place, item in enumerate(frame[name])]
    return frame


def _saved(frame: pd.DataFrame, name: str) -> Path:
    return _stored(frame.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.15g").encode(), name)


def _stored(content: bytes, name: str) -> Path:
    path = Store.temporary().folder / _FOLDER / hashlib.sha256(content).hexdigest()[:12] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path
