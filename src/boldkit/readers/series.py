"""Region series: (frames, regions) arrays, text tables and parcellated CIFTI."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from boldkit.errors import InputError
from boldkit.readers.disk import reading, require
from boldkit.readers.limits import LONGEST_TR, MAX_FRAMES, MAX_REGIONS, MAX_SERIES_VALUES, SHORTEST_TR
from boldkit.readers.matrices import read_matrix
from boldkit.readers.region_labels import UNNAMED
from boldkit.readers.surfaces import DenseSeries
from boldkit.readers.tables import MISSING
from boldkit.text import heading, number, some

_WIDEST_KEY = 15
_NOT_REGIONS = {"", "unnamed:_0", "index", "frame", "volume", "time", "timepoint", "tr", "file", "sub_brick"}


class NoSeries(InputError):
    """A whole and readable file that holds something else."""


@dataclass
class Series:
    """A table of frames × regions, or a connectome of regions × regions."""

    name: str
    values: Any
    """(frames, regions), possibly still on disk."""
    labels: list[str] | None = None
    tr: float | None = None
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tr_note: str | None = None
    is_connectome: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        shape = self.values.shape
        if len(shape) != 2 or not all(shape) or self.values.dtype.kind not in "fiu":
            raise InputError(
                f"{self.name} holds {self.values.dtype} of shape {shape}, and a region series is numbers of "
                "shape (frames, regions). Give volumes as NIfTI images, which say where their voxels are."
            )
        if shape[0] > MAX_FRAMES or shape[1] > MAX_REGIONS or shape[0] * shape[1] > MAX_SERIES_VALUES:
            raise InputError(
                f"{self.name} claims {shape[0]:,} frames of {shape[1]:,} regions. The limits are "
                f"{MAX_FRAMES:,} frames, {MAX_REGIONS:,} regions and {MAX_SERIES_VALUES:,} values."
            )
        self.is_connectome = shape[0] == shape[1] > 2 and _is_symmetric(
            np.asarray(self.values[:50, :50], float)
        )
        if repeated := [label for label, count in Counter(self.labels or []).items() if count > 1]:
            raise InputError(f"{self.name} has several regions named {some(repeated)}. Name each once.")

    @property
    def n_frames(self) -> int:
        return int(self.values.shape[0])

    @property
    def regions(self) -> tuple[str, ...]:
        # Not plain numbers, which would be joined to an atlas's labels as if they were the same.
        return tuple(self.labels or (f"{UNNAMED}{place + 1}" for place in range(self.values.shape[1])))

    def turned(self) -> "Series":
        return replace(self, values=np.asarray(self.values).T, labels=None)

    def chunks(self) -> Iterator[np.ndarray]:
        """The (frames, regions) float32 values. A region or frame that is missing throughout reads 0."""
        with reading(self.name), np.errstate(over="ignore"):
            values = np.ascontiguousarray(self.values, dtype=np.float32) + np.float32(0)
        if self.is_connectome:
            yield _as_correlations(values)
            return
        missing = ~np.isfinite(values)
        partly = np.argwhere(missing & ~missing.all(axis=0) & ~missing.all(axis=1, keepdims=True))
        if len(partly):
            frame, region = partly[0]
            raise InputError(
                f"{self.name} has {len(partly)} missing or infinite values, the first in frame {frame + 1} "
                f"of region {self.regions[region].removeprefix(UNNAMED)}. "
                "Extract the series again without them."
            )
        values[missing] = 0
        yield values


def _as_correlations(matrix: np.ndarray) -> np.ndarray:
    """With both triangles and a diagonal of 1. Covariances are scaled, and evident z-values undone."""
    diagonal = matrix.diagonal().copy()
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
    lower = np.tril(matrix, -1) if np.tril(matrix, -1).any() else np.triu(matrix, 1).T
    matrix, known = lower + lower.T, diagonal[diagonal > 0]
    # Fisher's z of 1 or of nearly 1, or without a diagonal a value that no correlation has.
    if known.min() == known.max() > 2 if len(known) else np.abs(matrix).max() > 1.001:
        matrix = np.tanh(matrix)
    elif len(known):
        spread = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        matrix /= np.outer(spread, spread)
    np.fill_diagonal(matrix, 1)
    return matrix


def _is_symmetric(values: np.ndarray) -> bool:
    """Toolboxes may leave one triangle, or the diagonal, empty."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    upper, lower = np.triu(values, 1), np.tril(values, -1).T
    return bool(
        values.any() and (not upper.any() or not lower.any() or np.allclose(upper, lower, 1e-4, 1e-6))
    )


def read_npy(path: Path) -> Series:
    require(path)
    with reading(path):
        try:
            values = np.load(path, mmap_mode="r", allow_pickle=False)
        except ValueError as error:
            if "pickle" in str(error) or "Python objects" in str(error):
                raise InputError(
                    f"{path} holds pickled objects, which are never loaded, or is no .npy file. "
                    "Save a plain (frames, regions) array of numbers."
                ) from None
            raise
        return Series(str(path), values, files=[path])


def read_text_series(path: Path) -> Series:
    matrix = read_matrix(path)
    if matrix.headings is None:
        return Series(str(path), matrix.values(), files=[path])
    headings = matrix.headings
    firsts = [row[0].strip() for row in matrix.rows]
    if firsts == headings[1:]:
        square = Series(str(path), matrix.values(list(range(1, matrix.n_columns))), firsts, files=[path])
        if not square.is_connectome:
            raise NoSeries(f"{path} has a row and a column for each region, but is no symmetric connectome.")
        return square
    worded = [
        place for place, cells in enumerate(zip(*matrix.rows[:5], strict=True)) if all(map(_is_word, cells))
    ]
    if worded == [0] and matrix.n_columns > _WIDEST_KEY and len(set(firsts)) == len(firsts):
        rest = list(range(1, matrix.n_columns))
        if number(headings[1]) and [number(cell) for cell in headings[1:3]] != [1, 2]:
            matrix = replace(matrix, rows=[headings, *matrix.rows])  # it has no headings
        note = "Its rows are named regions, so it is transposed, and is read as frames × regions."
        return Series(
            str(path), matrix.values(rest).T, [row[0] for row in matrix.rows], files=[path], notes=[note]
        )
    if any(heading(headings[place]) not in _NOT_REGIONS for place in worded):
        raise NoSeries(f"{path} has a column of words, {headings[worded[-1]]}. A series holds only numbers.")
    columns = [place for place, name in enumerate(headings) if heading(name) not in _NOT_REGIONS]
    labels = [headings[place] for place in columns]
    return Series(str(path), matrix.values(columns), labels, files=[path])


def _is_word(cell: str) -> bool:
    return (
        cell.strip().lower() not in (*MISSING, "inf", "-inf")
        and number(cell.strip().replace(",", ".")) is None
    )


def cifti_series(image: nib.Cifti2Image, name: str) -> "Series | DenseSeries":
    with reading(name):
        time, *others = (image.header.get_axis(place) for place in range(image.ndim))
    if isinstance(time, nib.cifti2.ParcelsAxis) and others == [time]:
        return Series(name, image.dataobj, [str(label) for label in time.name])
    if isinstance(time, nib.cifti2.ScalarAxis) and list(map(type, others)) == [nib.cifti2.BrainModelAxis]:
        return DenseSeries(image, name, time, others[0])
    if not isinstance(time, nib.cifti2.SeriesAxis) or len(others) != 1:
        kind = {"ScalarAxis": "scalar maps", "LabelAxis": "labels"}.get(type(time).__name__, "connectivity")
        raise NoSeries(
            f"{name} is CIFTI that holds {kind}, and no series. Give a .dtseries.nii or .ptseries.nii."
        )
    if isinstance(others[0], nib.cifti2.BrainModelAxis):
        return DenseSeries(image, name, time, others[0])
    tr = round(float(time.step), 6) if time.unit == "SECOND" else 0.0
    labels = [str(label) for label in others[0].name]
    return Series(name, image.dataobj, labels, tr if SHORTEST_TR <= tr <= LONGEST_TR else None)
