"""From whole volumes to rows of brain voxels: masked, then smoothed and resampled within the mask."""

from itertools import product

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from scipy import sparse

from boldkit.errors import InputError
from boldkit.readers.headers import corners
from boldkit.readers.images import Volumes
from boldkit.readers.limits import MAX_VOXELS
from boldkit.study.grid import Grid
from boldkit.study.preparation import Preparation


class Sampler:
    """Applies one scan's mask, smoothing and voxel size to its frames, a few at a time."""

    def __init__(self, scan: Volumes, inside: np.ndarray, preparation: Preparation) -> None:
        self.grid = Grid.of(scan.shape, scan.affine, scan.is_mni)
        self.voxels = np.flatnonzero(inside)
        self._affine, self._shape, self._fwhm = scan.affine, scan.shape, preparation.smoothing
        self._indices = np.nonzero(inside)
        self._places = np.ravel_multi_index(self._indices, scan.shape, order="F")
        self._mixing: sparse.csr_matrix | None = None
        if self._fwhm:
            self._smoothed_mask = self._smoothed(np.ones((1, len(self.voxels)), dtype=np.float32))
        if preparation.voxel_size:
            source, self.grid = self.grid, lattice(scan, preparation.voxel_size)
            self.voxels, self._mixing = _overlaps(source, self.voxels, self.grid)

    def masked(self, chunk: np.ndarray) -> np.ndarray:
        """(frames, voxels of the mask) of a (frames, z, y, x) chunk."""
        return chunk.reshape(len(chunk), -1).take(self._places, axis=1)

    def resampled(self, rows: np.ndarray) -> np.ndarray:
        """(frames, `voxels`) of masked rows."""
        if self._fwhm:
            rows = self._smoothed(rows) / self._smoothed_mask
        return rows if self._mixing is None else np.ascontiguousarray((self._mixing @ rows.T).T)

    def _smoothed(self, rows: np.ndarray) -> np.ndarray:
        from nilearn.image import smooth_img

        volumes = np.zeros((*self._shape, len(rows)), dtype=np.float32)
        volumes[self._indices] = rows.T
        smoothed = smooth_img(nib.Nifti2Image(volumes, self._affine), self._fwhm)
        return np.ascontiguousarray(np.asarray(smoothed.dataobj)[self._indices].T)


def lattice(scan: Volumes, size: float) -> Grid:
    """The voxels centred on whole multiples of `size` in the scan's field of view, on which people agree."""
    box = np.round(corners(scan.shape, scan.affine) / size, 4)
    first, last = np.ceil(box.min(axis=0)), np.floor(box.max(axis=0))
    # A slice stays a slice, even where it falls between two layers of the lattice or across both.
    is_flat = (last < first) | ((np.array(scan.shape) == 1) & (np.ptp(box, axis=0) < 2))
    middle = np.floor(box.mean(axis=0) + 0.5001)
    first, last = np.where(is_flat, middle, first), np.where(is_flat, middle, last)
    if np.prod(last - first + 1) > MAX_VOXELS:
        raise InputError(
            f"Voxels of {size:g} mm would give {scan.name} over {MAX_VOXELS:,} a frame, the limit. "
            "Give a larger --voxel-size, in millimetres."
        )
    affine = nib.affines.from_matvec(np.eye(3) * size, first * size)
    return Grid.of((last - first + 1).tolist(), affine, scan.is_mni)


def _overlaps(source: Grid, voxels: np.ndarray, target: Grid) -> tuple[np.ndarray, sparse.csr_matrix]:
    """The target's voxels that are at least half brain, each as the mean of the brain that it overlaps."""
    size = target.voxel_size[0]
    centres = np.round((source.coordinates(voxels) - target.affine[:3, 3]) / size, 4)
    widths = np.round(voxel_sizes(source.affine) / size, 4)
    low, high = centres - widths / 2, centres + widths / 2
    rows, columns, weights = [], [], []
    for offset in product(*(range(int(np.ceil(width)) + 1) for width in widths)):
        cell = np.floor(low + 0.5) + offset
        weight = (np.minimum(high, cell + 0.5) - np.maximum(low, cell - 0.5)).clip(min=0).prod(axis=1)
        used = np.flatnonzero((weight > 1e-9) & ((cell >= 0) & (cell < target.shape)).all(axis=1))
        rows.append(np.ravel_multi_index(tuple(cell[used].astype(int).T), target.shape))
        columns.append(used)
        weights.append(weight[used])
    shape = (int(np.prod(target.shape)), len(voxels))
    mixing = sparse.csr_matrix(
        (np.concatenate(weights), (np.concatenate(rows), np.concatenate(columns))), shape
    )
    brain = np.asarray(mixing.sum(axis=1)).ravel()
    kept = np.flatnonzero((brain > 0) & (brain >= 0.4999 * brain.max()))
    return kept, (sparse.diags(1 / brain[kept]) @ mixing[kept]).astype(np.float32).tocsr()
