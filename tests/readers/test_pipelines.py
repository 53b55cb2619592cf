"""What pipelines really leave: uneven clocks, several versions of a run, and files that are no scans."""

import os
from pathlib import Path

import numpy as np
import pytest

import boldkit
from boldkit.loading import load_study
from boldkit.sampling import labelled
from boldkit.study import windows
from boldkit.workflows.check import check
from tests.scan_files import bold, save, told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
PEOPLE = ("sub-01", "sub-02")
EVENTS = [["onset", "duration", "trial_type"], [10, 4, "face"], [20, 4, "house"]]


def func(root, person, name):
    return root / person / "func" / f"{person}_task-a_{name}"


def series(path, shape=(30, 8), seed=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(seed or list(path.name.encode())).normal(size=shape)
    np.save(path, values) if path.suffix == ".npy" else np.savetxt(path, values, delimiter="\t")
    return values


def read(root, **options):
    found = check(root, **options)
    assert found.ok, str(found)
    return [Path(scan["path"]).name for scan in found.scans]


def run_with(root, **companions):
    save(func(root, "sub-01", "desc-denoised_bold.nii.gz"))
    write(func(root, "sub-01", "events.tsv"), EVENTS)
    for name, content in companions.items():
        write(func(root, "sub-01", {"sidecar": "desc-denoised_bold.json"}.get(name, f"{name}.tsv")), content)
    return load_study(root)


def test_censored_frames_keep_their_times_and_no_window_spans_the_gap(tmp_path):
    flags = [0, 1, 1, 1, *[0] * 11]
    (scan,) = study = run_with(tmp_path, outliers=[["framewise_displacement"], *[[flag] for flag in flags]])
    assert scan.times.tolist() == [0, *range(8, 30, 2)]
    assert [sample.times.tolist() for sample in labelled(study, "trial_type", lag=0).study] == [
        [10, 12],
        [20, 22],
    ]
    assert min(start for start, _ in windows(scan, 4, 2)) == 1


def test_outliers_that_fit_no_count_of_frames_are_refused(tmp_path):
    with pytest.raises(boldkit.InputError, match="flags 1 of 20 frames, and its scan has 12"):
        run_with(tmp_path, outliers=[["framewise_displacement"], [1], *[[0]] * 19])


def test_volume_timing_times_each_frame(tmp_path):
    times = [0, 2, 4, 6, 10.5, 12.5, 14.5, 16.5, 21, 23, 25, 27]
    run_with(tmp_path / "raw", sidecar={"VolumeTiming": times})
    boldkit.prepare(tmp_path / "raw", tmp_path / "study")
    (scan,) = study = load_study(tmp_path / "study")
    assert scan.times.tolist() == times and scan.segments() == [(0, 4), (4, 8), (8, 12)]
    assert labelled(study, "trial_type", lag=0).study[0].times.tolist() == [10.5, 12.5]


@pytest.mark.parametrize("key", ["DummyScans", "NumberOfVolumesDiscardedByUser"])
def test_frames_that_a_pipeline_dropped_move_the_clock_and_those_of_raw_data_do_not(tmp_path, key):
    assert run_with(tmp_path / "a", sidecar={key: 3})[0].times[0] == 6
    write(tmp_path / "b/task-a_bold.json", {key: 3})
    assert run_with(tmp_path / "b/derivatives/x", sidecar={key: 3})[0].times[0] == 0


def test_frames_before_the_steady_state_are_left_out_and_counted(tmp_path):
    rows = [["non_steady_state_outlier00", "non_steady_state_outlier01"], [1, 0], [0, 1], *[[0, 0]] * 10]
    (scan,) = run_with(tmp_path, **{"desc-confounds_timeseries": rows})
    assert scan.times[0] == 4 and "first 2 frames are not in a steady state" in told(tmp_path, "info")


@pytest.mark.parametrize("key", ["reg", "denoise"])
def test_variants_of_a_run_ask_for_a_choice(tmp_path, key):
    for person in PEOPLE:
        for variant in ("gsr", "compcor"):
            save(func(tmp_path, person, f"{key}-{variant}_desc-preproc_bold.nii.gz"))
    assert f"{key} is compcor, gsr: choose" in told(tmp_path, "error")
    assert len(read(tmp_path, select={key: "gsr"})) == 2


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (["{}_desc-denoised_bold.nii", "{}_desc-denoisedSmoothed_bold.nii"], [1]),
        (["{}_bold.nii", "u{}_bold.nii", "swu{}_bold.nii", "meanu{}_bold.nii"], [2]),
        (["{}_visit-1_desc-preproc_bold.nii", "{}_visit-2_desc-preproc_bold.nii"], [0, 1]),
        (["rest.nii", "rrest.nii", "s6wrrest.nii"], [2]),
        (["filtered_func_data.nii.gz", "filtered_func_data_clean.nii.gz"], [1]),
    ],
)
def test_the_most_processed_stage_is_read(tmp_path, names, wanted):
    for person in PEOPLE:
        for name in names:
            still = bold()[..., 0] if name.startswith("mean") else None
            save(tmp_path / person / "func" / name.format(person), still)
    assert read(tmp_path) == [names[place].format(person) for person in PEOPLE for place in wanted]
    assert set(load_study(tmp_path).participant_ids) == set(PEOPLE)


def test_runs_are_read_and_not_their_concatenation(tmp_path):
    for name, frames in (("run-1_", 12), ("run-2_", 12), ("", 24)):
        save(
            func(tmp_path, "sub-01", f"{name}desc-denoised_bold.nii"),
            bold(len(name) + name.count("2"), (6, 5, 4, frames)),
        )
    assert ["run-" in name for name in read(tmp_path)] == [True, True]


def test_hcp_is_read_at_its_last_cleaning_with_only_the_conditions_as_classes(tmp_path):
    run = tmp_path / "100307/MNINonLinear/Results/tfMRI_WM_LR"
    for stage in ("hp2000_clean", "hp2000_clean_rclean_tclean"):
        save(run / f"tfMRI_WM_LR_{stage}.nii.gz")
    spans = {
        "0bk_faces": [[0, 8, 1]],
        "2bk_tools": [[12, 8, 1]],
        "0bk_cor": [[2, 2, 1]],
        "trials": [[14, 2, 1]],
    }
    for name, rows in spans.items():
        write(run / "EVs" / f"{name}.txt", rows)
    assert read(tmp_path) == ["tfMRI_WM_LR_hp2000_clean_rclean_tclean.nii.gz"]
    assert labelled(load_study(tmp_path), "trial_type").y.tolist() == ["0bk_faces", "2bk_tools"]


def test_a_second_version_under_any_name_is_refused(tmp_path):
    values = series(tmp_path / "sub-01_one.npy", (60, 8))
    np.save(tmp_path / "sub-01_other.npy", values + 0.1 * np.random.default_rng(0).normal(size=values.shape))
    assert "another version" in told(tmp_path, "error")


def test_by_products_and_matrices_are_no_scans_beside_a_run(tmp_path):
    for person in PEOPLE:
        np.save(tmp_path / f"{person}_fc.npy", np.corrcoef(series(tmp_path / f"{person}_ts.tsv").T))
        save(tmp_path / person / "anat" / f"{person}_T1w.nii.gz", bold()[..., 0])
        write(
            tmp_path / f"{person}_moved.tsv",
            [[f"{a}_{b}" for a in ("trans", "rot") for b in "xyz"], *[range(6)] * 30],
        )
    save(tmp_path / "template.nii", bold()[..., 0])
    write(tmp_path / "parcels.tsv", [["index", "name"], [1, "V1"], [2, "V2"]])
    assert read(tmp_path) == [f"{person}_ts.tsv" for person in PEOPLE]
    assert load_study(tmp_path / "sub-01_fc.npy")[0].is_connectome


@pytest.mark.parametrize(("lengths", "options"), [((30, 35, 40), {}), ((30, 30, 30), {"n_regions": 8})])
def test_regions_by_frames_are_turned_where_the_lengths_or_the_atlas_show_it(tmp_path, lengths, options):
    stored = [series(tmp_path / f"sub-{n}.npy", (8, length)) for n, length in enumerate(lengths)]
    with pytest.warns(boldkit.BoldkitWarning, match="transposed"):
        study = load_study(tmp_path, detrend=False, **options)
    assert np.asarray(study[1]) == pytest.approx(stored[1].T, abs=0.01)


def test_a_transposed_first_file_does_not_turn_the_others(tmp_path):
    for n, shape in enumerate([(8, 30), (30, 8), (30, 8)]):
        series(tmp_path / f"sub-{n}.npy", shape)
    with pytest.warns(boldkit.BoldkitWarning, match="transposed"):
        assert {np.asarray(scan).shape for scan in load_study(tmp_path)} == {(30, 8)}


def test_part_of_a_study_knows_its_sources(tmp_path):
    for n in range(2):
        series(tmp_path / f"sub-{n}.npy")
    assert tmp_path / "sub-1.npy" in load_study(tmp_path)[:1].sources


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.full((30, 8), np.nan), "no signal"),
        (np.ones((30, 8)), "no signal"),
        (np.eye(8)[:3], "only 3 frames"),
    ],
)
def test_a_series_that_holds_nothing_is_not_usable(tmp_path, values, cause):
    series(tmp_path / "sub-01.npy")
    np.save(tmp_path / "sub-02.npy", values)
    assert cause in told(tmp_path, "error")
    assert load_study(tmp_path, skip_bad=True).participant_ids.tolist() == ["sub-01"]


@pytest.mark.parametrize("place", ["derived/sourcedata", "derived/sourcedata/raw", "linked"])
def test_tables_are_found_where_bids_lets_them_lie(tmp_path, place):
    raw, derived = tmp_path / place, tmp_path / "derived"
    links = {"DatasetLinks": {"raw": "../linked"}} if place == "linked" else {}
    write(derived / "dataset_description.json", {"DatasetType": "derivative", **links})
    save(func(derived, "sub-01", "run-1_desc-preproc_bold.nii.gz"))
    write(raw / "participants.tsv", [["participant_id", "group"], ["sub-01", "patient"]])
    write(raw / "phenotype/iq.tsv", [["participant_id", "iq"], ["sub-01", 104]])
    write(
        raw / "sub-01/sub-01_scans.tsv",
        [["filename", "mood"], ["func/sub-01_task-a_run-01_bold.nii.gz", "calm"]],
    )
    write(func(raw, "sub-01", "events.tsv"), EVENTS)
    (scan,) = load_study(derived)
    assert [scan.labels[name] for name in ("group", "iq", "mood")] == ["patient", "104", "calm"]
    assert len(scan.events) == 2


def test_a_scan_is_known_by_its_content(tmp_path):
    paths = [tmp_path / "raw" / f"{person}.npy" for person in PEOPLE]
    values = [series(path) for path in paths]
    table = write(
        tmp_path / "raw/participants.tsv", [["participant_id", "age"], ["sub-01", 1], ["sub-02", 2]]
    )
    for path in paths:
        os.utime(path, (1e9, 1e9))
    boldkit.prepare(tmp_path / "raw", tmp_path / "study", detrend=False)
    assert not told(tmp_path / "study", "warning")
    for path, other in zip(paths, values[::-1], strict=True):
        np.save(path, other)
        os.utime(path, (1e9, 1e9))
    table.write_text(table.read_text().replace("\t2", "\t3"))
    assert "It has changed" in told(tmp_path / "study", "warning")
    assert "participants.tsv changed since" in told(tmp_path / "study", "warning")
    study = boldkit.prepare(tmp_path / "raw", tmp_path / "study", detrend=False)
    assert np.asarray(study[0]) == pytest.approx(values[1], abs=0.01)

    frames = study[0].folder / "frames.npy"
    frames.write_bytes(frames.read_bytes()[:-4] + b"\1\2\3\4")
    assert "damaged" in told(tmp_path / "study", "error")


def test_series_of_one_shape_whose_rows_are_clearly_regions_are_refused(tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, 30, 104))
    for person, values in zip(PEOPLE, noise, strict=True):
        np.save(tmp_path / f"{person}.npy", sum(values[:, lag : lag + 100] for lag in range(5)))
    assert "seems to be transposed" in told(tmp_path, "error")
    assert [scan.n_frames for scan in load_study(tmp_path, n_regions=30)] == [100, 100]
    assert [scan.n_frames for scan in load_study(tmp_path, n_regions=100)] == [30, 30]
