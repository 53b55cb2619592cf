"""What the report calls a finding."""

import numpy as np
import pandas as pd
import pytest

import boldkit
from boldkit.report.findings import Findings
from tests.scan_files import save, write


def findings(r2, r, count=1):
    """Of `count` models, whose intervals reach 0.2 down to these bounds."""
    bounds = {"r2": r2, "r": r}
    scores = [{"model": "m", "metric": key, "value": low + 0.2, "low": low} for key, low in bounds.items()]
    models = {
        name: {"seconds": [1] * (name == "m"), "control": False, "family": name} for name in "mnopqr"[:count]
    }
    return Findings({"classes": None, "scores": scores, "models": models})


def test_the_luckiest_of_many_models_needs_a_clearer_lead():
    assert [findings(0.01, 0.01, count).beats_chance("m") for count in (1, 2, 6)] == [True, True, False]
    assert findings(0.05, 0.05, 6).beats_chance("m")


@pytest.mark.parametrize(
    ("r2", "r", "metric", "is_found"),
    [(0.1, 0.3, "r2", True), (-0.02, 0.2, "r", True), (-0.1, -0.1, "r2", False)],
)
def test_a_clear_correlation_is_a_finding_where_the_scale_is_missed(r2, r, metric, is_found):
    assert (findings(r2, r).metric, findings(r2, r).beats_chance("m")) == (metric, is_found)


def test_activation_maps_raise_no_alarm_about_anatomy(tmp_path):
    rng, rows = np.random.default_rng(0), [["participant_id", "path", "condition"]]
    for number in range(32):
        values = rng.normal(size=(6, 5, 4)).astype(np.float32)
        values[:3] += number % 2
        rows.append([f"sub-{number // 2}", save(tmp_path / f"{number}.nii", values), "ab"[number % 2]])
    found = boldkit.compare(write(tmp_path / "maps.tsv", rows), "condition", ["voxel-linear"], jobs=1)
    assert set(found.scores["model"]) == {"voxel-linear", "constant"}
    assert "voxel-linear predicts condition" in found._repr_html_() and "anatomy" not in found._repr_html_()


@pytest.mark.parametrize("has_motion", [False, True])
def test_the_report_says_where_no_head_motion_was_found(has_motion):
    series = np.random.default_rng(0).normal(size=(20, 40, 4))
    series[::2, :, 0] += 3 * series[::2, :, 1]
    labels = {"group": ["a", "b"] * 10} | ({"mean_fd": np.arange(20) / 50} if has_motion else {})
    study = boldkit.load_study(list(series), labels=pd.DataFrame(labels))
    found = boldkit.compare(study, "group", ["tangent"], jobs=1)
    assert ("No measure of head motion" in found._repr_html_()) != has_motion


def test_memorised_scans_are_no_evidence_of_what_a_model_relies_on():
    series, labels = (
        np.random.default_rng(0).normal(size=(24, 40, 12)),
        pd.DataFrame({"group": ["a", "b"] * 12}),
    )
    study = boldkit.load_study(list(series), labels=labels)
    model = boldkit.make_model("tangent", "classification").fit(study[:12], labels["group"][:12])
    model.target_ = {"column": "group", "events": False}
    assert boldkit.explain(model, study[:12]).reliance is None
    pd.testing.assert_frame_equal(*(boldkit.explain(model, part).reliance for part in (study, study[12:])))
