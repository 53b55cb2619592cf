"""Painted volumes: each atlas region filled with its series. They show nothing about anatomy."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.image import resample_img

from boldkit.files import write_image

BRIGHTNESS = 1000.0


def paint(scans: pd.DataFrame, atlas: Path, ids: np.ndarray, voxel_mm: float, folder: Path) -> pd.DataFrame:
    """The manifest of these scans as volumes, written where they are missing. `ids` labels the columns."""
    coarse = resample_img(atlas, np.eye(3) * voxel_mm, interpolation="nearest")
    labels = np.asarray(coarse.dataobj)
    columns = np.searchsorted(ids, labels[labels > 0])
    mask = folder / "mask.nii.gz"
    write_image(mask, nib.Nifti1Image((labels > 0).astype(np.uint8), coarse.affine))
    paths = [folder / f"{person}.nii.gz" for person in scans["participant_id"]]
    for source, path in zip(scans["path"], paths, strict=True):
        if not path.exists():
            series = np.load(source).astype(np.float32)
            volume = np.zeros((*labels.shape, len(series)), dtype=np.float32)
            volume[labels > 0] = BRIGHTNESS + series[:, columns].T
            write_image(path, nib.Nifti1Image(volume, coarse.affine))
    return scans.assign(path=paths, mask=mask)
