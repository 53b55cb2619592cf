import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import boldkit
from boldkit.models.connectivity import RoiSvm


@pytest.fixture
def compare(cli, manifest, tmp_path):
    def run(*more, data=manifest, target="group"):
        return cli("compare", data, "--target", target, "--out", tmp_path / "out", "--jobs", 1, *more)

    return run


def table(tmp_path, name):
    return pd.read_csv(tmp_path / "out" / f"{name}.tsv", sep="\t")


def test_the_scores_follow_from_the_predictions(compare, tmp_path):
    done = compare("--models", "tangent", "--folds", 3, "--repeats", 2)
    assert done.status == 0
    assert done.out.startswith("tangent predicts group")
    scores, predictions = (
        table(tmp_path, "scores").set_index(["model", "metric"]),
        table(tmp_path, "predictions"),
    )
    assert list(scores.index.unique("model")) == ["tangent", "covariates", "constant"]
    assert set(scores["n"]) == {24}
    for model, rows in predictions.groupby("model"):
        repeats = [part for _, part in rows.groupby("repeat")]
        folds = [part for _, part in rows.groupby(["repeat", "fold"])]
        areas = [roc_auc_score(part["observed"] == "patient", part["p_patient"]) for part in folds]
        balanced = [balanced_accuracy_score(part["observed"], part["predicted"]) for part in repeats]
        assert scores.loc[(model, "auc"), "value"] == pytest.approx(np.mean(areas))
        assert scores.loc[(model, "balanced_accuracy"), "value"] == pytest.approx(np.mean(balanced))
    keys = ["participant_id", "repeat", "fold"]
    assert len(predictions.merge(table(tmp_path, "folds"), on=keys)) == len(predictions) == 3 * 2 * 24
    assert set(table(tmp_path, "sites")["site"]) == set("ABC")
    differences = table(tmp_path, "differences").set_index(["model", "other", "metric"])
    assert differences.loc[("tangent", "constant", "auc"), "verdict"] == "better"


def test_a_regression_leaving_out_sites(compare, tmp_path):
    assert compare("--models", "roi-svm", "--leave-out", "Site", target="age").status == 0
    assert set(table(tmp_path, "scores")["metric"]) == {"mae", "mse", "nmse", "r2", "r"}
    assert table(tmp_path, "folds").groupby("fold")["left_out"].unique().map(list).tolist() == [
        ["A"],
        ["B"],
        ["C"],
    ]


def test_adding_a_model_reuses_finished_work_and_changing_one_needs_overwrite(compare, tmp_path):
    compare("--models", "tangent", "--folds", 2)
    before = table(tmp_path, "scores")
    assert "8 jobs, of which 6 are already done" in compare("--models", "tangent,roi-svm", "--folds", 2).err
    after = table(tmp_path, "scores")
    pd.testing.assert_frame_equal(after[after["model"] != "roi-svm"].reset_index(drop=True), before)
    both = ["--models", "tangent,roi-svm", "--folds", 2]
    changed = [*both, "--set", "tangent.penalty=9"]
    for other in (changed, [*both, "--seed", 1], [*both, "--positive", "control"], ["--models", "tangent"]):
        refused = compare(*other)
        assert (refused.status, "--overwrite" in refused.err) == (2, True)
    pd.testing.assert_frame_equal(table(tmp_path, "scores"), after)
    assert "of which 0 are already done" in compare(*changed, "--overwrite").err


def test_a_failed_job_is_reported_and_the_rest_finish(compare, tmp_path, monkeypatch):
    learn = RoiSvm._learn

    def fragile(model, study, targets):
        if "sub-00" not in study.participant_ids:
            raise MemoryError("none left")
        learn(model, study, targets)

    with monkeypatch.context() as patch:
        patch.setattr(RoiSvm, "_learn", fragile)
        failed = compare("--models", "roi-svm,tangent")
    assert failed.status == 1
    assert "Traceback" not in failed.err
    assert table(tmp_path, "failures")["model"].tolist() == ["roi-svm"]
    assert set(table(tmp_path, "scores")["model"]) == {"tangent", "covariates", "constant"}
    assert "incomplete: roi-svm failed" in (tmp_path / "out/report.html").read_text()
    again = compare("--models", "roi-svm,tangent")
    assert (again.status, "20 jobs, of which 19 are already done" in again.err) == (0, True)
    assert table(tmp_path, "failures").empty


def test_variants_from_a_config_inherit_their_models_settings(compare, tmp_path):
    config = tmp_path / "variants.toml"
    config.write_text(
        'models = ["tangent", "firm=tangent", "half=tangent"]\n'
        "[tangent]\npenalty = 2\n[firm]\npenalty = 50\n[half]\ntrain_share = 0.5\n"
    )
    assert compare("--config", config, "--folds", 2).status == 0
    models = json.loads((tmp_path / "out/comparison.json").read_text())["models"]
    assert [models[name]["settings"]["penalty"] for name in ("tangent", "firm", "half")] == [
        ["2"],
        ["50"],
        ["2"],
    ]
    outputs = table(tmp_path, "predictions").groupby("model")["p_patient"].apply(list)
    assert outputs["half"] != outputs["tangent"]


def test_those_left_out_are_listed_with_the_reason(compare, write_series, people, tmp_path):
    gaps = people.assign(
        group=people["group"].mask(people.index == 3), site=people["site"].mask(people.index == 9)
    )
    compare("--models", "tangent", "--leave-out", "site", data=write_series(tmp_path / "gaps", gaps))
    reasons = table(tmp_path, "cohort").set_index("participant_id")["reason"]
    assert ("group" in reasons["sub-03"], "site" in reasons["sub-09"], len(reasons)) == (True, True, 2)
    assert set(table(tmp_path, "scores")["n"]) == {22}


def test_a_users_own_tables_are_not_written_over(compare, write_series, people, tmp_path):
    own = write_series(tmp_path / "out", people).rename(tmp_path / "out/cohort.tsv")
    before = own.read_text()
    assert "cohort.tsv lies where an output would go" in compare("--models", "tangent").err
    assert compare("--models", "tangent", "--overwrite", data=own).status == 2
    assert own.read_text() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--models tangent,ica-svm", "ica-svm needs images"),
        ("--models tangent,dmfa", "dmfa-svm"),
        ("--models tangnet", "no model 'tangnet'"),
        ("--models a.b=tangent", "cannot name a variant"),
        ("--folds 2", "No model was named"),
        ("--models tangent --set penalty=1", "MODEL.penalty"),
        ("--models tangent --set stgcn.epochs=1", "belongs to no model"),
        ("--models tangent --set tangent.epochs=1", "no parameter 'epochs'"),
        ("--models tangent --set tangent.train_share=2", "at most 1"),
        ("--models tangent --folds 25", "only 24 groups"),
        ("--models tangent --folds 1", "2 or more"),
        ("--models tangent --repeats 0", "--repeats"),
        ("--models tangent --groups family", "no column named 'family'"),
        ("--models tangent --covariates age,group", "includes the target"),
        ("--models tangent --positive ill", "control, patient"),
        ("--models tangent --atlas nowhere.nii", "nowhere.nii"),
        ("--models stgcn --device abacus", "not available"),
    ],
)
def test_bad_usage_is_refused_before_any_training(compare, tmp_path, arguments, message):
    refused = compare(*arguments.split())
    assert refused.status == 2
    assert re.search(message, refused.err)
    assert not (tmp_path / "out").exists()


def test_haxby(real_data):
    results = boldkit.compare(
        real_data / "haxby/scans.tsv", "trial_type", ["voxel-linear"], groups="run", folds=4, jobs=1
    )
    accuracy = results.scores.set_index(["model", "metric"]).loc[("voxel-linear", "accuracy")]
    assert accuracy["n"] == 96
    assert accuracy["value"] >= 0.70
