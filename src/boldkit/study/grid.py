"""Where voxels sit in the world."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

from boldkit.storable import storable


@storable
@dataclass(frozen=True)
class Grid:
    """A 3D lattice, hashable so that scans on the same one can be told at a glance."""

    shape: tuple[int, ...]
    rows: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, shape: tuple[int, ...] | list[int], affine: np.ndarray | list[list[float]]) -> "Grid":
        rows = np.round(np.asarray(affine, dtype=float), 5) + 0.0
        return cls(tuple(int(side) for side in shape[:3]), tuple(map(tuple, rows.tolist())))

    @property
    def affine(self) -> np.ndarray:
        return np.array(self.rows)

    @property
    def voxel_size(self) -> np.ndarray:
        return np.asarray(voxel_sizes(self.affine))

    def indices(self, voxels: np.ndarray) -> np.ndarray:
        """(voxels, 3) positions on the lattice of flat, C-ordered voxel numbers."""
        return np.column_stack(np.unravel_index(voxels, self.shape))

    def coordinates(self, voxels: np.ndarray) -> np.ndarray:
        """(voxels, 3) positions in millimetres."""
        return np.asarray(apply_affine(self.affine, self.indices(voxels)))

    def __str__(self) -> str:
        sizes = "×".join(f"{size:.3g}" for size in self.voxel_size)
        return f"{'×'.join(map(str, self.shape))} voxels of {sizes} mm"
