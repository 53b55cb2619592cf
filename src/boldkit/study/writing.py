"""Preparing one scan: one pass over its file, then one over blocks of its voxels, in bounded memory."""

import hashlib
import io
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from boldkit.errors import InputError
from boldkit.readers.images import Volumes
from boldkit.readers.records import Record
from boldkit.readers.series import Series
from boldkit.readers.sources import open_record
from boldkit.readers.surfaces import Surfaces
from boldkit.study.cleaning import Cleaning
from boldkit.study.geometry import standardised
from boldkit.study.grid import Cortex
from boldkit.study.inspection import cleaning_of
from boldkit.study.masking import LEAD_FRAMES, brain_of
from boldkit.study.mesh import Mesh
from boldkit.study.preparation import Preparation
from boldkit.study.sampling import Sampler
from boldkit.study.surface import Surface

_BLOCK_VALUES = 1 << 22


class _Matrix:
    """A (frames, voxels) array in a file. It is not mapped: on a full disk, a map kills the process."""

    def __init__(self, file: IO[bytes], n_frames: int, n_voxels: int, dtype: type) -> None:
        self._file, self._start = file, file.tell()
        self._shape, self._dtype = (n_frames, n_voxels), np.dtype(dtype)

    def read(self, first: int, width: int) -> np.ndarray:
        block = np.empty((self._shape[0], min(width, self._shape[1] - first)), self._dtype)
        for piece in self._pieces(first, block):
            self._file.readinto(piece)  # type: ignore[attr-defined]
        return block

    def write(self, first: int, block: np.ndarray) -> None:
        for piece in self._pieces(first, np.ascontiguousarray(block)):
            self._file.write(piece)

    def _pieces(self, first: int, block: np.ndarray) -> Any:
        """The block's stretches that are unbroken in the file, with the file set to each in turn."""
        for frame, piece in enumerate([block] if block.shape == self._shape else block):
            self._file.seek(self._start + (frame * self._shape[1] + first) * self._dtype.itemsize)
            yield piece.data


def write_scan(record: Record, preparation: Preparation, folder: Path) -> dict[str, Any]:
    """Write the arrays that `Scan` describes into `folder`, and return what else belongs in scan.json."""
    source = open_record(record)
    cleaning = cleaning_of(replace(record, problems=[]), source, preparation)  # they have been told
    if isinstance(source, Surfaces):
        return _write_surfaces(source, record.mesh, preparation, cleaning, folder)
    if isinstance(source, Series):
        return _write_series(source, cleaning, folder)
    with tempfile.TemporaryFile(dir=folder) as spool:
        sampler, facts = _spool_volumes(source, brain_of(source, record.mask), preparation, spool)
        _save(folder, "voxels", sampler.voxels)
        facts["grid"] = {"shape": sampler.grid.shape, "affine": sampler.grid.rows}
        spool.seek(0)
        read = _Matrix(spool, source.n_frames, len(sampler.voxels), np.float32).read
        return facts | _write_cleaned(source.name, read, len(sampler.voxels), cleaning, folder)


def _write_series(source: Series, cleaning: Cleaning, folder: Path) -> dict[str, Any]:
    (values,) = source.chunks()
    hashed = _hash_of(values.shape)
    hashed.update(values.data)
    facts = {"fingerprint": hashed.hexdigest()[:20], "regions": source.regions, "n_not_finite": 0}
    facts |= {"seems_turned": True} if source.labels is None and _runs_along_rows(values) else {}

    def read(first: int, width: int) -> np.ndarray:
        return np.ascontiguousarray(values[:, first : first + width])

    return facts | _write_cleaned(source.name, read, values.shape[1], cleaning, folder)


def _write_surfaces(
    source: Surfaces, mesh: Mesh | None, preparation: Preparation, cleaning: Cleaning, folder: Path
) -> dict[str, Any]:
    """CIFTI holds each location's frames together, so blocks of locations are read straight from the file."""
    layout, values = source.layout, source.columns()
    with np.errstate(over="ignore", invalid="ignore"):
        finite = np.isfinite(values.sum(axis=1))
    present = (
        (values[:, :LEAD_FRAMES] != 0).any(axis=1)
        & np.isfinite(values[:, :LEAD_FRAMES]).any(axis=1)
        & (layout.places >= 0)
    )
    rows = np.flatnonzero(present & finite)
    if not len(rows):
        raise InputError(f"{source.name} holds only zeros or NaN. Export it again.")
    rows = rows[np.argsort(layout.places[rows])]
    grid = Cortex.of(layout, source.format, source.name)
    space, hashed = (
        Surface(replace(grid, given_mesh=mesh), layout.places[rows], layout.structures[rows]),
        _hash_of((len(rows), source.n_frames)),
    )
    smoothed = None
    if preparation.smoothing:
        smoothed = space.blurred(
            values[rows].astype(np.float32), preparation.smoothing / np.sqrt(8 * np.log(2))
        )

    def read(first: int, width: int) -> np.ndarray:
        block = values[rows[first : first + width]].astype(np.float32, copy=False)
        hashed.update(block.data)
        return (block if smoothed is None else smoothed[first : first + width]).T

    facts = _write_cleaned(source.name, read, len(rows), cleaning, folder)
    _save(folder, "voxels", space.voxels)
    _save(folder, "structures", space.structures)
    return facts | {
        "fingerprint": hashed.hexdigest()[:20],
        "grid": asdict(grid),
        "n_not_finite": int((present & ~finite).sum()),
    }


def _runs_along_rows(values: np.ndarray) -> bool:
    """Whether neighbouring columns are as alike as successive frames should be, and rows are not."""
    if min(values.shape) < 20:
        return False
    scores = standardised(standardised(values[:500, :500].T).T)
    across, down = ((one[1:] * one[:-1]).mean() - (one[10:] * one[:-10]).mean() for one in (scores.T, scores))
    return bool(across > 0.4 and across > 2 * down)


def _spool_volumes(
    scan: Volumes, brain: np.ndarray, preparation: Preparation, spool: IO[bytes]
) -> tuple[Sampler, dict[str, Any]]:
    """Write the masked frames. Voxels that are not finite in some frame leave the mask, at a second pass."""
    inside = brain.copy()
    while True:
        sampler, hashed = Sampler(scan, inside, preparation), _hash_of((*scan.shape, scan.n_frames))
        if not len(sampler.voxels):
            raise InputError(f"Resampling leaves no voxel of {scan.name}. Give a smaller --voxel-size.")
        finite = np.ones(scan.shape[::-1], dtype=bool)
        for chunk in scan.chunks():
            if not (known := np.isfinite(chunk)).all():
                finite &= known.all(axis=0)
                chunk[~known] = 0
            hashed.update(chunk.data)
            spool.write(sampler.resampled(sampler.masked(chunk)).data)
        if finite.T[inside].all():
            return sampler, {
                "fingerprint": hashed.hexdigest()[:20],
                "n_not_finite": int((brain & ~inside).sum()),
            }
        inside &= finite.T
        if not inside.any():
            raise InputError(
                f"Every brain voxel of {scan.name} is NaN or infinite in some frame. Export it without them."
            )
        spool.seek(0)
        spool.truncate()


def _write_cleaned(
    name: str, read: Callable[[int, int], np.ndarray], n_voxels: int, cleaning: Cleaning, folder: Path
) -> dict[str, Any]:
    n_frames = len(cleaning.frame_numbers)
    width = max(16, _BLOCK_VALUES // max(n_frames, int(cleaning.kept[-1]) + 1))
    means, stds, weights = [], [], []
    with (folder / "frames.npy").open("wb") as file, np.errstate(over="ignore", invalid="ignore"):
        header = {"descr": np.dtype(np.float16).str, "fortran_order": False, "shape": (n_frames, n_voxels)}
        np.lib.format.write_array_header_1_0(file, header)
        stored = _Matrix(file, n_frames, n_voxels, np.float16)
        for first in range(0, n_voxels, width):
            cleaned = cleaning.apply(read(first, width))
            stored.write(first, np.ascontiguousarray(cleaned.z_scores))
            means.append(cleaned.mean)
            stds.append(cleaned.std)
            weights.append(cleaned.removed_weights)
    _save(folder, "mean", np.concatenate(means))
    _save(folder, "std", np.concatenate(stds))
    _save(folder, "frame_numbers", cleaning.frame_numbers)
    if cleaning.seconds is not None:
        _save(folder, "seconds", cleaning.seconds)
    if cleaning.can_be_undone:
        _save(folder, "removed_series", cleaning.removed_series)
        _save(folder, "removed_weights", np.hstack(weights))
    if not np.isfinite(std := np.concatenate(stds)).all():
        raise InputError(f"{name} holds values too large to be a signal. Check how it was exported.")
    return {"n_frames": n_frames, "n_voxels": n_voxels, "n_constant": int((std == 0).sum())}


def _hash_of(shape: tuple[int, ...]) -> Any:
    return hashlib.sha256(str([int(side) for side in shape]).encode())


def _save(folder: Path, name: str, array: np.ndarray) -> None:
    # Writing to a file itself, numpy does not say that the disk is full when it is.
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    (folder / f"{name}.npy").write_bytes(content.getbuffer())
