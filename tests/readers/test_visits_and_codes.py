"""IDs that name a visit, codes for missing values, and series of another atlas."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boldkit import InputError, load_study, prepare
from boldkit.cli.data_options import DataOptions
from boldkit.features import CorrelationFeatures
from boldkit.identifiers import identity, spelling
from boldkit.study import Study
from boldkit.study.codes import suspect_codes
from tests.scan_files import write


def manifest(folder, **columns):
    table = pd.DataFrame(columns)
    for row in table.index:
        np.save(folder / f"{row}.npy", np.random.default_rng(row).normal(size=(12, 3)))
    table.assign(path=[f"{row}.npy" for row in table.index]).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


@pytest.mark.parametrize(
    "visit",
    ["_ses-2", "_run-1", "_task-x", "_visit2", "_ses-pre_run-02", "ses2", "-wave3", "_V1", "_baseline"],
)
def test_an_id_that_names_a_visit_is_its_person(visit):
    assert identity(f"sub-01{visit}") == identity("sub-01")


@pytest.mark.parametrize(
    "name",
    ["NYU_0050952", "site1_scan07", "sub-v07", "sub-pre", "run-1", "sub-NYU_001", "OAS1_0001_MR1", "day_3"],
)
def test_other_ids_keep_their_identity(name):
    assert identity(name) == spelling(name)


def test_visits_in_ids_join_manifests_and_tables(tmp_path):
    path = manifest(tmp_path, participant_id=["sub-01_ses-1", "sub-01_ses-2", "sub-02_ses-1"])
    rows = [["participant_id", "age"], ["sub-01_ses-2", 31], ["sub-02_ses-1", 50], ["sub-01_ses-1", 30]]
    labels = load_study(path, labels=write(tmp_path / "ages.tsv", rows)).labels
    assert labels[["participant_id", "session", "age"]].to_numpy().tolist() == [
        ["sub-01", "1", "30"],
        ["sub-01", "2", "31"],
        ["sub-02", "1", "50"],
    ]
    assert [len(load_study(path, participant_label=one)) for one in ("sub-01", "sub-01_ses-2")] == [2, 1]


def test_one_id_in_two_cohorts_gets_each_cohorts_row(tmp_path):
    path = manifest(tmp_path, participant_id=["sub-01", "sub-01"], cohort=["a", "b"])
    rows = [["participant_id", "cohort", "age"], ["sub-01", "b", 70], ["sub-01", "a", 20]]
    assert load_study(path, labels=write(tmp_path / "ages.tsv", rows)).labels["age"].tolist() == ["20", "70"]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*range(20, 80, 3), -999, 999], [-999, 999]),
        ([1, 2, 3, 4, 5, 99], [99]),
        ([0, 1, "-9998.0"], [-9998]),
        ([0, 20_000, 90_000, -999], [-999]),
        ([*range(20, 80, 3), -1], [-1]),
        (["M", "F", -999], [-999]),
        ([0, 0, 1, 2, 5, 14, 40, 99], []),
        ([0, 1, 2, 3, 9, 41, 5000], []),
        ([*range(20, 80, 3), 32767], [32767]),
        ([*range(0, 100, 11)], []),
        ([-1, 0, 1, 2, 3, 4, 5], []),
        ([-120, -99, -40, 10], []),
    ],
)
def test_which_numbers_are_suspected(values, codes):
    assert suspect_codes("score", map(str, values)) == codes
    assert not suspect_codes("family_id", map(str, values))


def test_a_code_stops_until_it_is_declared_wherever_the_study_goes(tmp_path):
    write(tmp_path / "events.tsv", [["onset", "duration", "rating"], [0, 2, 3], [4, 2, 999]])
    path = manifest(tmp_path, participant_id=list("abcd"), Age=[30, 41, 52, -999], events="events.tsv", tr=2)
    with pytest.raises(InputError, match=r'Age holds -999.*missing=\{"age": \[-999\]\}'):
        load_study(path).check_codes("age")
    prepare(path, tmp_path / "prepared")
    flags = DataOptions(missing=["AGE=-999", "events.rating=999"]).arguments()
    for data in (path, tmp_path / "prepared", load_study(path)):
        study = load_study(data, **flags)
        assert [scan.labels["age"] for scan in study] == ["30", "41", "52", None]
        assert [event.labels["rating"] for event in study[0].events] == ["3", None]
        kept = load_study(data, real={"age": -999})
        moved = pickle.loads(pickle.dumps(Study(replace(scan, name="x") for scan in kept[1:])))
        moved.check_codes("age")
        assert moved[-1].labels["age"] == "-999"
    prepare(path, tmp_path / "declared", real=-999)
    load_study(tmp_path / "declared").check_codes("age")
    with pytest.raises(InputError, match="no column named 'aeg'"):
        load_study(path, missing={"aeg": -999})


def series(numbers, count=3):
    rng = np.random.default_rng(0)
    names = [f"ROI_{number}" for number in numbers]
    return [pd.DataFrame(rng.normal(size=(20, len(names))), columns=names) for _ in range(count)]


@pytest.mark.parametrize("numbers", [range(1, 61), range(1, 33), range(1, 29), range(1, 21), range(30)])
def test_series_of_another_atlas_are_not_cut_to_size(numbers):
    features = CorrelationFeatures().fit(series(range(1, 31)))
    with pytest.raises(InputError, match="another atlas"):
        features.transform(series(numbers))


def test_series_that_lost_regions_are_joined_by_label():
    features, (whole,) = CorrelationFeatures().fit(series(range(1, 31))), series(range(1, 31), 1)
    with pytest.warns(match="ROI_4, ROI_9, ROI_30"):
        (values,) = features.transform([whole.drop(columns=["ROI_4", "ROI_9", "ROI_30"])])
    is_lost = values == features.stand_ins_.astype(values.dtype)
    assert np.sum(~is_lost) == 27 * 26 / 2
    assert np.allclose(values[~is_lost], features.transform([whole])[0][~is_lost])
