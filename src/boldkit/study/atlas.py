"""An image of labelled regions."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import nibabel as nib
import numpy as np

from boldkit.errors import InputError
from boldkit.readers.images import Volumes
from boldkit.readers.region_names import region_names
from boldkit.readers.sources import open_source
from boldkit.readers.surface_labels import ENDINGS, read_surface_labels
from boldkit.storable import encode, storable
from boldkit.study.grid import Cortex, Grid
from boldkit.study.spaces import Space
from boldkit.study.surface import Surface
from boldkit.study.volume import Volume

MAX_REGIONS = 2000


@storable
@dataclass(frozen=True, eq=False)
class Atlas:
    grid: Any
    volume: np.ndarray
    """Each voxel's label, and 0 outside every region."""
    names: dict[int, str] = field(default_factory=dict)
    """By label, from the atlas's label table."""
    structures: np.ndarray | None = None
    """On a surface, each labelled location's number among CIFTI's structures."""

    @classmethod
    def of(cls, space: Space, volume: np.ndarray) -> "Atlas":
        """With a label at each of the space's locations."""
        return cls(space.grid, volume, structures=space.structures if isinstance(space, Surface) else None)

    @classmethod
    def read(cls, source: Any) -> "Atlas":
        """From a path or a nibabel image of whole-number labels."""
        if isinstance(source, Atlas):
            return source
        if isinstance(source, nib.Cifti2Image) or str(source).endswith(ENDINGS):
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
        if not isinstance(image, Volumes) or image.n_frames != 1:
            raise InputError(f"{name} is not one 3D image. Give an atlas with a label in each voxel.")
        values, affine = next(iter(image.chunks()))[0].T, image.affine
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if np.abs(values - np.round(values)).max() > 0.01 or values.min() < 0:
            raise InputError(
                f"{name} holds values other than the labels 0, 1, 2 and so on. Give an atlas of labels, and "
                "resample it only by nearest neighbour."
            )
        atlas = cls(Grid.of(values.shape, affine), np.round(values).astype(np.int32))
        check_count(len(atlas.labels), name)
        if isinstance(source, str | os.PathLike):
            return replace(atlas, names=region_names(Path(source), atlas.labels.tolist()))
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
            return nib.Nifti1Image(self.volume, self.grid.affine)
        return self.space.image(self.volume[self.space.voxels])

    def on(self, grid: Any, places: np.ndarray) -> np.ndarray:
        """The labels at some places of a scan's grid or cortex."""
        own, is_surface = self.grid, isinstance(grid, Cortex)
        if not is_surface and isinstance(own, Grid):
            return self.at(grid.coordinates(places))
        if not is_surface or not isinstance(own, Cortex) or grid.vertices != own.vertices:
            raise InputError(
                f"The atlas is on {own}, and the scans are on {grid}. Use an atlas of "
                "the scans' own mesh or grid."
            )
        labels, deep = self.volume[places.clip(max=own.n_vertices - 1)], places >= own.n_vertices
        labels[deep] = 0
        if grid.subcortex and own.subcortex:
            below = Atlas(own.subcortex, self.volume[own.n_vertices :].reshape(own.subcortex.shape))
            labels[deep] = below.on(grid.subcortex, places[deep] - own.n_vertices)
        return labels

    def at(self, coordinates: np.ndarray) -> np.ndarray:
        """The label nearest to each of (points, 3) positions in millimetres."""
        voxels, inside = self.grid.nearest(coordinates)
        return np.asarray(self.volume.flat[voxels] * inside, dtype=np.int32)


def check_count(regions: int, name: str) -> None:
    if not 2 <= regions <= MAX_REGIONS:
        raise InputError(f"{name} has {regions} regions. Use an atlas of 2 to {MAX_REGIONS}.")
