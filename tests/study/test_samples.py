import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from boldkit.errors import BoldkitWarning, InputError
from boldkit.loading import as_study, load_study
from boldkit.sampling import labelled
from boldkit.study import Study, windows
from boldkit.workflows.check import check
from tests.scan_files import bold, save, told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


def with_labels(values):
    (scan,) = as_study([np.arange(12.0).reshape(4, 3) ** 2])
    return Study(
        replace(scan, participant_id=str(n), labels={"y": str(value)}) for n, value in enumerate(values)
    )


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([1, 2] * 10, "classification"),
        (list(range(8)) * 4, "classification"),
        ([0, 0.5, 1, 2] * 5, "classification"),
        ([21, 34, 55, 60, 47, 29], "regression"),
        (list(range(22, 37)) * 5, "regression"),
    ],
)
def test_the_task_follows_from_the_values(values, task):
    data = labelled(with_labels(values), "Y")
    assert (data.task, data.target) == (task, "y")
    assert data.y.tolist() == (values if task == "regression" else [str(value) for value in values])


def test_ages_in_whole_years_are_not_taken_for_classes_in_silence(capsys):
    ages = with_labels(list(range(10, 17)) * 5)
    labelled(ages, "y", task="classification"), labelled(with_labels([1, 2] * 5), "y")
    assert not capsys.readouterr().err.strip()
    labelled(ages, "y")
    assert "read as classes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (["M", "m", "male", "F"], {}, "'M', 'm' and 'male'"),
        (["1", "1.0", "2"], {}, "'1' and '1.0'"),
        (["a", "A", "b", "c"], {"classes": ["a", "b"]}, "'A' and 'a'"),
        (["a", "a"], {}, "single class, 'a'"),
        (["a", "b"], {"classes": ["a", "c"]}, "no class c"),
        (["a", "b"], {"task": "regression"}, "holds 'a', 'b'"),
        (["a", "b"], {"task": "rest"}, 'select={"task": "rest"}'),
        (["patient", "patient.", "control"], {}, "'patient' and 'patient.'"),
        ([f"1,{n}00" for n in range(6)], {}, "thousands separator"),
        ([f"1 {n}00" for n in range(6)], {}, "thousands separator"),
        ([*range(20), "90+"], {}, "holds '90[+]'"),
        ([f"{age} y" for age in range(20)], {}, "without units"),
    ],
)
def test_unusable_targets(values, options, cause):
    with pytest.raises(InputError, match=cause):
        labelled(with_labels(values), "y", **options)


@pytest.fixture
def task_run(tmp_path):
    rows = [
        [10, 4, "unsorted"],
        [2, 6, "plain"],
        [6, 4, "overlapping"],
        [15, 0, "instant"],
        [17, "n/a", "open"],
        [-3, 6, "early"],
        [-9, 2, "before"],
        [20, 50, "late"],
        [24, 2, "after"],
        [12, 2, "n/a"],
        ["n/a", 2, "untimed"],
    ]
    write(tmp_path / "sub-01_task-a_events.tsv", [["onset", "duration", "Trial Type"], *rows])
    return save(tmp_path / "sub-01_task-a_bold.nii")


def frames_by_class(data):
    return {label: sample.frame_numbers.tolist() for label, sample in zip(data.y, data.study, strict=True)}


def test_events_are_used_where_they_cover_frames_and_otherwise_listed(task_run):
    data = labelled(load_study(task_run), "trial_type", lag=0)
    assert frames_by_class(data) == {
        "early": [0, 1],
        "plain": [1, 2, 3],
        "overlapping": [3, 4],
        "unsorted": [5, 6],
        "instant": [7],
        "open": [8],
        "late": [10, 11],
    }
    assert data.study.keys["onset"].tolist() == [-3, 2, 6, 10, 15, 17, 20]
    assert [exclusion.reason for exclusion in data.study.excluded] == [
        "has an event at -9 s that covers no frame",
        "has an event at 12 s with no Trial Type",
        "has an event at 24 s that covers no frame",
    ]
    assert "onsets -9, 24" in told(task_run, "warning")
    assert "no onset on lines 12" in told(task_run, "warning")


def test_events_lost_for_one_cause_are_counted_together(task_run):
    with pytest.warns(BoldkitWarning, match="commonest reason: has an event that covers no frame"):
        labelled(load_study(task_run), "trial_type", lag=0)


def test_lag_and_dropped_frames_keep_the_events_clock(task_run):
    frames = frames_by_class(labelled(load_study(task_run, drop_frames=4), "trial_type", lag=4))
    assert (frames["plain"], frames["unsorted"], "early" in frames) == ([4, 5], [7, 8], False)


def test_an_onset_that_is_no_number_is_refused(task_run):
    write(task_run.with_name("sub-01_task-a_events.tsv"), "onset\tduration\n0:12\t2\n")
    assert "line 2, has the onset '0:12'" in told(task_run, "error")


def test_a_scan_shorter_than_the_window_is_one_short_window(task_run):
    assert windows(load_study(task_run)[0], 20, 10) == [(0, 12)]


@pytest.fixture
def cohort(tmp_path):
    rows = [
        ["a", "north", "autism"],
        ["b", "north", "control"],
        ["c", "south", "autism"],
        ["d", "south", "n/a"],
    ]
    for seed, (person, *_) in enumerate(rows):
        save(tmp_path / f"{person}.nii.gz", bold(seed))
    write(tmp_path / "c.nii.gz", (tmp_path / "c.nii.gz").read_bytes()[:-50])
    table = [["participant_id", "site", "diagnosis", "path"], *([*row, f"{row[0]}.nii.gz"] for row in rows)]
    return write(tmp_path / "manifest.tsv", table)


@pytest.mark.parametrize("trial_scans", [0, 1000])
def test_check_lists_scans_problems_and_losses_even_when_it_fails(cohort, cli, monkeypatch, trial_scans):
    monkeypatch.setattr("boldkit.workflows.check._TRIAL_SCANS", trial_scans)
    before = sorted(cohort.parent.rglob("*"))
    finished = cli("check", cohort, "--json", "--target", "diagnosis")
    found = json.loads(finished.out)
    assert finished.status == 2 and "c.nii.gz" in finished.err
    assert [scan["usable"] for scan in found["scans"]] == [True, True, False, False]
    first = {
        "participant_id": "a",
        "frames": 12,
        "tr": 2.0,
        "labels": {"site": "north", "diagnosis": "autism"},
    }
    assert first.items() <= found["scans"][0].items()
    assert [p["path"] for p in found["problems"] if p["severity"] == "error"] == [
        str(cohort.with_name("c.nii.gz"))
    ]
    assert found["losses"] == ["site south, diagnosis autism: 1", "site south, diagnosis n/a: 1"]
    assert 3 * 12 * 120 * 2 < found["disk_bytes"] < 3 * 12 * 120 * 6
    assert cli("check", cohort, "--skip-bad").status == 0
    assert sorted(cohort.parent.rglob("*")) == before


def test_losses_are_shown_by_site_and_class_before_training(cohort):
    study = load_study(cohort, skip_bad=True)
    with pytest.warns(BoldkitWarning, match="site south, diagnosis autism: 1; site south, diagnosis n/a: 1"):
        labelled(study, "diagnosis")


def test_check_prints_json_for_data_that_is_not_there_and_names_an_unknown_column(cohort, cli):
    finished = cli("check", cohort.with_name("absent"), "--json")
    assert (finished.status, json.loads(finished.out)["scans"]) == (2, [])
    assert "Did you mean diagnosis?" in told(cohort, "error", target="diagnosys")


@pytest.mark.parametrize("trial_scans", [0, 1000])
def test_one_scan_filed_under_two_people_is_reported(cohort, monkeypatch, trial_scans):
    monkeypatch.setattr("boldkit.workflows.check._TRIAL_SCANS", trial_scans)
    shutil.copy(cohort.with_name("a.nii.gz"), cohort.with_name("c.nii.gz"))
    assert "filed under two people, a and c" in told(cohort, "warning")
    assert check(cohort).ok
    study = load_study(cohort)
    assert study[0].fingerprint == study[2].fingerprint != study[1].fingerprint
