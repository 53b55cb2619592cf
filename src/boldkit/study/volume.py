"""The geometry of images: the voxels that a model works on, and any scan seen through them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, product
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage, sparse

from boldkit.errors import InputError, warn
from boldkit.storable import storable
from boldkit.study.geometry import Attribution, relative
from boldkit.study.grid import Grid
from boldkit.study.scan import Scan

MIN_OVERLAP = 0.5
_CHUNK_FRAMES = 64


@storable
@dataclass(frozen=True, eq=False)
class Volume:
    grid: Grid
    voxels: np.ndarray
    """Ascending flat, C-ordered positions on the grid."""

    @classmethod
    def learn(cls, scans: Sequence[Scan]) -> "Volume":
        """The commonest grid, and on it the voxels that at least half of the scans cover."""
        stored = list({scan.folder: scan for scan in scans}.values())
        grid = Counter(_grid_of(scan) for scan in stored).most_common(1)[0][0]
        everywhere = np.arange(np.prod(grid.shape))
        covered = np.zeros(len(everywhere), dtype=np.int32)
        for scan in stored:
            if scan.grid == grid:
                covered[scan.voxels] += 1
            else:
                covered += _interpolation(scan, grid, everywhere).getnnz(axis=1) > 0
        space = cls(grid, np.flatnonzero(2 * covered >= len(stored)))
        if not len(space.voxels):
            raise InputError("The scans share no brain voxels. Register them to one template first.")
        space.check(stored)
        return space

    def check(self, scans: Sequence[Scan]) -> None:
        """Refuse, all at once, the scans that are not registered to this space."""
        stored = list({scan.folder: scan for scan in scans}.values())
        misfits = [scan for scan in stored if self.view(scan).overlap < MIN_OVERLAP]
        if misfits:
            names = ", ".join(scan.name for scan in misfits[:5])
            more = f" and {len(misfits) - 5} more" if len(misfits) > 5 else ""
            raise InputError(
                f"The grid of {names}{more} ({misfits[0].grid}) does not fit the model's ({self.grid}): "
                f"the brains overlap by only {self.view(misfits[0]).overlap:.0%}, so they are not registered "
                "to each other. Use scans in the same template space as the training scans."
            )
        coarser_or_finer = [
            scan for scan in stored if not np.allclose(_grid_of(scan).voxel_size, self.grid.voxel_size, 0.01)
        ]
        if coarser_or_finer:
            warn(
                f"{len(coarser_or_finer)} scans, such as {coarser_or_finer[0].name} "
                f"({coarser_or_finer[0].grid}), are interpolated onto the model's grid ({self.grid})."
            )

    @cached_property
    def indices(self) -> np.ndarray:
        """(voxels, 3) positions on the grid."""
        return self.grid.indices(self.voxels)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """(voxels, 3) positions in millimetres."""
        return self.grid.coordinates(self.voxels)

    @property
    def positions(self) -> np.ndarray:
        return self.coordinates

    def image(self, values: np.ndarray) -> nib.Nifti1Image:
        """A 3D image of (voxels,) values, or a 4D image of (maps, voxels)."""
        volume = np.zeros((np.prod(self.grid.shape), *values.shape[:-1]), dtype=np.float32)
        volume[self.voxels] = values.T
        image = nib.Nifti1Image(volume.reshape(*self.grid.shape, *values.shape[:-1]), self.grid.affine)
        image.header.set_xyzt_units("mm")
        return image

    def sampled(self, image: nib.Nifti1Image) -> np.ndarray:
        """(voxels,) values of a 3D image on any grid."""
        volume = np.asarray(image.dataobj, dtype=np.float32)
        if Grid.of(image.shape, image.affine) == self.grid:
            return volume.ravel()[self.voxels]
        position = np.round(apply_affine(np.linalg.inv(image.affine), self.coordinates), 3)
        return np.asarray(ndimage.map_coordinates(volume, position.T, order=1, mode="grid-constant"))

    @property
    def n_locations(self) -> int:
        return len(self.voxels)

    def series(self, scans: Sequence[Scan], scaled: bool = False) -> Iterator[np.ndarray]:
        for _, parts in groupby(scans, lambda scan: scan.folder):
            view = None
            for scan in parts:
                view = view or View(self, scan.whole())
                scores = view.normalised(scan.start, scan.stop)
                yield scores * relative(view.std) if scaled else scores

    def signal(self, scan: Scan) -> np.ndarray:
        return self.view(scan).signal()

    def mean(self, scan: Scan) -> np.ndarray:
        return self.view(scan).mean

    def patches(self, most: int) -> np.ndarray:
        """Cubes of voxels."""
        side = int(np.ceil((len(self.voxels) / most) ** (1 / 3)))
        cubes = np.ravel_multi_index((self.indices // side).T, self.grid.shape)
        return np.unique(cubes, return_inverse=True)[1]

    def layout(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"grid": self.grid}, {"voxels": self.voxels}

    def to_brain(self, values: np.ndarray, scans: Sequence[Scan]) -> Attribution:
        return Attribution(self.image(values))

    def view(self, scan: Scan) -> "View":
        return _view(self, scan) if scan.copies is None else View(self, scan)  # a cache would keep the copies


class View:
    """A scan on a space's voxels, with the same readers as the scan. Voxels that it lacks read 0."""

    def __init__(self, space: Volume, scan: Scan) -> None:
        self.scan = scan
        self._columns: np.ndarray | None = None
        self._mixing: sparse.csr_matrix | None = None
        self.covered = np.ones(len(space.voxels), dtype=bool)
        if _grid_of(scan) != space.grid:
            self._mixing = _interpolation(scan, space.grid, space.voxels)
            self.covered = self._mixing.getnnz(axis=1) > 0
        elif not np.array_equal(scan.voxels, space.voxels):
            self._columns = np.searchsorted(scan.voxels, space.voxels).clip(max=len(scan.voxels) - 1)
            self.covered = scan.voxels[self._columns] == space.voxels

    @property
    def overlap(self) -> float:
        return float(self.covered.mean())

    @property
    def mean(self) -> np.ndarray:
        return self._project(self.scan.mean)

    @property
    def std(self) -> np.ndarray:
        return self._project(self.scan.std) if self._mixing is None else self._mixed_std

    def compact(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The z-scores as float16, possibly read-only: the cheapest form to copy to a device."""
        if self._mixing is None:
            return self._project(self.scan.stored[start:stop])
        return self.normalised(start, stop).astype(np.float16)

    def normalised(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        if self._mixing is None:
            return self.compact(start, stop).astype(np.float32)
        mixed = self._project(self.scan.normalised(start, stop) * self.scan.std)
        return np.divide(mixed, self.std, out=np.zeros_like(mixed), where=self.std > 0)

    def signal(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._project(self.scan.signal(start, stop))

    def uncleaned(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._project(self.scan.uncleaned(start, stop))

    def _project(self, values: np.ndarray) -> np.ndarray:
        if self._mixing is not None:
            return np.ascontiguousarray((self._mixing @ values.T).T)
        if self._columns is None:
            return values
        taken = np.take(values, self._columns, axis=-1)
        taken[..., ~self.covered] = 0
        return taken

    @cached_property
    def _mixed_std(self) -> np.ndarray:
        # Neighbours are correlated to an unknown degree, so their mixture's deviation has to be measured.
        whole = self.scan.whole()
        squares = np.zeros(len(self.covered))
        for start in range(0, whole.n_frames, _CHUNK_FRAMES):
            mixed = self._project(whole.normalised(start, start + _CHUNK_FRAMES) * whole.std)
            squares += np.square(mixed).sum(axis=0)
        return np.sqrt(squares / whole.n_frames).astype(np.float32)


_view = lru_cache(maxsize=64)(View)


def _grid_of(scan: Scan) -> Grid:
    if scan.grid is None:
        raise InputError(
            f"{scan.name} is a region series, with no voxel coordinates, and this model needs images. "
            "Give it images, or choose a model for regions, such as tangent."
        )
    return scan.grid


def _interpolation(scan: Scan, grid: Grid, voxels: np.ndarray) -> sparse.csr_matrix:
    """(voxels, the scan's voxels) trilinear weights, which never average in what lies outside the brain."""
    source = _grid_of(scan)
    position = np.round(apply_affine(np.linalg.inv(source.affine), grid.coordinates(voxels)), 3)
    column_of = np.full(np.prod(source.shape), -1)
    column_of[scan.voxels] = np.arange(len(scan.voxels))
    rows, columns, weights = [], [], []
    for offset in product((0, 1), repeat=3):
        corner = np.floor(position).astype(int) + offset
        weight = np.prod(1 - np.abs(position - corner), axis=1)
        column = column_of[np.ravel_multi_index(tuple(corner.T), source.shape, mode="clip")]
        used = ((corner >= 0) & (corner < source.shape)).all(axis=1) & (column >= 0) & (weight > 0)
        rows.append(np.flatnonzero(used))
        columns.append(column[used])
        weights.append(weight[used])
    row, column, weight = map(np.concatenate, (rows, columns, weights))
    total = np.bincount(row, weight, minlength=len(voxels))[row]
    inside = total >= 0.5
    return sparse.csr_matrix(
        ((weight / total)[inside].astype(np.float32), (row[inside], column[inside])),
        shape=(len(voxels), len(scan.voxels)),
    )
