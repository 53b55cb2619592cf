"""Who counts as seen in training, when a finished model is tested."""

import numpy as np
import pytest

import boldkit

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
GROUPS = ["a", "b"] * 6


@pytest.fixture
def cohort(write_study):
    rng = np.random.default_rng(0)

    def make(ids, **columns):
        return write_study(rng.normal(size=(12, 30, 4)), participant_id=ids, group=GROUPS, **columns)

    return make


def ids(pattern="sub-{:02}", first=0):
    return [pattern.format(number) for number in range(first, first + 12)]


@pytest.mark.parametrize("again", [ids(), ids("{}"), ids("Sub-{:04}"), ids("sub-{:02}_ses-2"), ids(first=11)])
def test_a_training_person_is_known_in_any_folder_and_spelling(cohort, again, tmp_path):
    boldkit.fit("tangent", cohort(ids()), tmp_path / "model", target="group")
    with pytest.raises(boldkit.InputError, match="trained on people with the IDs of"):
        boldkit.evaluate(tmp_path / "model", later := cohort(again))
    assert boldkit.evaluate(tmp_path / "model", later, other_people=True).summary["seen_people"] == 0
    assert boldkit.evaluate(tmp_path / "model", later, allow_seen=True).summary["seen_people"] in (1, 12)


def test_only_two_different_cohorts_tell_equal_ids_apart(cohort, tmp_path):
    model = boldkit.fit("tangent", cohort(ids(), cohort="Oslo"), tmp_path / "model", target="group")
    assert boldkit.evaluate(model, cohort(ids(), cohort="Lima")).summary["seen_people"] == 0
    for columns in ({"cohort": "oslo"}, {}):
        with pytest.raises(boldkit.InputError, match="IDs of 12"):
            boldkit.evaluate(model, cohort(ids(), **columns))


def test_other_people_does_not_excuse_the_training_scans(cohort, tmp_path):
    model = boldkit.fit("tangent", study := cohort(ids()), tmp_path / "model", target="group")
    with pytest.raises(boldkit.InputError, match="trained on 12 of these people"):
        boldkit.evaluate(model, study, other_people=True)


def test_one_sibling_of_a_training_person_stops_the_test(cohort, tmp_path):
    first = cohort(ids(), family=[f"f{n // 2}" for n in range(12)])
    model = boldkit.fit("tangent", first, tmp_path / "model", target="group")
    with pytest.raises(boldkit.InputError, match=r"families of 1 of these people \(sub-12\)"):
        boldkit.evaluate(model, cohort(ids(first=12), Family_ID=[f"F{5 + (n + 1) // 2}" for n in range(12)]))


def test_the_report_of_an_export_says_that_it_could_not_check(cohort, tmp_path):
    boldkit.fit("tangent", cohort(ids()), tmp_path / "model", target="group")
    boldkit.export(tmp_path / "model", tmp_path / "shared")
    for name, is_said in (("shared", True), ("model", False)):
        boldkit.evaluate(tmp_path / name, cohort(ids(first=12)), tmp_path / f"{name}-out")
        assert ("could not check" in (tmp_path / f"{name}-out/report.html").read_text()) == is_said


def test_pretraining_on_the_same_ids_stops_a_comparison_but_not_a_fit(cohort, tmp_path):
    quick = {"stage1_epochs": 0, "stage2_epochs": 0}
    boldkit.fit("tff", cohort(ids()), tmp_path / "start", parameters=quick)
    start = {"init": tmp_path / "start"}
    with pytest.raises(boldkit.InputError, match="IDs of 12"):
        boldkit.compare(later := cohort(ids()), "group", ["tff"], **start)
    fitted = boldkit.fit("tff", later, tmp_path / "model", target="group", parameters={"epochs": 0, **start})
    assert len(fitted.trained_on_) == 2
