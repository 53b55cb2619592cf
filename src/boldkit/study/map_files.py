"""Maps as files, in the format of the data that they were made from."""

from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd

from boldkit.files import write_image, write_table
from boldkit.study.surface import Hemispheres

ENDINGS = (".nii.gz", ".dscalar.nii", "_hemi-L.shape.gii", "_hemi-R.shape.gii")


def write_map(stem: Path, image: Any) -> str:
    """Returns the name of the file, or of the left one of two."""
    volume, cifti, left, right = (stem.with_name(stem.name + ending) for ending in ENDINGS)
    if isinstance(image, pd.DataFrame):
        write_table(path := stem.with_name(f"{stem.name}.tsv"), image)
    elif isinstance(image, Hemispheres):
        write_image(path := left, image.left)
        write_image(right, image.right)
    else:
        write_image(path := cifti if isinstance(image, nib.Cifti2Image) else volume, image)
    return path.name


def read_map(stem: Path) -> Any:
    """An image that `write_map` wrote, or None."""
    volume, cifti, left, right = (stem.with_name(stem.name + ending) for ending in ENDINGS)
    if left.exists():
        return Hemispheres(nib.load(left), nib.load(right), {})
    return next((nib.load(path, mmap=False) for path in (volume, cifti) if path.exists()), None)
