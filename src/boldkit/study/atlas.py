"""An image of labelled regions."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine

from boldkit.errors import InputError
from boldkit.readers.images import Volumes
from boldkit.readers.region_names import region_names
from boldkit.readers.sources import open_source
from boldkit.storable import storable
from boldkit.study.grid import Grid

MAX_REGIONS = 2000


@storable
@dataclass(frozen=True, eq=False)
class Atlas:
    grid: Grid
    volume: np.ndarray
    """Each voxel's label, and 0 outside every region."""
    names: dict[int, str] = field(default_factory=dict)
    """By label, from the atlas's label table."""

    @classmethod
    def read(cls, source: Any) -> "Atlas":
        """From a path or a nibabel image of whole-number labels."""
        if isinstance(source, Atlas):
            return source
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

    def at(self, coordinates: np.ndarray) -> np.ndarray:
        """The label nearest to each of (points, 3) positions in millimetres."""
        position = np.round(apply_affine(np.linalg.inv(self.grid.affine), coordinates), 3)
        nearest = np.floor(position + 0.5).astype(int)
        inside = ((nearest >= 0) & (nearest < self.grid.shape)).all(axis=1)
        labels = np.zeros(len(nearest), dtype=np.int32)
        labels[inside] = self.volume[tuple(nearest[inside].T)]
        return labels


def check_count(regions: int, name: str) -> None:
    if not 2 <= regions <= MAX_REGIONS:
        raise InputError(f"{name} has {regions} regions. Use an atlas of 2 to {MAX_REGIONS}.")
