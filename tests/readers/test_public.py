"""nilearn's own fetchers run here, with only the function that downloads replaced."""

from pathlib import Path

import numpy as np
import pytest
import requests

from boldkit.loading import load_study
from boldkit.sampling import labelled
from tests.scan_files import bold, save, volumes, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

HAXBY = (
    ["rest", "face", "face", "rest", "house", "house"],
    ["house", "house", "rest", "rest", "face", "rest"],
)
ABIDE = ",SUB_ID,SITE_ID,FILE_ID,DX_GROUP,SEX,FIQ,qc_rater_1,qc_anat_rater_2,qc_func_rater_2,qc_anat_rater_3,"
ABIDE += """qc_func_rater_3
0,50002,PITT,no_filename,1,1,103,OK,OK,OK,OK,OK
1,50003,PITT,Pitt_0050003,1,1,-9999,OK,OK,OK,OK,OK
2,50004,PITT,Pitt_0050004,1,1,113,fail,OK,OK,OK,OK
3,51318,MAX_MUN,MaxMun_a_0051318,2,2,120,OK,OK,maybe,OK,OK
"""
TEXTS = {
    "MD5SUMS": "0  subj2-2010.01.14.tar.gz\n",
    "labels.txt": "labels chunks\n"
    + "".join(f"{label} {n}\n" for n, run in enumerate(HAXBY) for label in run),
    "Phenotypic_V1_0b_preprocessed1.csv": ABIDE,
    "participants.tsv": [
        ["participant_id", "Age", "AgeGroup", "Child_Adult", "Gender", "Handedness"],
        ["sub-pixar001", 4.77, "4yo", "child", "M", "R"],
        ["sub-pixar123", 27.06, "Adult", "adult", "F", "R"],
    ],
    "_regressors.tsv": [["framewise_displacement"], *[[0.5]] * 12],
    ".1D": "#10\t#11\n1.5\t2\n2.5\t1\n0.5\t7\n",
}


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    def fetch_files(folder, files, **_options):
        paths = [Path(folder, name) for name, _, _ in files]
        for path in paths:
            text = next((text for ending, text in TEXTS.items() if path.name.endswith(ending)), None)
            write(path, text) if text else save(path, bold() if path.name == "bold.nii.gz" else None)
        return [str(path) for path in paths]

    monkeypatch.setattr("nilearn.datasets.func.fetch_files", fetch_files)
    monkeypatch.delattr(requests.Session, "send")


def fetched(cli, tmp_path, *arguments):
    finished = cli("fetch", *arguments, "--out", tmp_path / "first")
    assert finished.status == 0
    assert f"Terms of {arguments[0]}" in finished.err
    return load_study((tmp_path / "first").rename(tmp_path / "moved"))


def test_development_fmri(cli, tmp_path):
    labels = fetched(cli, tmp_path, "development-fmri").labels.set_index("participant_id")
    assert labels.loc["sub-pixar123", ["age", "child_adult", "mean_fd"]].tolist() == ["27.06", "adult", "0.5"]
    assert labels.loc["sub-pixar001", "child_adult"] == "child"


@pytest.mark.parametrize("derivative", ["func_preproc", "rois_ho"])
def test_abide(cli, tmp_path, derivative):
    study = fetched(cli, tmp_path, "abide", "--derivative", derivative)
    assert [scan.name for scan in study] == [f"Pitt_0050003_{derivative}", f"MaxMun_a_0051318_{derivative}"]
    assert [(scan.labels["diagnosis"], scan.labels["fiq"]) for scan in study] == [
        ("autism", None),
        ("control", "120"),
    ]


def test_haxby_is_split_into_runs_with_events(cli, tmp_path):
    study = fetched(cli, tmp_path, "haxby")
    np.testing.assert_allclose(volumes(study[1]), bold()[..., 6:], atol=0.1)
    data = labelled(study, "trial_type", lag=0)
    assert data.y.tolist() == ["face", "house", "house", "face"]
    assert [(sample.start, sample.stop) for sample in data.study] == [(1, 3), (4, 6), (0, 2), (4, 5)]


def test_failures_are_clear(cli, tmp_path, monkeypatch):
    assert "development-fmri, abide, haxby" in cli("fetch", "hcp", "--out", tmp_path).err
    write(tmp_path / "mine" / "manifest.tsv", "mine")
    assert "another study" in cli("fetch", "haxby", "--out", tmp_path / "mine").err

    def offline(*_arguments, **_options):
        raise requests.ConnectionError("no route")

    monkeypatch.setattr("nilearn.datasets.func.fetch_files", offline)
    finished = cli("fetch", "haxby", "--out", tmp_path / "haxby")
    assert (finished.status, "could not be downloaded" in finished.err) == (2, True)


def test_a_few_people_of_abide_are_of_both_classes_and_several_sites(cli, tmp_path, monkeypatch):
    rows = [
        f"{n},{50100 + n},{'AB'[n // 12]},X_00{50100 + n},{1 + n // 6 % 2},1,99,OK,OK,OK,OK,OK"
        for n in range(24)
    ]
    monkeypatch.setitem(
        TEXTS, "Phenotypic_V1_0b_preprocessed1.csv", "\n".join([ABIDE.splitlines()[0], *rows])
    )
    labels = fetched(cli, tmp_path, "abide", "--n-people", 8).labels
    assert labels.value_counts(["site", "diagnosis"]).tolist() == [2] * 4
