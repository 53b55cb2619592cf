import numpy as np
import pytest

import boldkit
from boldkit.loading import load_study
from boldkit.sampling import labelled
from boldkit.workflows.check import check
from tests.scan_files import told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


def manifest(folder, events=None, **columns):
    count = len(next(iter(columns.values())))
    columns = {"participant_id": [f"sub-{n:02}" for n in range(count)], **columns}
    for number in range(count):
        np.save(folder / f"{number}.npy", np.random.default_rng(number).normal(size=(30, 4)))
    columns |= {"path": [f"{number}.npy" for number in range(count)], "tr": [2] * count}
    columns |= {"events": [write(folder / "events.tsv", events).name] * count} if events else {}
    return write(folder / "manifest.tsv", [list(columns), *zip(*columns.values(), strict=True)])


def test_one_person_site_or_family_has_one_spelling(tmp_path):
    people, sites = (
        ["sub-07", "Sub-07", "07", "sub-17", "1_11", "11_1"],
        ["NYU", "nyu", "NYU", "UM_1", "UM-1", "UM_2"],
    )
    path = manifest(
        tmp_path, participant_id=people, site=sites, family=["fam-01", "1", "F2", "f-2", "3", "4"]
    )
    labels = load_study(path).labels
    assert labels["participant_id"].tolist() == ["sub-07"] * 3 + people[3:]
    assert (labels["site"].nunique(), labels["family"].nunique()) == (3, 4)
    assert "'Sub-07' as 'sub-07'" in told(path, "warning")


def test_spellings_that_a_table_tells_apart_keep_their_labels_and_share_a_fold(tmp_path):
    path = manifest(tmp_path, participant_id=["7", "07", "8", "9"])
    labels = write(
        tmp_path / "labels.tsv", [["id", "group"], ["7", "a"], ["07", "b"], ["8", "a"], ["9", "b"]]
    )
    found = boldkit.samples(path, "group", labels=labels)
    assert found.y.tolist() == list("abab") and found.groups[0] == found.groups[1] != found.groups[2]


def test_ids_match_without_their_punctuation(tmp_path):
    path = manifest(tmp_path, participant_id=["sub-NDARINVAB12", "sub-NDARINVCD34"])
    labels = write(
        tmp_path / "abcd.tsv", [["src_subject_id", "y"], ["NDAR_INVCD34", "b"], ["NDAR_INVAB12", "a"]]
    )
    assert load_study(path, labels=labels).labels["y"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("odd", "is_suspect"), [(-9998, True), (-999, True), (999, True), (99, False), (88, False)]
)
def test_a_code_far_from_all_other_values_is_named(tmp_path, odd, is_suspect):
    path = manifest(tmp_path, age=[*range(20, 80, 5), odd])
    assert (f"age holds {odd}" in told(path, "error", target="age")) == is_suspect


def test_plus_and_minus_are_two_classes(tmp_path):
    assert boldkit.samples(manifest(tmp_path, amyloid=list("+-+-")), "amyloid").y.tolist() == list("+-+-")


def test_events_in_milliseconds_are_named_and_make_no_sample(tmp_path):
    events = [["onset", "duration", "kind"], [0, 8000, "a"], [20000, 8000, "b"], [40000, 8000, "a"]]
    with pytest.raises(boldkit.InputError, match="milliseconds"):
        boldkit.samples(manifest(tmp_path, events, age=[1, 2]), "kind")


def test_headings_that_differ_only_in_case_stop_only_what_needs_them(tmp_path):
    path = manifest(tmp_path, group=list("ab"), Score=[1, 2], score=[3, 4])
    assert check(path, target="group").ok
    assert "Score and score" in told(path, "error", target="score")


def test_a_name_among_both_events_and_people_must_be_chosen(tmp_path):
    study = load_study(
        manifest(tmp_path, [["onset", "duration", "sex"], [0, 8, "F"], [20, 8, "M"]], sex=list("MF"))
    )
    with pytest.raises(boldkit.InputError, match=r"participants\.sex or .*events\.sex"):
        labelled(study, "sex")
    assert labelled(study, "participants.sex").y.tolist() == list("MF")
    assert labelled(study, "events.sex").y.tolist() == list("FMFM")


def test_labels_for_some_people_leave_the_others_theirs(tmp_path):
    labels = write(tmp_path / "mended.tsv", [["participant_id", "group"], ["sub-01", "c"]])
    assert load_study(manifest(tmp_path, group=list("aba")), labels=labels).labels["group"].tolist() == list(
        "aca"
    )
