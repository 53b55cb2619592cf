"""From DATA to a study."""

import atexit
import hashlib
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.files import digest
from boldkit.study.grid import Grid
from boldkit.study.scan import Event, Scan
from boldkit.study.study import Study


@cache
def _temporary() -> Path:
    folder = tempfile.mkdtemp(prefix="boldkit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _rows(path: Path) -> list[dict[str, Any]]:
    table = pd.read_csv(path, sep="," if path.suffix == ".csv" else "\t", dtype=str)
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _scan(item: Any, name: str, options: dict[str, Any], mask: Any = None, **known: Any) -> Scan:
    if isinstance(item, str | Path):
        if not Path(item).exists():
            raise InputError(f"{item} does not exist.")
        item = np.load(item) if str(item).endswith(".npy") else nib.load(item)
    arrays = {}
    if isinstance(item, np.ndarray):
        frames = item.astype(np.float32)
        known["regions"] = tuple(str(column + 1) for column in range(frames.shape[1]))
    else:
        if known.get("tr") is None and item.ndim == 4:
            known["tr"] = float(item.header.get_zooms()[3])
        image = nib.as_closest_canonical(item)
        values = np.asarray(image.dataobj, dtype=np.float32).reshape(np.prod(image.shape[:3]), -1)
        inside = np.nan_to_num(values[:, 0]) != 0
        if mask:
            inside = nib.as_closest_canonical(nib.load(mask)).get_fdata().ravel() > 0
        arrays["voxels"], frames = np.flatnonzero(inside), np.ascontiguousarray(values[inside].T)
        known["grid"] = Grid.of(image.shape, image.affine)
    fingerprint = hashlib.sha256(frames.tobytes()).hexdigest()[:20]
    trend = np.linspace(-1, 1, len(frames), dtype=np.float32)[:, None]
    trend = (trend / np.linalg.norm(trend))[:, : int(len(frames) > 2 and options.get("detrend", True))]
    mean = frames.mean(axis=0)
    weights = trend.T @ (frames - mean)
    frames = frames - mean - trend @ weights
    std = frames.std(axis=0)
    arrays |= {
        "frames": (frames / np.where(std > 0, std, 1)).astype(np.float16),
        "mean": mean,
        "std": std,
        "frame_numbers": np.arange(len(frames)),
        "removed_series": trend,
        "removed_weights": weights,
    }
    folder = Path(tempfile.mkdtemp(dir=_temporary()))
    for key, array in arrays.items():
        np.save(folder / f"{key}.npy", array)
    preparation = {"detrend": options.get("detrend", True)}
    return Scan(
        folder=folder, name=name, fingerprint=fingerprint, stop=len(frames), preparation=preparation, **known
    )


def load_study(data: Any, *, labels: Any = None, **options: Any) -> Study:
    if isinstance(data, Study):
        return data
    data = Path(data).resolve()
    if not data.exists():
        raise InputError(f"{data} does not exist.")
    if (data / "manifest.tsv").exists():
        data = data / "manifest.tsv"
    if data.suffix in (".tsv", ".csv"):
        rows = _rows(data)
    else:
        paths = sorted([*data.glob("*.nii*"), *data.glob("*.npy")]) if data.is_dir() else [data]
        rows = [{"path": path, "participant_id": path.name.split(".")[0].split("_")[0]} for path in paths]
    people = {row["participant_id"]: row for row in _rows(Path(labels))} if labels else {}
    scans = []
    for row in rows:
        path, events, mask, tr = (row.pop(key, None) for key in ("path", "events", "mask", "tr"))
        person = row.pop("participant_id")
        listed = _rows(data.parent / events) if events else []
        scan = _scan(
            data.parent / path,
            Path(path).name.split(".")[0],
            options,
            options.get("mask") or (mask and data.parent / mask),
            participant_id=person,
            origin=digest(data.parent),
            tr=float(tr) if tr else None,
            labels={**row, **people.get(person, {})},
            events=tuple(Event(float(e["onset"]), float(e["duration"]), e) for e in listed),
        )
        scans.append(scan)
    return Study(scans)


def as_study(X: Any, preparation: Any = None, repetition_times: Any = None) -> Study:
    if isinstance(X, str | Path):
        return load_study(X, **(preparation or {}))
    if not len(X):
        raise InputError("There are no scans. Give at least one.")
    if isinstance(X, Study):
        return X
    scans = []
    for number, item in enumerate(X):
        if not isinstance(item, Scan):
            name = Path(item).name.split(".")[0] if isinstance(item, str | Path) else f"scan-{number}"
            person = match[0] if (match := re.match(r"sub-[^_]+", name)) else name
            item = _scan(item, name, preparation or {}, participant_id=person, origin=digest(id(X)))
        scans.append(item)
    return Study(scans)


def check(data: Any, **options: Any) -> Study:
    return load_study(data, **options)
