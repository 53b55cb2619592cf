"""Volumes that are averaged within regions as they are read."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import boldkit
from boldkit.geometry import Atlas, Parcels
from tests.scan_files import image

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


@pytest.mark.parametrize(
    "options",
    [{}, {"drop_frames": 3, "smoothing": 6}, {"high_pass": 0.02, "resample_tr": 3}, {"voxel_size": 5}],
)
def test_regions_have_the_series_that_they_would_have_from_the_voxels(options):
    rng = np.random.default_rng(0)
    values = rng.normal(rng.uniform(900, 1100, (8, 8, 8, 1)), 5, (8, 8, 8, 40)).astype("f")
    values[..., 0] += 500 * ("drop_frames" in options)
    values[..., 20], values[1, 1, 1, 7] = 0, np.nan
    scan = image(values)
    atlas = Atlas.read(nib.Nifti1Image(np.indices((8, 8, 8))[0].astype(np.int16) // 2, scan.affine))
    (whole,), (averaged,) = (
        boldkit.load_study([scan], tr=2, averaged_in=regions, **options) for regions in (None, atlas)
    )
    regions = Parcels.of([whole], atlas)
    assert averaged.kept_frames.shape[1] <= 4 + 32 and averaged.fingerprint == whole.fingerprint
    np.testing.assert_allclose(*regions.series([whole, averaged], scaled=True), atol=5e-3)
    np.testing.assert_allclose(regions.signal(whole), regions.signal(averaged), atol=5e-3)
    np.testing.assert_allclose(whole.mean, averaged.mean, rtol=1e-6)


def test_a_model_of_voxels_can_join_a_comparison_that_kept_none(tiny_manifest, tmp_path, capsys):
    scan = nib.load(tiny_manifest.parent / pd.read_csv(tiny_manifest, sep="\t")["path"][0])
    atlas = nib.Nifti1Image(1 + np.indices(scan.shape[:3])[1].astype(np.int16), scan.affine)

    def predicted(*models, out=tmp_path):
        found = boldkit.compare(tiny_manifest, "group", models, out, atlas=atlas, folds=2, jobs=1).predictions
        return found.query("model in ('tangent', 'mean-image')")["p_patient"].to_numpy()

    alone = predicted("tangent")
    np.testing.assert_array_equal(predicted("tangent", "voxel-linear"), alone)
    np.testing.assert_allclose(predicted("tangent", "voxel-linear", out=None), alone, atol=2e-3)
