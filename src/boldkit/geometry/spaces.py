"""The kinds of dense geometry, and which one some scans or a map have."""

from collections.abc import Sequence
from typing import Any

import nibabel as nib
import numpy as np

from boldkit.errors import InputError
from boldkit.geometry.surface import Surface
from boldkit.geometry.volume import Volume
from boldkit.identifiers import identity
from boldkit.readers.headers import claims_mni
from boldkit.study.grid import Cortex, Grid
from boldkit.study.scan import Scan

Space = Volume | Surface


def require_template(scans: Sequence[Scan], needed_by: str = "") -> None:
    """Refuse scans in their own space, if they are of several people or something else needs a template."""
    if (native := next((scan for scan in scans if scan.own_space), None)) is None:
        return
    if needed_by or len({identity(scan.participant_id) for scan in scans}) > 1:
        raise InputError(
            f"{native.name} is in its person's own space ({native.own_space}), and is not registered to "
            f"{needed_by or 'the other people'}. Preprocess the scans into a template's space, as fMRIPrep's "
            "--output-spaces MNI152NLin2009cAsym does, or give region series from each person's own atlas."
        )


def learn_dense(scans: Sequence[Scan]) -> Space:
    require_template(scans)
    return (Surface if isinstance(scans[0].grid, Cortex) else Volume).learn(scans)


def own_space(scan: Scan) -> Space:
    if isinstance(scan.grid, Cortex):
        return Surface(scan.grid, scan.voxels, scan.structures)
    return Volume(scan.grid, scan.voxels)


def space_of_image(image: Any) -> Space:
    """Every location of a map."""
    if not isinstance(image, nib.Nifti1Image):
        return Surface.of_image(image)
    return Volume(Grid.of(image.shape, image.affine, claims_mni(image)), np.arange(np.prod(image.shape[:3])))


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
