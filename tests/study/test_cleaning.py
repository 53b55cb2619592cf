import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.signal import clean
from scipy.signal import detrend

from boldkit.errors import BoldkitWarning, InputError
from boldkit.loading import as_study, load_study
from boldkit.readers.confounds import MOTION
from boldkit.study import windows
from tests.scan_files import bold, save, told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

N_FRAMES = 90


def run_with(folder, table, values=None):
    values = bold(shape=(3, 3, 2, len(table))) if values is None else values
    path = save(folder / "sub-01_task-rest_space-MNI_desc-preproc_bold.nii.gz", values)
    table.to_csv(
        folder / "sub-01_task-rest_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a"
    )
    return path, values.reshape(-1, values.shape[-1]).T.astype(float)


@pytest.fixture
def table():
    """Like fMRIPrep's, with a first frame that is not steady and a jolt in frame 40."""
    kinds = ("", "_derivative1", "_power2", "_derivative1_power2")
    names = [name + kind for name in (*MOTION, "csf", "white_matter") for kind in kinds]
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(N_FRAMES, len(names))), columns=names)
    table = table.assign(cosine00=np.cos(np.arange(N_FRAMES) / 29), framewise_displacement=0.1, std_dvars=1.0)
    table.loc[0, table.columns.str.contains("derivative|displacement|dvars")] = np.nan
    table.loc[40, "framewise_displacement"] = 0.9
    return table.assign(non_steady_state_outlier00=np.eye(N_FRAMES)[0])


def assert_as_nilearn(path, frames, strategy, detrend=True):
    # Ours are the same whatever nilearn's release, whose own defaults were 0.2 and 3 before 0.13.
    limits = {"fd_threshold": 0.5, "std_dvars_threshold": 1.5} if strategy == "scrubbing" else {}
    confounds, kept = load_confounds_strategy(str(path), strategy, **limits)
    expected = clean(frames, confounds=confounds, sample_mask=kept, detrend=detrend, standardize=None)
    (scan,) = load_study(path, confounds=strategy, detrend=detrend)
    kept = np.arange(len(frames)) if kept is None else kept
    np.testing.assert_array_equal(scan.frame_numbers, kept)
    np.testing.assert_allclose(scan.signal() - scan.mean, expected - expected.mean(axis=0), atol=0.1)
    np.testing.assert_allclose(scan.mean, frames[kept].mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(scan.uncleaned(), frames[kept], atol=0.1)
    return scan


@given(st.integers(3, 40), st.integers(0, 99), st.sampled_from([1e-6, 1, 1e6]))
def test_the_default_is_a_linear_detrend_that_can_be_undone(n_frames, seed, unit):
    series = (
        np.random.default_rng(seed).normal(size=(n_frames, 4)) + np.arange(n_frames)[:, None] + 50
    ) * unit
    (scan,) = as_study([series])
    np.testing.assert_allclose(scan.signal() - scan.mean, detrend(series, axis=0), atol=3e-3 * unit)
    np.testing.assert_allclose(scan.uncleaned(), series, atol=3e-3 * unit)
    np.testing.assert_allclose(scan.normalised().std(axis=0), 1, atol=2e-3)
    np.testing.assert_allclose(as_study([series], {"detrend": False})[0].signal(), series, atol=2e-2 * unit)


@pytest.mark.parametrize("strategy", ["simple", "scrubbing"])
@pytest.mark.parametrize("detrend", [True, False])
def test_strategies_clean_as_nilearn_does(tmp_path, table, strategy, detrend):
    assert assert_as_nilearn(*run_with(tmp_path, table), strategy, detrend).std.min() > 20


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        *[("test_desc-confounds_regressors", strategy) for strategy in ("simple", "scrubbing")],
        *[("test-v21_desc-confounds_timeseries", strategy) for strategy in ("simple", "compcor")],
    ],
)
@pytest.mark.parametrize("repeats", [1, 4])
def test_real_tables_clean_as_nilearn_does(real_data, tmp_path, name, strategy, repeats):
    """At their 30 rows the regressors explain nearly all, so the rows are also repeated to leave a signal."""
    specimen = real_data / "formats/fmriprep" / name
    table = pd.read_table(f"{specimen}.tsv")
    path, frames = run_with(tmp_path, pd.concat([table, *[table[1:]] * (repeats - 1)]))
    if strategy == "compcor":
        shutil.copy(f"{specimen}.json", tmp_path / "sub-01_task-rest_desc-confounds_timeseries.json")
    scan = assert_as_nilearn(path, frames, strategy)
    assert float(scan.labels["mean_fd"]) == pytest.approx(table["framewise_displacement"].mean(), rel=1e-5)
    assert repeats == 1 or scan.std.min() > 20


def test_thresholds_are_passed_and_recorded_and_no_window_spans_a_scrubbed_frame(tmp_path, table):
    path, _ = run_with(tmp_path, table)
    (scan,) = load_study(path, confounds="scrubbing")
    assert scan.preparation == {
        "detrend": True,
        "confounds": "scrubbing",
        "fd_threshold": 0.5,
        "dvars_threshold": 1.5,
    }
    assert set(range(N_FRAMES)) - set(scan.frame_numbers) == {0, 40}
    assert all(np.ptp(scan.frame_numbers[a:b]) == b - a - 1 for a, b in windows(scan, 20, 7))
    assert 40 in load_study(path, confounds="scrubbing", fd_threshold=1)[0].frame_numbers
    assert len(load_study(path, confounds="scrubbing", resample_tr=6)[0].segments()) == 2


def test_confounds_that_do_not_fit_are_refused(tmp_path, table):
    path, _ = run_with(tmp_path, table, bold(shape=(3, 3, 2, 86)))
    assert "has 90 rows, but its scan has 86 frames" in told(path, "error", confounds="simple")
    assert "has 90 rows, but its scan has 86 frames" in told(path, "warning")
    run_with(tmp_path, table[MOTION])
    assert 'does not have what confounds="simple" needs' in told(path, "error", confounds="simple")
    table.loc[7, "trans_x"] = np.nan
    run_with(tmp_path, table)
    assert "lacks a value in row 8" in told(path, "error", confounds="motion")
    assert "no table of confounds" in told(save(tmp_path / "other.nii"), "error", confounds="simple")


def test_a_manifests_own_regressors_and_dropped_frames(tmp_path):
    regressors, values = np.random.default_rng(0).normal(size=(30, 6)), bold(shape=(3, 3, 2, 30))
    np.savetxt(tmp_path / "motion.txt", regressors)
    rows = [["participant_id", "path", "confounds"], ["a", save(tmp_path / "a.nii", values), "motion.txt"]]
    (scan,) = load_study(write(tmp_path / "m.tsv", rows), confounds="all", drop_frames=4)
    expected = clean(values.reshape(-1, 30).T[4:], confounds=regressors[4:], standardize=None)
    np.testing.assert_allclose(scan.signal() - scan.mean, expected, atol=0.1)
    assert (scan.times[0], scan.labels) == (8, {})


def test_filtering_is_nilearns_and_cannot_be_undone(tmp_path, table):
    path, frames = run_with(tmp_path, table)
    band = {"high_pass": 0.01, "low_pass": 0.1}
    (scan,) = load_study(path, confounds="motion", **band)
    expected = clean(
        frames[1:], confounds=table[MOTION][1:], t_r=2, standardize=None, **band
    )  # steady frames
    np.testing.assert_allclose(scan.signal() - scan.mean, expected - expected.mean(axis=0), atol=0.1)
    with pytest.raises(InputError, match="cannot be undone"):
        scan.uncleaned()
    assert "below 0.25" in told(path, "error", low_pass=0.3)
    assert "too short to filter" in told(save(tmp_path / "short.nii"), "error", **band)


def test_a_scrubbed_frame_does_not_leak_through_the_filter(tmp_path, table):
    values = bold(shape=(3, 3, 2, N_FRAMES))
    (calm,) = load_study(run_with(tmp_path, table, values)[0], confounds="scrubbing", low_pass=0.2)
    values[..., 40] = 1e5
    (jolted,) = load_study(run_with(tmp_path, table, values)[0], confounds="scrubbing", low_pass=0.2)
    assert jolted.fingerprint != calm.fingerprint
    np.testing.assert_array_equal(jolted.stored, calm.stored)


def test_mixed_repetition_times_are_kept_with_a_warning_or_resampled(tmp_path):
    def wave(seconds):
        return 100 + np.sin(seconds * 2 * np.pi / 100)

    for name, tr in {"fast": 0.8, "same": 2.0, "slow": 3.0}.items():
        save(
            tmp_path / f"{name}.nii",
            np.broadcast_to(wave(np.arange(0, 200, tr)), (2, 2, 2, int(np.ceil(200 / tr)))),
            tr=tr,
        )
    with pytest.warns(BoldkitWarning, match="mixed repetition times"):
        assert [(scan.tr, scan.n_frames) for scan in load_study(tmp_path)] == [(0.8, 250), (2, 100), (3, 67)]
    for scan in load_study(tmp_path, resample_tr=2, detrend=False):
        assert (scan.tr, scan.n_frames) == (2, 100)
        np.testing.assert_allclose(scan.signal()[:, 0], wave(scan.times), atol=0.04)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"voxel_size": -2}, "above 0"),
        ({"voxel_size": 1e-3}, "the limit"),
        ({"smoothing": float("nan")}, "above 0"),
        ({"confounds": "aroma"}, "simple, scrubbing, compcor"),
        ({"fd_threshold": 0.2}, 'need confounds="scrubbing"'),
        ({"high_pass": 0.1, "low_pass": 0.01}, "must be below"),
        ({"drop_frames": 12}, "leave 0 of the 12 frames"),
        ({"voxelsize": 2}, "no option named voxelsize"),
    ],
)
def test_bad_options(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        load_study(save(tmp_path / "a.nii"), **options)
