"""Dense CIFTI files and pairs of hemispheres, with their locations in one order whatever the file's.

A location's place counts the left vertices, then the right ones, then the voxels of the subcortical grid.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from boldkit.errors import InputError
from boldkit.readers.disk import reading, require
from boldkit.readers.headers import header_tr
from boldkit.readers.images import load_image, require_length
from boldkit.readers.limits import LONGEST_TR, MAX_FRAMES, MAX_VERTICES, MAX_VOXELS, SHORTEST_TR
from boldkit.readers.names import IMAGE_ENDINGS, split_name

CORTEX = ("CIFTI_STRUCTURE_CORTEX_LEFT", "CIFTI_STRUCTURE_CORTEX_RIGHT")
STRUCTURES = (*CORTEX, *sorted(nib.cifti2.CIFTI_BRAIN_STRUCTURES.value_set("ciftiname") - set(CORTEX)))
_SIDES = {"L": "R", "l": "r", "lh": "rh", "LH": "RH", "left": "right", "Left": "Right"}
_OTHER = _SIDES | {right: left for left, right in _SIDES.items()}
_SIDE = re.compile(rf"(?:(?<=hemi-)|(?<![A-Za-z0-9-]))({'|'.join(_OTHER)})(?=[._])")


@dataclass(frozen=True)
class Layout:
    """Which vertex or subcortical voxel each column of a surface file is."""

    vertices: tuple[int, int]
    subcortex: tuple[tuple[int, ...], np.ndarray] | None
    """The shape and affine of the voxels' grid."""
    places: np.ndarray
    structures: np.ndarray
    """For each place, its number among `STRUCTURES`."""

    @classmethod
    def of_axis(cls, axis: Any, name: str) -> "Layout":
        if not all(structure in axis.nvertices for structure in CORTEX):
            side = "left" if CORTEX[0] not in axis.nvertices else "right"
            raise InputError(
                f"{name} lacks the {side} hemisphere's cortex. Give a file with both hemispheres."
            )
        left, right = (int(axis.nvertices[structure]) for structure in CORTEX)
        names, numbers = np.unique(axis.name, return_inverse=True)
        structures = np.array([STRUCTURES.index(structure) for structure in names], np.uint8)[numbers]
        places, voxels = (
            np.where(structures < 2, axis.vertex + left * (structures == 1), -1),
            axis.volume_mask,
        )
        if max(left, right) > MAX_VERTICES or (voxels.any() and np.prod(axis.volume_shape) > MAX_VOXELS):
            raise InputError(f"{name} claims more than {MAX_VERTICES:,} vertices or {MAX_VOXELS:,} voxels.")
        if voxels.any():
            places[voxels] = (
                left + right + np.ravel_multi_index(tuple(axis.voxel[voxels].T), axis.volume_shape)
            )
        return cls(
            (left, right), (axis.volume_shape, axis.affine) if voxels.any() else None, places, structures
        )

    @classmethod
    def of_hemispheres(cls, left: int, right: int) -> "Layout":
        return cls(
            (left, right),
            None,
            np.arange(left + right),
            np.repeat(np.arange(2, dtype=np.uint8), [left, right]),
        )


class Surfaces:
    """A scan on the cortex. Opening it reads only headers."""

    format: str
    name: str
    layout: Layout
    n_frames: int
    tr: float | None
    tr_note: str | None = None
    files: list[Path]
    notes: list[str]
    holds_maps = False
    """Whether the file says that its columns are maps, and no frames."""

    def columns(self) -> np.ndarray:
        """(locations, frames) in the file's order, possibly still on disk."""
        raise NotImplementedError

    def _settle(self, seconds: float) -> None:
        self.tr, self.notes = round(seconds, 6) if SHORTEST_TR <= seconds <= LONGEST_TR else None, []
        if self.n_frames > MAX_FRAMES:
            raise InputError(
                f"{self.name} claims {self.n_frames:,} frames, past the limit of {MAX_FRAMES:,}."
            )


class DenseSeries(Surfaces):
    format = "cifti"

    def __init__(self, image: Any, name: str, time: Any, locations: Any) -> None:
        self.name, self._data, self.n_frames, self.files = name, image.dataobj, int(time.size), []
        self.layout = Layout.of_axis(locations, name)
        self.holds_maps = isinstance(time, nib.cifti2.ScalarAxis)
        self._settle(float(time.step) if not self.holds_maps and time.unit == "SECOND" else 0.0)
        if isinstance(path := getattr(self._data, "file_like", None), str):
            require_length(
                Path(path), self._data.offset + int(np.prod(image.shape)) * self._data.dtype.itemsize
            )

    def columns(self) -> np.ndarray:
        with reading(self.name):
            return np.asarray(self._data).T


class HemispherePair(Surfaces):
    format = "gifti"

    def __init__(self, path: Path) -> None:
        self.name, self.files = str(path), hemispheres(path)
        (left, self.n_frames, step), (right, n_right, _) = map(
            _gifti_header if path.suffix == ".gii" else _image_header, self.files
        )
        if n_right != self.n_frames or max(left, right) > 1.5 * min(left, right):
            raise InputError(
                f"{self.files[0]} has {self.n_frames} frames of {left:,} vertices, and its right hemisphere "
                f"{n_right} of {right:,}. Give both hemispheres of one run, on one mesh."
            )
        self.layout = Layout.of_hemispheres(left, right)
        self._settle(step / 1000 if step > LONGEST_TR else step)

    def columns(self) -> np.ndarray:
        with reading(self.name):
            return np.vstack([_columns(load_image(file)) for file in self.files])


class StackedMap(Surfaces):
    """One of the maps that a surface file stacks."""

    def __init__(self, stack: Surfaces, place: int) -> None:
        self.format, self.name, self.layout, self.files = stack.format, stack.name, stack.layout, stack.files
        self._stack, self._place, self.n_frames = stack, place, 1
        self._settle(0.0)

    def columns(self) -> np.ndarray:
        return self._stack.columns()[:, [self._place]]


def _columns(image: Any) -> np.ndarray:
    if isinstance(image, nib.GiftiImage):
        return np.column_stack([array.data for array in image.darrays])
    return np.asarray(image.dataobj).reshape(-1, image.shape[-1], order="F")


def is_hemisphere(path: Path) -> bool:
    """GIFTI, or a run of vertices that FreeSurfer stored as an image, in one row or folded into a few."""
    if path.suffix == ".gii":
        return True
    if not _SIDE.search(path.name) or split_name(path.name)[1] not in IMAGE_ENDINGS:
        return False
    with suppress(InputError):
        shape = load_image(path).shape
        sides = sorted(shape[:3])
        return len(shape) == 4 and shape[3] > 1 and sides[0] == 1 and sides[2] > 20 * sides[1]
    return False


def _image_header(path: Path) -> tuple[int, int, float]:
    image = load_image(path)
    if (count := int(np.prod(image.shape[:3]))) > MAX_VERTICES:
        raise InputError(f"{path} claims {count:,} vertices, past the limit of {MAX_VERTICES:,}.")
    return count, int(image.shape[-1]), header_tr(image)[0] or 0.0


def other_hemisphere(path: Path) -> tuple[Path, bool] | None:
    """The name that the other side's file would have, and whether this one is the left."""
    if not (found := list(_SIDE.finditer(path.name))):
        return None
    side = found[-1]
    other = path.name[: side.start()] + _OTHER[side[1]] + path.name[side.end() :]
    return path.with_name(other), side[1] in _SIDES


def is_right_of_a_pair(path: Path) -> bool:
    other = other_hemisphere(path) if is_hemisphere(path) else None
    return other is not None and not other[1] and os.path.lexists(other[0])


def without_hemisphere(stem: str, path: Path) -> str:
    if not is_hemisphere(path):
        return stem
    return re.sub(r"([._])[._]", r"\1", _SIDE.sub("", f"{stem}.").replace("hemi-", "")).strip("._")


def hemispheres(path: Path) -> list[Path]:
    """The left and the right file, from either."""
    require(path)
    if (other := other_hemisphere(path)) is None:
        raise InputError(
            f"{path} does not name its hemisphere. Name the two files with hemi-L and hemi-R, or lh and rh."
        )
    if not os.path.lexists(other[0]):
        raise InputError(
            f"{path} lacks its {'right' if other[1] else 'left'} hemisphere, {other[0].name}. Put it beside."
        )
    return [path, other[0]] if other[1] else [other[0], path]


def _gifti_header(path: Path) -> tuple[int, int, float]:
    """Vertices, frames and the time step, from as far as the first array."""
    require(path)
    with reading(path), path.open("rb") as file:
        tags = ElementTree.iterparse(file, ("start", "end"))
        root = next(tags)[1]
        first = next(tag for event, tag in tags if event == "end" and tag.tag == "DataArray")
        steps = [item.findtext("Value") for item in root.iter("MD") if item.findtext("Name") == "TimeStep"]
        n_frames = int(root.attrib["NumberOfDataArrays"]) * int(first.get("Dim1", 1))
        count, step = int(first.attrib["Dim0"]), float(steps[0] or 0) if steps else 0.0
    if re.search("POINTSET|TRIANGLE|LABEL", first.get("Intent", "")):
        raise InputError(f"{path} holds a mesh or labels, and is no series. Give the run's .func.gii.")
    if count > MAX_VERTICES:
        raise InputError(f"{path} claims {count:,} vertices, past the limit of {MAX_VERTICES:,}.")
    return count, n_frames, step
