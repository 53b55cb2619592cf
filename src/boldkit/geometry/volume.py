"""The geometry of images: the voxels that a model works on, and any scan seen through them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage, sparse

from boldkit.errors import InputError, warn
from boldkit.geometry.dense import MIN_OVERLAP, Dense, grid_of
from boldkit.storable import storable
from boldkit.study import one_per_run
from boldkit.study.grid import Grid
from boldkit.study.scan import Scan
from boldkit.text import some


@storable
@dataclass(frozen=True, eq=False)
class Volume(Dense):
    """A group's brain mask, and the masker that goes with it.

    As with nilearn's `NiftiMasker`, `series` gives scans as frames × the mask's voxels, and `image` puts
    values back in the brain. A scan on another grid is interpolated on the way.
    """

    grid: Grid

    @classmethod
    def learn(cls, scans: Sequence[Scan]) -> "Volume":
        """The commonest grid, and on it the voxels that at least half of the scans cover."""
        stored = one_per_run(scans)
        grid = Counter(grid_of(scan) for scan in stored).most_common(1)[0][0]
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
        stored = one_per_run(scans)
        misfits = [scan for scan in stored if self.view(scan).overlap < MIN_OVERLAP]
        if misfits:
            names = some((scan.name for scan in misfits), 5)
            raise InputError(
                f"The grid of {names} ({misfits[0].grid}) does not fit the model's ({self.grid}): "
                f"the brains overlap by only {self.view(misfits[0]).overlap:.0%}, so they are not registered "
                "to each other. Use scans in the same template space as the training scans."
            )
        coarser_or_finer = [
            scan for scan in stored if not np.allclose(grid_of(scan).voxel_size, self.grid.voxel_size, 0.01)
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
        return self.grid.image(volume.reshape(*self.grid.shape, *values.shape[:-1]))

    def sampled(self, image: nib.Nifti1Image) -> np.ndarray:
        """(voxels,) values of a 3D image on any grid."""
        volume = np.asarray(image.dataobj, dtype=np.float32)
        if Grid.of(image.shape, image.affine) == self.grid:
            return volume.ravel()[self.voxels]
        position = np.round(apply_affine(np.linalg.inv(image.affine), self.coordinates), 3)
        return np.asarray(ndimage.map_coordinates(volume, position.T, order=1, mode="grid-constant"))

    def patches(self, most: int, scans: Sequence[Scan] = ()) -> np.ndarray:
        """Cubes of voxels."""
        side = int(np.ceil((len(self.voxels) / most) ** (1 / 3)))
        cubes = np.ravel_multi_index((self.indices // side).T, self.grid.shape)
        return np.unique(cubes, return_inverse=True)[1]

    def mixing(self, scan: Scan) -> sparse.csr_matrix:
        return _interpolation(scan, self.grid, self.voxels)

    def neighbours(self) -> sparse.csr_matrix:
        from sklearn.neighbors import kneighbors_graph  # slow to import

        return kneighbors_graph(self.indices, min(6, len(self.voxels) - 1))

    @property
    def spacing(self) -> float:
        return float(np.min(self.grid.voxel_size))

    def blurred(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """(voxels,) Gaussian averages that take in nothing from outside the brain."""
        return _filtered(values, self, sigma_mm) / _coverage(self, sigma_mm)


def _filtered(values: np.ndarray, space: Volume, sigma_mm: float) -> np.ndarray:
    volume = np.zeros(space.grid.shape, dtype=np.float32)
    volume.flat[space.voxels] = values
    return ndimage.gaussian_filter(volume, sigma_mm / space.grid.voxel_size).flat[space.voxels]


@lru_cache(maxsize=4)
def _coverage(space: Volume, sigma_mm: float) -> np.ndarray:
    return _filtered(np.ones(len(space.voxels)), space, sigma_mm)


def _interpolation(scan: Scan, grid: Grid, voxels: np.ndarray) -> sparse.csr_matrix:
    """(voxels, the scan's voxels) trilinear weights, which never average in what lies outside the brain."""
    source = grid_of(scan)
    if not isinstance(source, Grid):
        raise InputError(
            f"{scan.name} is surface data, and the others, or the model's, are volumes. Use --space volume."
        )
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
