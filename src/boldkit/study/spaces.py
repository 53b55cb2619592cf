"""The kinds of dense geometry, and which one some scans or a map have."""

from collections.abc import Sequence
from typing import Any

import nibabel as nib
import numpy as np

from boldkit.study.grid import Cortex, Grid
from boldkit.study.scan import Scan
from boldkit.study.surface import Surface
from boldkit.study.volume import Volume

Space = Volume | Surface


def learn_dense(scans: Sequence[Scan]) -> Space:
    return (Surface if isinstance(scans[0].grid, Cortex) else Volume).learn(scans)


def own_space(scan: Scan) -> Space:
    if isinstance(scan.grid, Cortex):
        return Surface(scan.grid, scan.voxels, scan.structures)
    return Volume(scan.grid, scan.voxels)


def space_of_image(image: Any) -> Space:
    """Every location of a map."""
    if not isinstance(image, nib.Nifti1Image):
        return Surface.of_image(image)
    return Volume(Grid.of(image.shape, image.affine), np.arange(np.prod(image.shape[:3])))


def stacked(images: Sequence[Any]) -> Any:
    """One image that holds these maps."""
    space = space_of_image(images[0])
    return space.image(np.array([space.sampled(image) for image in images]))


def unstacked(image: Any) -> list[Any]:
    space = space_of_image(image)
    return (
        nib.four_to_three(image)
        if isinstance(space, Volume)
        else list(map(space.image, space.all_maps(image)))
    )
