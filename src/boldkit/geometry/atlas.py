"""An atlas: an image of labelled regions, or a soft map for each region."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import joblib
import nibabel as nib
import numpy as np
from scipy import sparse

from boldkit.errors import InputError
from boldkit.geometry.soft_maps import Unmixing, as_rows, resampled, strongest
from boldkit.geometry.spaces import Space
from boldkit.geometry.surface import Hemispheres, Surface
from boldkit.geometry.volume import Volume
from boldkit.readers.disk import reading
from boldkit.readers.images import Volumes, load_image
from boldkit.readers.public_atlases import fetch_atlas
from boldkit.readers.region_names import distinct, region_names, region_networks
from boldkit.readers.sources import open_source
from boldkit.readers.surface_labels import ENDINGS, read_surface_labels
from boldkit.readers.surfaces import Layout, hemispheres
from boldkit.storable import encode, storable
from boldkit.study.grid import Cortex, Grid

MAX_REGIONS = 2000
_TEMPLATE = re.compile(r"^(?!sub-).*(tpl-|mni|talairach|icbm|colin|fsaverage|fs_?lr)", re.IGNORECASE)


@storable
@dataclass(frozen=True, eq=False)
class Atlas:
    """A parcellation: the region that each voxel or vertex belongs to.

    `Atlas.read` takes whatever `--atlas` does. `Parcels` uses an atlas to turn scans into region series.
    """

    grid: Any
    volume: np.ndarray
    """Each voxel's label, and 0 outside every region."""
    names: dict[int, str] = field(default_factory=dict)
    """By label, from the atlas's label table."""
    structures: np.ndarray | None = None
    """On a surface, each labelled location's number among CIFTI's structures."""
    in_template: bool = field(default=False, metadata={"stored": False})
    """Whether its name says that it is a template's, and so fits nobody's own space."""
    networks: dict[int, str] = field(default_factory=dict)
    """By label, where its table has them."""

    @classmethod
    def of(cls, space: Space, volume: np.ndarray) -> "Atlas":
        """With a label at each of the space's locations."""
        return cls(space.grid, volume, structures=space.structures if isinstance(space, Surface) else None)

    @classmethod
    def read(cls, source: Any) -> "Atlas":
        """From a path, a nibabel image, or the name of an atlas that nilearn fetches."""
        if isinstance(source, Atlas):
            return source
        if not isinstance(source, str | os.PathLike):
            return cls._of_image(source)
        path = Path(source)
        if not (os.path.lexists(path) or path.suffix or len(path.parts) > 1):
            maps, names = fetch_atlas(str(path))
            atlas = cls._of_image(maps)
            names = {label: names[label] for label in atlas.labels.tolist() if label in names}
            return replace(atlas, names=distinct(names), in_template=True)
        return replace(cls._of_image(source), in_template=bool(_TEMPLATE.search(path.name)))

    @classmethod
    def _of_image(cls, source: Any) -> "Atlas":
        is_cifti = isinstance(source, nib.Cifti2Image)
        if is_cifti and isinstance(source.header.get_axis(0), nib.cifti2.ScalarAxis):
            return SoftAtlas.of_surface(source, "The atlas")
        if str(source).endswith(".dscalar.nii"):
            return SoftAtlas.of_surface(load_image(Path(source)), str(source))
        if str(source).endswith((".func.gii", ".shape.gii")):
            left, right = map(load_image, hemispheres(Path(source)))
            if len(left.darrays) > 1:
                return SoftAtlas.of_surface(Hemispheres(left, right, {}), str(source))
        if is_cifti or str(source).endswith(ENDINGS):
            layout, labels, names = read_surface_labels(
                source if isinstance(source, nib.Cifti2Image) else Path(source)
            )
            grid = Cortex.of(layout, "gifti" if str(source).endswith(ENDINGS[1:]) else "cifti", str(source))
            volume, kept = np.zeros(grid.shape, np.int32), np.flatnonzero((labels > 0) & (layout.places >= 0))
            volume[layout.places[kept]] = labels[kept]
            check_count(len(names), str(source))
            return cls(grid, volume, names, layout.structures[kept[layout.places[kept].argsort()]])
        name = "The atlas" if isinstance(source, nib.spatialimages.SpatialImage) else str(source)
        image = open_source(Path(source) if isinstance(source, str | os.PathLike) else source, name)
        if not isinstance(image, Volumes):
            raise InputError(f"{name} is no image. Give an atlas of labels, or a 4D image of maps.")
        atlas = cls._of_labels(image, name) if image.n_frames == 1 else SoftAtlas.of_volumes(image, name)
        if isinstance(source, str | os.PathLike):
            names = region_names(Path(source), atlas.labels.tolist(), by_row=image.n_frames > 1)
            return replace(atlas, names=names, networks=region_networks(Path(source), atlas.labels.tolist()))
        return atlas

    @staticmethod
    def _of_labels(image: Volumes, name: str) -> "Atlas":
        values = np.nan_to_num(next(iter(image.chunks()))[0].T, posinf=0, neginf=0)
        if np.abs(values - np.round(values)).max() > 0.01 or values.min() < 0:
            raise InputError(
                f"{name} holds values other than the labels 0, 1, 2 and so on. Give an atlas of labels, and "
                "resample it only by nearest neighbour."
            )
        atlas = Atlas(Grid.of(values.shape, image.affine, image.is_mni), np.round(values).astype(np.int32))
        check_count(len(atlas.labels), name)
        return atlas

    def name(self, label: int) -> str:
        return self.names.get(int(label), str(label))

    @cached_property
    def labels(self) -> np.ndarray:
        return np.unique(self.volume[self.volume > 0])

    @cached_property
    def key(self) -> str:
        """The same for atlases that divide the same places in the same way."""
        arrays: dict[str, np.ndarray] = {}
        return str(joblib.hash([self.volume, encode(self.grid, arrays), arrays]))

    @cached_property
    def space(self) -> Space:
        places = np.flatnonzero(self.volume)
        return (
            Volume(self.grid, places)
            if self.structures is None
            else Surface(self.grid, places, self.structures)
        )

    @property
    def image(self) -> Any:
        if self.structures is None:
            return self.grid.image(self.volume)
        return self.space.image(self.volume[self.space.voxels])

    def on(self, grid: Any, places: np.ndarray) -> np.ndarray:
        """The labels at some places of a scan's grid or cortex."""
        atlas_grid, is_surface = self.grid, isinstance(grid, Cortex)
        if not is_surface and isinstance(atlas_grid, Grid):
            return self.at(grid.coordinates(places))
        if not is_surface or not isinstance(atlas_grid, Cortex) or grid.vertices != atlas_grid.vertices:
            raise InputError(
                f"The atlas is on {atlas_grid}, and the scans are on {grid}. Use an atlas of "
                "the scans' own mesh or grid."
            )
        labels, deep = (
            self.volume[places.clip(max=atlas_grid.n_vertices - 1)],
            places >= atlas_grid.n_vertices,
        )
        labels[deep] = 0
        if grid.subcortex and atlas_grid.subcortex:
            below = Atlas(
                atlas_grid.subcortex, self.volume[atlas_grid.n_vertices :].reshape(atlas_grid.subcortex.shape)
            )
            labels[deep] = below.on(grid.subcortex, places[deep] - atlas_grid.n_vertices)
        return labels

    def at(self, coordinates: np.ndarray) -> np.ndarray:
        """The label nearest to each of (points, 3) positions in millimetres."""
        voxels, inside = self.grid.nearest(coordinates)
        return np.asarray(self.volume.flat[voxels] * inside, dtype=np.int32)


@storable
@dataclass(frozen=True, eq=False)
class SoftAtlas(Atlas):
    """Maps that may overlap, labelled from 1. Series come from the maps, and `volume` draws the strongest."""

    weights: tuple[np.ndarray, ...] = ()
    """The values, places and starts of the maps, as rows of a sparse matrix."""

    @classmethod
    def of_volumes(cls, image: Volumes, name: str) -> "SoftAtlas":
        check_count(image.n_frames, name)
        maps = as_rows((frame.T for chunk in image.chunks() for frame in chunk), name)
        volume = strongest(maps).reshape(image.shape)
        grid = Grid.of(image.shape, image.affine, image.is_mni)
        return cls(grid, volume, weights=(maps.data, maps.indices, maps.indptr))

    @classmethod
    def of_surface(cls, image: Any, name: str) -> "SoftAtlas":
        """From CIFTI scalar maps, or from `Hemispheres`."""
        with reading(name):
            titles = (
                [array.meta.get("Name", "") for array in image.left.darrays]
                if isinstance(image, Hemispheres)
                else list(map(str, image.header.get_axis(0).name))
            )
            check_count(len(titles), name)
            space = Surface.of_image(image)
            maps = as_rows(space.all_maps(image), name)
        weights = maps.data, space.voxels[maps.indices].astype(np.int32), maps.indptr
        volume = np.zeros(space.grid.shape, np.int32)
        volume[space.voxels] = labels = strongest(maps)
        names = (
            distinct(dict(enumerate(titles, 1)))
            if all(re.search(r"[^\d\s]", title) for title in titles)
            else {}
        )
        grid = replace(space.grid, may_be_fsaverage=not re.search("fs_?LR", Path(name).name))
        return cls(grid, volume, names, space.structures[labels > 0], weights=weights)

    @cached_property
    def maps(self) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.weights, (len(self.weights[2]) - 1, self.volume.size))

    @cached_property
    def labels(self) -> np.ndarray:
        return np.arange(1, len(self.weights[2]))

    @cached_property
    def key(self) -> str:
        return str(joblib.hash([self.weights, str(self.grid), getattr(self.grid, "rows", None)]))

    @property
    def image(self) -> Any:
        if self.structures is not None:
            models = self.grid.brain_models or Layout.of_hemispheres(*self.grid.vertices)
            order = models.places.argsort()
            space = Surface(self.grid, models.places[order], models.structures[order])
            return space.image(self.maps[:, space.voxels].toarray())
        maps = np.moveaxis(self.maps.toarray().reshape(-1, *self.grid.shape), 0, -1)
        return self.grid.image(maps)

    def unmixing(self, grid: Any, places: np.ndarray) -> Unmixing:
        """From values at some places of a scan's grid to each map's, by least squares within those places."""
        return _unmixing(self, grid, places.astype(np.int64).tobytes())


@lru_cache(maxsize=2)
def _unmixing(atlas: SoftAtlas, grid: Any, places: bytes) -> Unmixing:
    return Unmixing(_maps_on(atlas, grid)[:, np.frombuffer(places, np.int64)].tocsr())


@lru_cache(maxsize=4)
def _maps_on(atlas: SoftAtlas, grid: Any) -> sparse.csc_matrix:
    atlas_grid, maps = atlas.grid, atlas.maps
    if isinstance(atlas_grid, Grid):
        return resampled(maps, atlas_grid, grid).tocsc()
    if grid.subcortex and atlas_grid.subcortex:
        deep = resampled(maps[:, atlas_grid.n_vertices :], atlas_grid.subcortex, grid.subcortex)
    else:
        deep = sparse.csr_matrix((maps.shape[0], grid.shape[0] - grid.n_vertices))
    return sparse.hstack([maps[:, : atlas_grid.n_vertices], deep], format="csc")


def check_count(regions: int, name: str) -> None:
    if not 2 <= regions <= MAX_REGIONS:
        raise InputError(f"{name} has {regions} regions. Use an atlas of 2 to {MAX_REGIONS}.")
