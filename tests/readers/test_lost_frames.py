"""Runs that a pipeline shortened or censored, and the head motion that it kept elsewhere."""

import numpy as np
import pandas as pd
import pytest

from boldkit import InputError, check, load_study, prepare
from boldkit.readers.confounds import MOTION
from boldkit.sampling import labelled
from tests.scan_files import bold, save, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
EVENTS = [["onset", "duration", "trial_type"], [10, 4, "face"], [20, 4, "house"]]
RUN = "sub-01/func/sub-01_task-a"


def derivative(root, pipeline, n_frames=17, **companions):
    """A raw run of 20 frames with its events, and what a pipeline made of it."""
    save(root / f"{RUN}_bold.nii.gz", bold(shape=(6, 5, 4, 20)))
    write(root / f"{RUN}_events.tsv", EVENTS)
    top = root / "derivatives/later"
    write(top / "dataset_description.json", {"GeneratedBy": [{"Name": pipeline}]})
    save(top / f"{RUN}_space-MNI_desc-denoised_bold.nii.gz", bold(shape=(6, 5, 4, n_frames)))
    for name, content in companions.items():
        ending = "space-MNI_desc-denoised_bold.json" if name == "sidecar" else f"{name}.tsv"
        write(top / f"{RUN}_{ending}", content)
    return top


def flags(*flagged, length=17):
    return [["framewise_displacement"], *([int(frame in flagged)] for frame in range(length))]


def test_dummy_scans_that_no_sidecar_records_move_the_clock(tmp_path):
    (scan,) = load_study(derivative(tmp_path, "XCP-D", 16, outliers=flags(1)))
    assert scan.times.tolist() == [6, *range(10, 40, 2)]


@pytest.mark.parametrize(
    "sidecar",
    [
        {"NumberOfDeletedVolumes": 3},
        {"Settings": {"start_idx": 3}},
        {"DummyTime": 6},
        {"tcat_remove_first_trs": 3},
    ],
)
def test_a_pipelines_own_key_counts_where_the_lengths_bear_it_out(tmp_path, sidecar):
    assert load_study(derivative(tmp_path, "other", sidecar=sidecar))[0].times[0] == 6


@pytest.mark.parametrize("pipeline", ["other", "XCP-D"])
def test_frames_lost_from_an_unknown_place_stop_only_what_needs_the_events(tmp_path, pipeline):
    prepare(derivative(tmp_path, pipeline), tmp_path / "prepared")
    with pytest.raises(InputError, match=r"has 17 frames.*has 20"):
        labelled(load_study(tmp_path / "prepared"), "trial_type")
    at_the_end = derivative(tmp_path, pipeline, sidecar={"NumberOfVolumesDiscardedByUser": 0})
    assert load_study(at_the_end)[0].times[0] == 0


def test_events_that_the_pipeline_moved_are_on_the_shorter_runs_clock(tmp_path):
    moved = [EVENTS[0], [4, 4, "face"], [14, 4, "house"]]
    assert load_study(derivative(tmp_path, "XCP-D", outliers=flags(), events=moved))[0].times[0] == 0


def test_fmripreps_confounds_give_the_length_and_the_motion_of_a_later_stage(tmp_path):
    top = derivative(tmp_path, "XCP-D", outliers=flags())
    (tmp_path / f"{RUN}_bold.nii.gz").unlink()
    earlier = tmp_path / "derivatives/fmriprep"
    write(earlier / "dataset_description.json", {"GeneratedBy": [{"Name": "fMRIPrep"}]})
    write(earlier / f"{RUN}_desc-confounds_timeseries.tsv", [["framewise_displacement"], *[[0.25]] * 20])
    (scan,) = load_study(top)
    assert (scan.times[0], scan.labels["mean_fd"]) == (6, "0.25")


def test_interpolated_frames_are_gaps(tmp_path):
    (scan,) = load_study(derivative(tmp_path, "XCP-D", 20, outliers=flags(4, 5, length=20)))
    assert scan.frame_numbers.tolist() == [0, 1, 2, 3, *range(6, 20)]


@pytest.mark.parametrize("ending", [".nii.gz", ".npy"])
@pytest.mark.parametrize("filling", ["zero", "nan", "mean"])
def test_frames_with_no_signal_are_gaps(tmp_path, ending, filling):
    values, kept = bold(shape=(6, 5, 4, 30)), np.r_[1:7, 9:30]
    values[..., [0, 7, 8]] = {"zero": 0, "nan": np.nan, "mean": values[..., kept].mean(-1)[..., None]}[
        filling
    ]
    series, path = values.reshape(-1, 30).T, tmp_path / f"scan{ending}"
    np.save(path, series) if ending == ".npy" else save(path, values)
    (scan,) = load_study(path, detrend=False)
    assert scan.frame_numbers.tolist() == kept.tolist() and scan.segments() == [(0, 6), (6, 27)]
    assert scan.signal() == pytest.approx(series[kept], abs=0.1)


def test_a_ramp_that_passes_through_its_mean_has_no_gap():
    assert load_study([1 + np.arange(21.0)[:, None] * np.arange(1, 9)], detrend=False)[0].n_frames == 21


STEPS = np.outer(np.arange(12), [0.1, 0, 0, 0.002, 0, 0]).tolist()  # 0.1 mm, and 0.1 mm at a radius of 50
TURNED = [row[3:] + row[:3] for row in STEPS]


@pytest.mark.parametrize(
    ("scan", "table", "rows"),
    [
        (
            f"{RUN}_desc-denoised_bold.nii.gz",
            f"{RUN}_motion.tsv",
            [["framewise_displacement"], *[[0.2]] * 12],
        ),
        (f"{RUN}_desc-denoised_bold.nii.gz", f"{RUN}_desc-filtered_motion.tsv", [MOTION, *STEPS]),
        (f"{RUN}_desc-preproc_bold.nii.gz", f"{RUN}_desc-FDPower_motion.1D", [[0.2]] * 12),
        ("p01/swrrest.nii", "p01/rp_rest.txt", STEPS),
        ("p01/rest_mcf_smooth.nii", "p01/rest_mcf.par", TURNED),
        ("p01.feat/filtered_func_data.nii.gz", "p01.feat/mc/prefiltered_func_data_mcf.par", TURNED),
        ("sub-01.nii", "participants.tsv", [["participant_id", "Mean FD"], ["sub-01", 0.2]]),
        ("sub-01.nii", "participants.tsv", [["participant_id", "meanFD"], ["sub-01", 0.2]]),
    ],
)
def test_motion_is_found_apart_from_the_confounds(tmp_path, scan, table, rows):
    save(tmp_path / scan)
    write(tmp_path / table, rows)
    assert float(load_study(tmp_path)[0].labels["mean_fd"]) == pytest.approx(0.2)


def test_nobody_gets_the_motion_of_another_run(tmp_path):
    for name in ("101.nii", "sub-02_run-1_bold.nii"):
        save(tmp_path / name)
    for name in ("01_motion.tsv", "sub-02_run-2_motion.tsv"):
        write(tmp_path / name, [MOTION, *STEPS])
    assert check(tmp_path).roles["motion"] == "none"


def test_a_scan_that_scrubbing_leaves_nothing_of_is_left_out_for_that_reason(tmp_path):
    rng, signals = np.random.default_rng(0), [*MOTION, "csf", "white_matter"]
    names = [name + end for name in signals for end in ("", "_derivative1", "_power2", "_derivative1_power2")]
    for person, still in enumerate([60, 0, 20], 1):
        stem = tmp_path / f"sub-0{person}/func/sub-0{person}_task-a"
        save(stem.with_name(f"{stem.name}_desc-preproc_bold.nii.gz"), bold(person, (6, 5, 4, 60)))
        table = pd.DataFrame(rng.normal(size=(60, 33)), columns=[*names, "cosine00"])
        table = table.assign(framewise_displacement=0.9 * (np.arange(60) >= still), std_dvars=1)
        table.to_csv(f"{stem}_desc-confounds_timeseries.tsv", sep="\t", index=False)
    study = load_study(tmp_path, confounds="scrubbing", skip_bad=True)
    assert study.participant_ids.tolist() == ["sub-01"]
    assert ["crubbing leave" in left.reason for left in study.excluded] == [True, True]
