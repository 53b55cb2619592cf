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
from boldkit.study.averaging import Averager, Regions
from boldkit.study.censoring import has_no_signal, is_blank, probed
from boldkit.study.cleaning import Cleaning
from boldkit.study.grid import Cortex
from boldkit.study.inspection import cleaning_of
from boldkit.study.masking import LEAD_FRAMES, brain_of
from boldkit.study.mesh import Mesh
from boldkit.study.neighbours import Neighbours
from boldkit.study.preparation import Preparation
from boldkit.study.resampling import Sampler
from boldkit.study.scaling import standardised

_BLOCK_VALUES = 1 << 22

Plan = Callable[[np.ndarray], Cleaning]
"""From whether each frame is without signal, which only the values show."""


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


def write_scan(
    record: Record, preparation: Preparation, folder: Path, regions: Regions | None = None
) -> dict[str, Any]:
    """Write the arrays that `Scan` describes into `folder`, and return what else belongs in scan.json.

    With `regions`, a series of volumes is averaged within them first. All cleaning is linear, so their
    series are what they would be afterwards.
    """
    source = open_record(record)

    def plan(blank: np.ndarray) -> Cleaning:
        # A scan that is blank throughout is told of as such.
        gaps = np.flatnonzero(blank).tolist() if np.sum(~blank) > 1 else []
        return cleaning_of(replace(record, problems=[]), source, preparation, gaps)  # they have been told

    def averager_for(sampler: Sampler) -> Averager | None:
        if regions is None or source.n_frames == 1:
            return None
        return Averager(regions.on(sampler.grid, sampler.voxels), plan(np.zeros(0, bool)).kept)

    if isinstance(source, Surfaces):
        return _write_surfaces(source, record.mesh, preparation, plan, folder)
    if isinstance(source, Series):
        return (
            _write_connectome(source, folder) if source.is_connectome else _write_series(source, plan, folder)
        )
    with tempfile.TemporaryFile(dir=folder) as spool:
        brain = brain_of(source, record.mask)
        sampler, averager, blank, facts = _spool_volumes(source, brain, preparation, spool, averager_for)
        _save(folder, "voxels", sampler.voxels)
        facts["grid"] = {
            "shape": sampler.grid.shape,
            "affine": sampler.grid.rows,
            "is_mni": sampler.grid.is_mni,
        }
        spool.seek(0)
        width = averager.n_columns if averager else len(sampler.voxels)
        read = _Matrix(spool, source.n_frames, width, np.float32).read
        facts |= _write_cleaned(source.name, read, width, plan(blank), folder)
    if averager:
        std = np.load(folder / "std.npy")[averager.columns]
        for name, array in {"columns": averager.columns, "std": std, "mean": averager.mean_image}.items():
            _save(folder, name, array)
        facts |= {"n_voxels": len(std), "n_constant": 0}  # empty regions are told of by the model
    return facts


def _facts_of(source: Series, values: np.ndarray) -> dict[str, Any]:
    hashed = _hash_of(values.shape)
    hashed.update(values.data)
    return {"fingerprint": hashed.hexdigest()[:20], "regions": source.regions, "n_not_finite": 0}


def _write_series(source: Series, plan: Plan, folder: Path) -> dict[str, Any]:
    (values,) = source.chunks()
    facts = _facts_of(source, values)
    if source.labels is None and _runs_along_rows(values):
        facts |= {"seems_turned": True, "is_turned": _runs_unbroken(values)}

    def read(first: int, width: int) -> np.ndarray:
        return np.ascontiguousarray(values[:, first : first + width])

    cleaning = plan(has_no_signal(probed(values), is_blank(values)))
    return facts | _write_cleaned(source.name, read, values.shape[1], cleaning, folder)


def _write_connectome(source: Series, folder: Path) -> dict[str, Any]:
    (matrix,), size = source.chunks(), source.n_frames
    connected = (np.count_nonzero(matrix, axis=0) > 1).astype(np.float32)
    arrays = {"connectome": matrix, "mean": 0 * connected, "std": connected, "frame_numbers": np.arange(size)}
    for name, array in arrays.items():
        _save(folder, name, array)
    counts = {"n_frames": size, "n_voxels": size, "n_constant": int(size - connected.sum())}
    return _facts_of(source, matrix) | counts


def _write_surfaces(
    source: Surfaces, mesh: Mesh | None, preparation: Preparation, plan: Plan, folder: Path
) -> dict[str, Any]:
    """CIFTI holds each location's frames together, so blocks of locations are read straight from the file."""
    layout, values = source.layout, source.columns()
    blank = is_blank(values.T)
    with np.errstate(over="ignore", invalid="ignore"):
        finite = np.isfinite(values.sum(axis=1, where=~blank) if blank.any() else values.sum(axis=1))
    lead = values[:, np.flatnonzero(~blank)[:LEAD_FRAMES]]
    present = (lead != 0).any(axis=1) & np.isfinite(lead).any(axis=1) & (layout.places >= 0)
    rows = np.flatnonzero(present & finite)
    if not len(rows):
        raise InputError(f"{source.name} holds only zeros or NaN. Export it again.")
    rows = rows[np.argsort(layout.places[rows])]
    grid = Cortex.of(layout, source.format, source.name)
    hashed, smoothed = _hash_of((len(rows), source.n_frames)), None
    positions = (
        replace(grid, given_mesh=mesh).points(layout.places[rows], 1) if preparation.smoothing else None
    )
    if preparation.smoothing and positions is not None:  # without a mesh, it has been refused
        sigma_mm = preparation.smoothing / np.sqrt(8 * np.log(2))
        smoothed = Neighbours(positions).blurred(values[rows].astype(np.float32), sigma_mm)

    def read(first: int, width: int) -> np.ndarray:
        block = values[rows[first : first + width]].astype(np.float32, copy=False)
        hashed.update(block.data)
        return (block if smoothed is None else smoothed[first : first + width]).T

    cleaning = plan(has_no_signal(values[probed(rows[None])[0]].T, blank))
    facts = _write_cleaned(source.name, read, len(rows), cleaning, folder)
    _save(folder, "voxels", layout.places[rows])
    _save(folder, "structures", layout.structures[rows])
    if models := grid.brain_models:
        _save(folder, "brain_models", np.stack([models.places, models.structures]).astype(np.int32))
    return facts | {
        "fingerprint": hashed.hexdigest()[:20],
        "grid": asdict(replace(grid, brain_models=None)) | {"brain_models": models and models.key},
        "n_not_finite": int((present & ~finite).sum()),
    }


def _runs_along_rows(values: np.ndarray) -> bool:
    """Whether neighbouring columns are as alike as successive frames should be, and rows are not."""
    if min(values.shape) < 20:
        return False
    scores = standardised(standardised(values[:500, :500].T).T)
    across, down = (
        (series[1:] * series[:-1]).mean() - (series[10:] * series[:-10]).mean()
        for series in (scores.T, scores)
    )
    return bool(across > 0.4 and across > 2 * down)


def _runs_unbroken(values: np.ndarray) -> bool:
    """Whether every column is like the next. Regions that are sorted by network are not, at the borders."""
    scores = standardised(standardised(values[:500, :500].T).T)
    return bool((scores[:, 1:] * scores[:, :-1]).mean(axis=0).min() > 0.2)


def _spool_volumes(
    scan: Volumes,
    brain: np.ndarray,
    preparation: Preparation,
    spool: IO[bytes],
    averager_for: Callable[[Sampler], Averager | None],
) -> tuple[Sampler, Averager | None, np.ndarray, dict[str, Any]]:
    """Write the masked frames. Voxels that are not finite in some frame leave the mask, at a second pass."""
    inside = brain.copy()
    while True:
        sampler, hashed = Sampler(scan, inside, preparation), _hash_of((*scan.shape, scan.n_frames))
        if not len(sampler.voxels):
            raise InputError(f"Resampling leaves no voxel of {scan.name}. Give a smaller --voxel-size.")
        finite = np.ones(scan.shape[::-1], dtype=bool)
        averager = averager_for(sampler)
        blank, probes = list[bool](), []
        for chunk in scan.chunks():
            if not (known := np.isfinite(chunk)).all():
                has_signal = ~is_blank(sampler.masked(chunk)) | (scan.n_frames == 1)
                finite &= known[has_signal].all(axis=0)
                chunk[~known] = 0
            hashed.update(chunk.data)
            blank.extend(is_blank(rows := sampler.masked(chunk)))
            probes.append(probed(rows).copy())
            rows = sampler.resampled(rows)
            spool.write((averager.averaged(rows) if averager else rows).data)
        if finite.T[inside].all():
            facts = {"fingerprint": hashed.hexdigest()[:20], "n_not_finite": int((brain & ~inside).sum())}
            return sampler, averager, has_no_signal(np.vstack(probes), np.array(blank)), facts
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
    counts = {"n_frames": n_frames, "n_voxels": n_voxels, "n_constant": int((std == 0).sum())}
    return counts | {"n_blank": cleaning.n_blank}


def _hash_of(shape: tuple[int, ...]) -> Any:
    return hashlib.sha256(str([int(side) for side in shape]).encode())


def _save(folder: Path, name: str, array: np.ndarray) -> None:
    # Writing to a file itself, numpy does not say that the disk is full when it is.
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    (folder / f"{name}.npy").write_bytes(content.getbuffer())
