"""Where the vertices of a cortex lie: in the brain, and along the cortex."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.freesurfer import read_geometry
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import eigsh

from boldkit.errors import InputError
from boldkit.readers.disk import reading
from boldkit.readers.surfaces import hemispheres
from boldkit.storable import storable

FSAVERAGE = (10242, 2562, 642)
"""The vertices of fsaverage5, 4 and 3, each of which begins with those of the next."""
SPHERE_CENTRES = np.array([[-1000.0, 0, 0], [1000.0, 0, 0]])
"""So far from each other, and from the subcortex, that nothing round reaches from one to another."""


@storable
@dataclass(frozen=True, eq=False)
class Mesh:
    """The positions of both hemispheres' vertices, which smoothing, patches and pictures need."""

    points: np.ndarray
    """(3, vertices, 3): in the brain, on a sphere as large as each hemisphere, and as pictures show them."""
    n_left: int

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.points[0].tobytes()).hexdigest()[:20]

    @property
    def vertices(self) -> tuple[int, int]:
        return self.n_left, self.points.shape[1] - self.n_left

    @classmethod
    def read(cls, source: Any) -> "Mesh":
        """From the left and the right surface, or from either one with the other beside it."""
        given = [source] if isinstance(source, str | os.PathLike) else list(source)
        paths = [Path(file).expanduser() for file in given]
        if len(paths) > 2:
            raise InputError(f"--mesh is given {len(paths)} files. Give the left and the right surface.")
        sides = []
        for path, centre in zip(paths if paths[1:] else hemispheres(paths[0]), SPHERE_CENTRES, strict=True):
            with reading(path):
                points, faces = _read_side(path)
                sides.append([points, centre + _radius(points, faces) * _on_sphere(points, faces), points])
        return cls(np.concatenate(sides, axis=1, dtype=np.float32), len(sides[0][0]))


@cache
def fsaverage(n_vertices: int) -> Mesh:
    from nilearn.datasets import load_fsaverage

    meshes, sides = load_fsaverage("fsaverage5"), []
    for side, centre in zip(("left", "right"), SPHERE_CENTRES, strict=True):
        pial, white, sphere, inflated = (
            meshes[kind].parts[side] for kind in ("pial", "white_matter", "sphere", "inflated")
        )
        middle = (pial.coordinates + white.coordinates) / 2
        directions = sphere.coordinates / np.linalg.norm(sphere.coordinates, axis=1, keepdims=True)
        sides.append(
            np.array([middle, centre + _radius(middle, pial.faces) * directions, inflated.coordinates])
        )
    return Mesh(
        np.concatenate([points[:, :n_vertices] for points in sides], axis=1, dtype=np.float32), n_vertices
    )


def _read_side(path: Path) -> Any:
    if ".gii" in path.name:
        return nib.GiftiImage.from_filename(path).agg_data(("pointset", "triangle"))
    return read_geometry(path)


def _radius(points: np.ndarray, faces: np.ndarray) -> float:
    first, second, third = points[faces.T]
    return float(np.sqrt(np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / (8 * np.pi)))


def _on_sphere(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Unit vectors from the mesh's smoothest three functions, which unfold it."""
    edges = sparse.coo_matrix(
        (np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, axis=1).ravel())), (len(points),) * 2
    )
    roughness = laplacian((edges + edges.T).tocsc())
    smoothest = eigsh(roughness, 4, sigma=-1e-6, v0=points[:, 0].astype(float))[1][:, 1:]
    return np.asarray(smoothest / np.linalg.norm(smoothest, axis=1, keepdims=True))
