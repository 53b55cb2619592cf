import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.image import smooth_img

from boldkit.errors import InputError
from boldkit.geometry import Volume
from boldkit.loading import as_study, load_study
from boldkit.study import writing
from tests.scan_files import AFFINE, bold, image, save, told, volumes

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

SHAPE = (14, 14, 12, 10)
BRAIN = np.square(np.indices(SHAPE[:3]) - 6).sum(axis=0) < 22
NOISE = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)


def head(inside, outside):
    return np.where(BRAIN[..., None], inside, outside).astype(np.float32)


def shifted(x):
    return AFFINE + np.eye(4, k=3) * x


@pytest.mark.parametrize(
    "values",
    [
        head(1000 + 10 * NOISE, 0),
        head(1000 + 10 * NOISE, np.nan),
        head(1000 + 10 * NOISE, np.inf),
        head(1000 + 10 * NOISE, np.abs(30 * NOISE)),
        head(1000 + 10 * NOISE, 10 * NOISE),
        head(1000 + 10 * NOISE, 5),
        head(NOISE, 0),
        head(NOISE - 50, np.nan),
        head(1000 + 10 * NOISE, np.abs(30 * NOISE))[..., 0],
    ],
)
def test_the_automatic_mask_finds_the_brain(values):
    np.testing.assert_array_equal(as_study([image(values)])[0].voxels, np.flatnonzero(BRAIN))


@given(st.sampled_from(["normal", "random", "exponential"]), st.integers(0, 99), st.sampled_from([1, 2, 7]))
def test_an_image_that_is_all_brain_keeps_every_voxel(distribution, seed, depth):
    values = getattr(np.random.default_rng(seed), distribution)(size=(5, 6, depth, 8))
    assert len(as_study([image(values)])[0].voxels) == 30 * depth


def test_later_frames_change_neither_the_mask_nor_earlier_uncleaned_frames():
    values = head(1000 + 10 * NOISE, np.abs(30 * NOISE))
    altered = values.copy()
    altered[..., 3:] = 1000 + 100 * NOISE[..., 3:]
    one, other = as_study([image(values), image(altered)], {"voxel_size": 4, "smoothing": 5})
    np.testing.assert_array_equal(one.voxels, other.voxels)
    np.testing.assert_allclose(one.uncleaned(0, 3), other.uncleaned(0, 3), atol=0.1)


@pytest.mark.parametrize("options", [{"voxel_size": 2}, {"voxel_size": 7}, {"smoothing": 8}])
def test_what_lies_outside_the_brain_is_never_averaged_in(tmp_path, options):
    values = head(np.full(SHAPE, 500), np.nan)
    values[6, 6, 6, 8] = np.inf
    path, everything = save(tmp_path / "a.nii", values), image(np.ones(SHAPE[:3]))
    for mask in (None, everything):
        np.testing.assert_allclose(load_study(path, mask=mask, **options)[0].uncleaned(), 500, rtol=1e-5)
    assert "1 voxel with NaN or infinity" in told(path, "warning")


def test_constant_voxels_stay_with_z_scores_of_0_and_are_counted(tmp_path):
    values = bold()
    values[0, 0, :2] = 1234.567
    values[0, 0, 2] = 1000 + 0.1 * np.arange(12)
    (scan,) = load_study(save(tmp_path / "a.nii", values))
    assert len(scan.voxels) == 120 and np.isfinite(scan.stored).all()
    assert not scan.stored[:, :3].any() and not scan.std[:3].any()
    assert "3 constant voxels of 120" in told(tmp_path, "warning")


def test_a_3d_image_is_one_frame_held_in_the_mean():
    (scan,) = as_study([image(bold()[..., 0])])
    assert (scan.n_frames, scan.tr, scan.stored.any(), scan.std.any()) == (1, None, False, False)
    np.testing.assert_array_equal(scan.mean, bold()[..., 0].ravel())
    np.testing.assert_array_equal(scan.uncleaned()[0], scan.mean)


def test_resampling_to_coarser_voxels_averages_blocks():
    values, affine = bold(shape=(6, 4, 4, 5)), np.diag([3.0, 3, 3, 1])
    affine[:3, 3] = -1.5
    (scan,) = as_study([image(values, affine)], {"voxel_size": 6})
    np.testing.assert_array_equal(scan.grid.affine, np.diag([6, 6, 6, 1]))
    np.testing.assert_allclose(
        volumes(scan), values.reshape(3, 2, 2, 2, 2, 2, 5).mean(axis=(1, 3, 5)), atol=0.05
    )


@given(st.floats(-9, 9), st.sampled_from([2, 3, 4.5, 8]), st.floats(-0.4, 0.4))
def test_resampled_voxels_lie_on_one_lattice_and_keep_their_place(offset, size, angle):
    turn = np.eye(4)
    turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    affine = turn @ shifted(offset)
    x = np.einsum("a,axyz->xyz", affine[0, :3], np.indices(SHAPE[:3])) + affine[0, 3]
    (scan,) = as_study([image(1000 + x, affine)], {"voxel_size": size})
    places = scan.grid.coordinates(scan.voxels)
    np.testing.assert_allclose(places / size, np.round(places / size), atol=1e-4)
    assert np.median(np.abs(scan.mean - 1000 - places[:, 0])) < 0.6


@given(st.floats(-8, 8), st.sampled_from([2, 3, 8]))
def test_a_single_slice_stays_one(height, size):
    affine = AFFINE.copy()
    affine[2, 3] = height
    (scan,) = as_study([image(bold(shape=(8, 8, 1, 5)), affine)], {"voxel_size": size})
    assert scan.grid.shape[2] == 1 and len(scan.voxels) >= 4


def test_smoothing_is_nilearns():
    (scan,) = as_study([image(bold())], {"smoothing": 6})
    np.testing.assert_allclose(volumes(scan), smooth_img(image(bold()), 6).get_fdata(), atol=0.05)


def test_blocks_of_voxels_give_what_the_whole_does(tmp_path, monkeypatch):
    path = save(tmp_path / "data" / "a.nii.gz")
    (whole,) = load_study(path)
    monkeypatch.setattr(writing, "_BLOCK_VALUES", 12 * 50)
    monkeypatch.setattr("boldkit.readers.images._CHUNK_VALUES", 120 * 5)
    (in_blocks,) = load_study(path, out=tmp_path / "study")
    assert in_blocks.fingerprint == whole.fingerprint
    np.testing.assert_allclose(in_blocks.stored, whole.stored, atol=2e-3)
    np.testing.assert_allclose(in_blocks.uncleaned(), whole.uncleaned(), atol=0.1)


def test_masks_and_other_grids_are_aligned_by_the_affine(tmp_path):
    values = head(1000 + 10 * NOISE, 0)
    rolled = image(np.roll(values, -1, axis=0), shifted(3))
    one, other = as_study([image(values), rolled])
    np.testing.assert_allclose(Volume.learn([one]).view(other).signal(), one.signal(), atol=0.02)

    mask = image(np.roll(BRAIN, -1, axis=0).astype(np.uint8), shifted(3))
    path = save(tmp_path / "a.nii", bold(shape=SHAPE))
    np.testing.assert_array_equal(load_study(path, mask=mask)[0].voxels, np.flatnonzero(BRAIN))
    with pytest.raises(InputError, match="not registered"):
        load_study(path, mask=image(BRAIN.astype(np.uint8), shifted(500)))


@pytest.mark.parametrize(("roll", "shift"), [(0, 35), (7, 0)])
def test_scans_that_barely_overlap_are_refused_as_not_registered(tmp_path, roll, shift):
    for name in "ab":
        save(tmp_path / f"{name}.nii", head(bold(ord(name), SHAPE), 0))
    save(tmp_path / "c.nii", np.roll(head(bold(shape=SHAPE), 0), roll, axis=0), affine=shifted(shift))
    with pytest.raises(InputError, match=r"c\.nii .* not registered"):
        load_study(tmp_path)
    assert len(load_study(tmp_path, skip_bad=True)) == 2
