"""The shape of the simulated brain: the ICBM 152 (2009) template that nilearn ships."""

from functools import cache

import nibabel as nib
import numpy as np
from scipy import ndimage

from boldkit.errors import InputError

_LOW_MM = np.array([-76.0, -110.0, -74.0])
_HIGH_MM = np.array([76.0, 78.0, 86.0])


def brain_mask(voxel_size: float) -> nib.Nifti1Image:
    inside = _sample(_template("brain_mask"), voxel_size) > 0.5
    return nib.Nifti1Image(inside.astype(np.uint8), _affine(voxel_size))


def grey_matter(voxel_size: float) -> np.ndarray:
    """The share of grey matter in each voxel of the mask's grid."""
    return _sample(_template("gm_template"), voxel_size)


@cache
def _template(name: str) -> tuple[np.ndarray, np.ndarray]:
    from nilearn import datasets

    image = getattr(datasets, f"load_mni152_{name}")()
    return image.get_fdata(dtype=np.float32)[::2, ::2, ::2].copy(), image.affine @ np.diag([2, 2, 2, 1])


def _affine(voxel_size: float) -> np.ndarray:
    if not 1 <= voxel_size <= 32:
        raise InputError(f"The voxel size is {voxel_size} mm. Simulate with one from 1 to 32.")
    return nib.affines.from_matvec(np.eye(3) * voxel_size, np.floor(_LOW_MM / voxel_size) * voxel_size)


def _sample(template: tuple[np.ndarray, np.ndarray], voxel_size: float) -> np.ndarray:
    values, source = template
    affine = _affine(voxel_size)
    shape = np.ceil((_HIGH_MM - affine[:3, 3]) / voxel_size).astype(int) + 1
    averaged = ndimage.uniform_filter(values, round(voxel_size / 2) | 1)
    to_source = np.linalg.inv(source) @ affine
    return np.asarray(ndimage.affine_transform(averaged, to_source, output_shape=tuple(shape), order=1))
