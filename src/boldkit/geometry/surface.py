"""The geometry of surface data: the vertices and subcortical voxels that a model works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import nibabel as nib
import numpy as np
from scipy import sparse

from boldkit.errors import InputError
from boldkit.geometry.dense import MIN_OVERLAP, Dense, grid_of
from boldkit.readers.surfaces import STRUCTURES, Layout
from boldkit.storable import storable
from boldkit.study import one_per_run
from boldkit.study.grid import Cortex
from boldkit.study.mesh import SPHERE_CENTRES
from boldkit.study.neighbours import Neighbours
from boldkit.study.scan import Scan

_FRAMES_TO_GROUP, _PROFILE = 400, 24
_TEMPLATE = "MayBeFsaverage"


@dataclass(frozen=True)
class Hemispheres:
    """A map as two GIFTI images."""

    left: Any
    right: Any
    extra: dict[str, Any]

    def get_fdata(self) -> np.ndarray:
        """(maps, vertices), the left ones first."""
        return np.hstack([[array.data for array in side.darrays] for side in (self.left, self.right)])


@storable
@dataclass(frozen=True, eq=False)
class Surface(Dense):
    """The same as `Volume` for CIFTI and GIFTI: a mask of vertices and subcortical voxels."""

    grid: Cortex
    structures: np.ndarray
    """(locations,) numbers among CIFTI's structures."""

    @classmethod
    def learn(cls, scans: Sequence[Scan]) -> "Surface":
        """The places that at least half of the scans cover."""
        stored, grid = one_per_run(scans), grid_of(scans[0])
        covered, structures = np.zeros(grid.shape, np.int32), np.zeros(grid.shape, np.uint8)
        for scan in stored:
            if grid_of(scan) != grid:
                raise other_mesh(scan, grid, "the first scan's")
            covered[scan.voxels] += 1
            structures[scan.voxels] = scan.structures
        places = np.flatnonzero(2 * covered >= len(stored))
        return cls(grid, places, structures[places])

    @classmethod
    def of_image(cls, image: Any) -> "Surface":
        if "space" in image.extra:
            return image.extra["space"]
        if isinstance(image, Hemispheres):
            sides = (len(side.darrays[0].data) for side in (image.left, image.right))
            layout, kind, notes = Layout.of_hemispheres(*sides), "gifti", image.left.meta
        else:
            layout, kind = Layout.of_axis(image.header.get_axis(1), "The map"), "cifti"
            notes = image.header.matrix.metadata or {}
        grid, order = (
            replace(Cortex.of(layout, kind), may_be_fsaverage=notes.get(_TEMPLATE) != "False"),
            layout.places.argsort(),
        )
        return cls(grid, layout.places[order], layout.structures[order])

    def check(self, scans: Sequence[Scan]) -> None:
        for scan in one_per_run(scans):
            if (overlap := self.view(scan).overlap) < MIN_OVERLAP:
                raise InputError(
                    f"{scan.name} has data at only {overlap:.0%} of the model's vertices. Leave it out."
                )

    def mixing(self, scan: Scan) -> sparse.csr_matrix:
        """A scan with a subcortex, where the model has none, keeps its vertices."""
        grid = grid_of(scan)
        if (
            not isinstance(grid, Cortex)
            or grid.vertices != self.grid.vertices
            or (grid.subcortex and self.grid.subcortex)
        ):
            raise other_mesh(scan, self.grid, "the model's")
        if (self.structures > 1).any():
            raise InputError(
                f"{scan.name} has no subcortex, which the model reads. Give CIFTI runs that have one, or fit "
                "the model on the cortex alone."
            )
        _, rows, columns = np.intersect1d(self.voxels, scan.voxels, assume_unique=True, return_indices=True)
        return sparse.csr_matrix(
            (np.ones(len(rows), "f"), (rows, columns)), (len(self.voxels), len(scan.voxels))
        )

    @cached_property
    def coordinates(self) -> Any:
        return self.grid.points(self.voxels)

    @cached_property
    def positions(self) -> Any:
        """Each hemisphere on a sphere of its own."""
        return self.grid.points(self.voxels, 1)

    @cached_property
    def spheres(self) -> list[tuple[np.ndarray, float]]:
        """Their centres and radii."""
        first = self.grid.points(np.array([0, self.grid.vertices[0]]), 1)
        return list(zip(SPHERE_CENTRES, np.linalg.norm(first - SPHERE_CENTRES, axis=1).tolist(), strict=True))

    @property
    def spacing(self) -> float:
        return 0.0 if self.positions is None else self._neighbours.spacing

    def image(self, values: np.ndarray) -> Any:
        """CIFTI scalar maps, or `Hemispheres`, of (locations,) or (maps, locations) values."""
        rows, grid = np.atleast_2d(values).astype(np.float32), self.grid
        notes = {_TEMPLATE: str(grid.may_be_fsaverage)}
        if grid.format == "cifti":
            written, columns = self._written
            filled = np.zeros((len(rows), written.n_locations), np.float32)
            filled[:, columns] = rows
            image = nib.Cifti2Image(
                filled, (nib.cifti2.ScalarAxis(list(map(str, range(len(rows))))), written.axis)
            )
            image.nifti_header.set_intent("ConnDenseScalar")
            image.header.matrix.metadata, image.extra["space"] = nib.cifti2.Cifti2MetaData(notes), self
            return image
        whole = np.zeros((len(rows), grid.n_vertices), np.float32)
        whole[:, self.voxels] = rows
        left, right = (
            nib.GiftiImage(
                meta=nib.gifti.GiftiMetaData(notes, AnatomicalStructurePrimary=side),
                darrays=[nib.gifti.GiftiDataArray(row, "shape") for row in part],
            )
            for side, part in zip(
                ("CortexLeft", "CortexRight"), np.split(whole, grid.vertices[:1], axis=1), strict=True
            )
        )
        return Hemispheres(left, right, {"space": self})

    @cached_property
    def _written(self) -> tuple["Surface", np.ndarray]:
        """The columns of a CIFTI map, in their order, and the column of each of these locations."""
        models, grid = self.grid.brain_models, self.grid
        if models and np.isin(self.voxels, models.places).all():
            places, structures = models.places, models.structures
        else:  # as Workbench orders them: by structure, and voxels with i fastest
            indices = np.zeros((self.n_locations, 3), int)
            if grid.subcortex:
                indices[self.structures > 1] = grid.subcortex.indices(
                    self.voxels[self.structures > 1] - grid.n_vertices
                )
            order = np.lexsort((*indices.T, self.structures))
            places, structures = self.voxels[order], self.structures[order]
        ascending = places.argsort()
        return Surface(grid, places, structures), ascending[
            np.searchsorted(places, self.voxels, sorter=ascending)
        ]

    def sampled(self, image: Any) -> np.ndarray:
        """(locations,) values of an image's first map."""
        return self.all_maps(image)[0]

    def all_maps(self, image: Any) -> np.ndarray:
        values, theirs = image.get_fdata().astype(np.float32), Surface.of_image(image)
        whole = np.zeros((len(values), max(self.grid.shape[0], theirs.grid.shape[0])), np.float32)
        places = slice(values.shape[1]) if isinstance(image, Hemispheres) else theirs._written[0].voxels
        whole[:, places] = values
        return whole[:, self.voxels]

    def layout(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"grid": self.grid}, {"voxels": self.voxels, "structures": self.structures}

    def patches(self, most: int, scans: Sequence[Scan] = ()) -> np.ndarray:
        """Neighbours along the cortex. Without a mesh, a hemisphere's locations with like signals."""
        if self.n_locations <= most:
            return np.arange(self.n_locations)
        points = self.positions if self.positions is not None else self._profiles(scans)
        size, patch_of, count = -(-self.n_locations // most), np.zeros(self.n_locations, int), 0
        for part in range(3):
            for members in _halved(points, np.flatnonzero(self.structures.clip(max=2) == part), size):
                patch_of[members], count = count, count + 1
        return patch_of

    def neighbours(self) -> sparse.csr_matrix | None:
        return None if self.positions is None else self._neighbours.averaging

    def blurred(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """(locations, …) values spread along the cortex, or without a mesh over a whole hemisphere."""
        if self.positions is None:
            parts = self.structures.clip(max=2)
            return (np.bincount(parts, values) / np.bincount(parts))[parts] if sigma_mm else values
        return self._neighbours.blurred(values, sigma_mm)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.positions)

    @cached_property
    def axis(self) -> Any:
        grid, deep = self.grid, self.structures > 1
        vertices = np.where(deep, -1, self.voxels - grid.vertices[0] * (self.structures == 1))
        voxels = np.full((len(deep), 3), -1)
        volume = {}
        if grid.subcortex and deep.any():
            voxels[deep] = grid.subcortex.indices(self.voxels[deep] - grid.n_vertices)
            volume = {"affine": grid.subcortex.affine, "volume_shape": grid.subcortex.shape}
        counts = dict(zip(STRUCTURES, grid.vertices, strict=False))
        return nib.cifti2.BrainModelAxis(
            np.array(STRUCTURES)[self.structures], voxels, vertices, nvertices=counts, **volume
        )

    def _profiles(self, scans: Sequence[Scan]) -> np.ndarray:
        if not scans:
            return np.arange(self.n_locations, dtype=float)[:, None]
        from sklearn.utils.extmath import randomized_svd  # slow to import

        some = [scans[place] for place in np.unique(np.linspace(0, len(scans) - 1, 20).astype(int))]
        views = map(self.view, some)
        frames = np.vstack([view.normalised(0, _FRAMES_TO_GROUP // len(some)) for view in views])
        _, sizes, rows = randomized_svd(frames, min(_PROFILE, len(frames)), n_iter=2, random_state=0)
        return np.asarray(rows.T * sizes)


def other_mesh(scan: Scan, expected: Cortex, whose: str) -> InputError:
    return InputError(
        f"{scan.name} is on {scan.grid}, and {whose} is {expected}. Use scans on one "
        "mesh, or choose with --space."
    )


def _halved(points: np.ndarray, members: np.ndarray, size: int) -> list[np.ndarray]:
    """Cut across the longest side until no part has more than `size` members."""
    if len(members) <= size:
        return [members] * bool(len(members))
    places = points[members]
    ranked = members[np.argsort(places[:, places.var(axis=0).argmax()], kind="stable")]
    parts = -(-len(members) // size)
    middle = len(members) * (parts // 2) // parts
    return _halved(points, ranked[:middle], size) + _halved(points, ranked[middle:], size)
