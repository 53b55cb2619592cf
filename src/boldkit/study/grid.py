"""Where voxels sit in the world."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, obliquity, voxel_sizes

from boldkit.readers.surfaces import Layout
from boldkit.storable import storable
from boldkit.study.mesh import FSAVERAGE, Mesh, fsaverage


@storable
@dataclass(frozen=True)
class Grid:
    """A 3D lattice, hashable so that scans on the same one can be told at a glance."""

    shape: tuple[int, ...]
    rows: tuple[tuple[float, ...], ...]
    is_mni: bool = field(default=False, compare=False)
    """As its header says. Many files in that space do not say so, and so it tells no grids apart."""

    @classmethod
    def of(cls, shape: Sequence[int], affine: np.ndarray | list[list[float]], is_mni: bool = False) -> "Grid":
        rows = np.round(np.asarray(affine, dtype=float), 5) + 0.0
        return cls(tuple(int(side) for side in shape[:3]), tuple(map(tuple, rows.tolist())), is_mni)

    def image(self, volume: np.ndarray) -> nib.Nifti1Image:
        image = nib.Nifti1Image(volume, self.affine)
        image.set_sform(self.affine, "mni" if self.is_mni else "aligned")
        image.header.set_xyzt_units("mm")
        return image

    @property
    def affine(self) -> np.ndarray:
        return np.array(self.rows)

    @property
    def voxel_size(self) -> np.ndarray:
        return np.asarray(voxel_sizes(self.affine))

    @property
    def is_oblique(self) -> bool:
        return bool(obliquity(self.affine).max() > 1e-3)

    def indices(self, voxels: np.ndarray) -> np.ndarray:
        """(voxels, 3) positions on the lattice of flat, C-ordered voxel numbers."""
        return np.column_stack(np.unravel_index(voxels, self.shape))

    def coordinates(self, voxels: np.ndarray) -> np.ndarray:
        """(voxels, 3) positions in millimetres."""
        return np.asarray(apply_affine(self.affine, self.indices(voxels)))

    def nearest(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flat number of the voxel at each of (points, 3) positions, and whether the grid reaches it."""
        position = np.round(apply_affine(np.linalg.inv(self.affine), coordinates), 3)
        indices = np.floor(position + 0.5).astype(int)
        inside = ((indices >= 0) & (indices < self.shape)).all(axis=1)
        return np.ravel_multi_index(tuple(indices.T), self.shape, mode="clip"), inside

    def __str__(self) -> str:
        sizes = "×".join(f"{size:.3g}" for size in self.voxel_size)
        return f"{'×'.join(map(str, self.shape))} voxels of {sizes} mm"


@storable
@dataclass(frozen=True, eq=False)
class BrainModels:
    """The locations of a CIFTI file in its order, which a map must share to be combined with that file."""

    places: np.ndarray
    structures: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, structures: np.ndarray) -> "BrainModels":
        """One object for all the scans that have these."""
        made = cls(places[places >= 0].astype(np.int32), structures[places >= 0].astype(np.uint8))
        return _BRAIN_MODELS.setdefault(made.key, made)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.places.tobytes() + self.structures.tobytes()).hexdigest()[:20]


_BRAIN_MODELS: WeakValueDictionary[str, BrainModels] = WeakValueDictionary()


@storable
@dataclass(frozen=True)
class Cortex:
    """The grid of surface data: the left vertices, the right ones, and any subcortical voxels."""

    vertices: tuple[int, int]
    subcortex: Grid | None = None
    format: str = field(default="cifti", compare=False)
    may_be_fsaverage: bool = field(default=True, compare=False)
    given_mesh: Mesh | None = field(default=None, compare=False)
    brain_models: BrainModels | None = field(default=None, compare=False)

    @classmethod
    def of(cls, layout: Layout, format: str = "cifti", name: str = "") -> "Cortex":
        subcortex = layout.subcortex and Grid.of(*layout.subcortex)
        may_be_fsaverage = not re.search("fs_?LR|onavg|fsnative|civet", Path(name).name)
        models = BrainModels.of(layout.places, layout.structures) if format == "cifti" else None
        return cls(layout.vertices, subcortex, format, may_be_fsaverage, None, models)

    @property
    def n_vertices(self) -> int:
        return sum(self.vertices)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_vertices + (int(np.prod(self.subcortex.shape)) if self.subcortex else 0),)

    @property
    def mesh(self) -> Mesh | None:
        left, right = self.vertices
        is_shipped = self.may_be_fsaverage and left == right and left in FSAVERAGE
        return self.given_mesh or (fsaverage(left) if is_shipped else None)

    def points(self, places: np.ndarray, kind: int = 0) -> np.ndarray | None:
        """(places, 3), of one of the kinds that a `Mesh` has."""
        if (mesh := self.mesh) is None:
            return None
        points, deep = (
            mesh.points[kind][places.clip(max=self.n_vertices - 1)].astype(float),
            places >= self.n_vertices,
        )
        if self.subcortex:
            points[deep] = self.subcortex.coordinates(places[deep] - self.n_vertices)
        return points

    def __str__(self) -> str:
        deep = f", and a subcortex of {self.subcortex}" if self.subcortex else ""
        return f"a mesh of {self.vertices[0]:,} + {self.vertices[1]:,} vertices{deep}"


def grid_from(facts: dict[str, Any], mesh: Mesh | None, folder: Path) -> Any:
    """From what `asdict` made of a `Cortex`, or from a grid's shape and affine."""
    if "vertices" not in facts:
        return Grid.of(facts["shape"], facts["affine"], facts.get("is_mni", False))
    deep = facts["subcortex"] and Grid.of(facts["subcortex"]["shape"], facts["subcortex"]["rows"])
    models = None
    if key := facts.get("brain_models"):
        models = _BRAIN_MODELS.get(key) or BrainModels.of(*np.load(folder / "brain_models.npy"))
    return Cortex(tuple(facts["vertices"]), deep, facts["format"], facts["may_be_fsaverage"], mesh, models)
