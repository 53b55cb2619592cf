"""Maps as files, in the format of the data that they were made from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd

from boldkit.files import write_image, write_table
from boldkit.geometry.surface import Hemispheres

ENDINGS = (".nii.gz", ".dscalar.nii", "_hemi-L.shape.gii", "_hemi-R.shape.gii")


def write_map(stem: Path, image: Any, names: Sequence[str] = ()) -> str:
    """Returns the name of the file, or of the left one of two. Surface formats keep their maps' `names`."""
    volume, cifti, left, right = (stem.with_name(stem.name + ending) for ending in ENDINGS)
    if isinstance(image, pd.DataFrame):
        write_table(path := stem.with_name(f"{stem.name}.tsv"), image)
    elif isinstance(image, Hemispheres):
        for side in (image.left, image.right):
            for array, name in zip(side.darrays, _names(stem, len(side.darrays), names), strict=True):
                array.meta["Name"] = name
        write_image(path := left, image.left)
        write_image(right, image.right)
    elif isinstance(image, nib.Cifti2Image):
        named = zip(
            image.header.get_index_map(0).named_maps, _names(stem, image.shape[0], names), strict=True
        )
        for named_map, name in named:
            named_map.map_name = name
        write_image(path := cifti, image)
    else:
        write_image(path := volume, image)
    return path.name


def _names(stem: Path, count: int, given: Sequence[str]) -> Sequence[str]:
    return given or ([stem.name] if count == 1 else [f"{stem.name}-{place}" for place in range(count)])


def read_map(stem: Path) -> Any:
    """An image that `write_map` wrote, or None."""
    volume, cifti, left, right = (stem.with_name(stem.name + ending) for ending in ENDINGS)
    if left.exists():
        return Hemispheres(nib.load(left), nib.load(right), {})
    return next((nib.load(path, mmap=False) for path in (volume, cifti) if path.exists()), None)
