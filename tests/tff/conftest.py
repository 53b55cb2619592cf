import nibabel as nib
import numpy as np
import pytest

from boldkit.loading import as_study

SHAPE = (6, 7, 5)
FIRST, SECOND = np.s_[:2, :2, :2], np.s_[4:, 5:, 3:]


def cohort(effect, count, seed=0, frames=60, shape=SHAPE):
    """People with their own anatomy and two active corners, and how strongly each has the effect."""
    rng = np.random.default_rng(seed)
    levels, images = np.arange(count) % 2, []
    for level in levels:
        first, second = 2 * rng.standard_normal((2, frames))
        if effect == "coupling" and level:
            second = 0.8 * first + 0.6 * second
        volume = rng.standard_normal((*shape, frames)) + rng.normal(1000, 10, (*shape, 1))
        volume[FIRST] += first * (1 + level * (effect == "amplitude")) + 40 * level * (effect == "anatomy")
        volume[SECOND] += second
        image = nib.Nifti1Image(volume[..., 0] if frames == 1 else volume, np.diag([8.0, 8, 8, 1]))
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4] = 2.0
        images.append(image)
    return as_study(images), levels


@pytest.fixture(scope="session")
def make_cohort():
    return cohort
