"""Left-out sites, permutations, subgroups, several targets, and scoring on another cohort."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import boldkit
from boldkit.comparison.permutations import shuffler_for
from boldkit.comparison.protocol import plan
from boldkit.core.supervised import Supervised
from boldkit.sampling import labelled
from boldkit.study import Study

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


def score(results, model, metric, column="value"):
    return results.scores.set_index(["model", "metric"]).loc[(model, metric), column]


def test_left_out_sites_are_scored_within_themselves(write_series, people, tmp_path):
    sick = np.concatenate([np.arange(8) < count for count in (2, 6, 8)])
    manifest = write_series(tmp_path, people.assign(group=np.where(sick, "patient", "control")))
    results = boldkit.compare(manifest, "group", ["tangent"], tmp_path / "out", leave_out="site", jobs=1)
    assert [score(results, "covariates", metric) for metric in ("balanced_accuracy", "auc")] == [0.5, 0.5]
    by_site = results.sites.query("model == 'tangent' and metric == 'auc'")["value"]
    assert by_site.isna().tolist() == [False, False, True]
    assert score(results, "tangent", "auc") == pytest.approx(by_site.mean())
    assert "In C (8) there is a single class" in (tmp_path / "out/report.html").read_text()


def test_sites_that_each_hold_one_class_are_refused_and_single_people_are_pooled(
    write_series, people, tmp_path
):
    manifest = write_series(tmp_path, people.assign(site=np.arange(24) % 4))
    with pytest.raises(boldkit.InputError, match="Within each site the target never varies"):
        boldkit.compare(manifest, "group", ["tangent"], leave_out="site", jobs=1)
    study = boldkit.load_study(manifest)[:10]
    results = boldkit.compare(study, "group", ["tangent"], leave_out="participant_id", jobs=1)
    assert score(results, "tangent", "auc") > 0.9


def test_each_target_is_scored_under_the_name_that_its_table_gives(write_series, people, cli, tmp_path):
    manifest = write_series(tmp_path, people.rename(columns={"age": "FIQ"}))
    assert cli("prepare", manifest, "--out", tmp_path / "study").status == 0
    flags = ["--target", "fiq", "--target", "group", "--out", tmp_path / "out"]
    done = cli("compare", tmp_path / "study", *flags, "--models=tangent", "--folds=2", "--jobs=1")
    assert done.status == 0
    assert "Predicting FIQ" in (tmp_path / "out/fiq/report.html").read_text()
    assert boldkit.load_comparison(tmp_path / "out/fiq").summary["target"] == "fiq"
    assert "predicts group" in done.out
    assert "this takes one" in cli("fit", "tangent", manifest, *flags).err


def test_permutations_find_an_effect_and_none_in_a_coin_and_resume(write_series, people, tmp_path, capsys):
    manifest = write_series(tmp_path, people.assign(coin=list("hhtt") * 6))
    options = {"models": ["tangent"], "folds": 2, "permutations": 39, "jobs": 1}
    real = boldkit.compare(manifest, "group", out=tmp_path / "out", subgroups="age", **options)
    assert score(real, "tangent", "auc", "p") == score(real, "tangent", "brier", "p") == 1 / 40
    assert score(boldkit.compare(manifest, "coin", **options), "tangent", "auc", "p") > 0.05
    page = (tmp_path / "out/report.html").read_text()
    assert "shuffled 39 times between people within each fold" in page
    assert real.subgroups.query("model == 'tangent' and metric == 'accuracy'")["n"].tolist() == [8, 8, 8]
    assert "<svg" in next((tmp_path / "out/figures").glob("scores.svg")).read_text()
    capsys.readouterr()
    again = boldkit.compare(manifest, "group", out=tmp_path / "out", **options)
    assert "[1/" not in capsys.readouterr().err
    pd.testing.assert_frame_equal(again.scores, real.scores)


@pytest.mark.parametrize("name", ["tangent", "roi-svm"])
def test_learning_features_once_gives_what_fitting_everything_again_does(manifest, name):
    study, model = boldkit.load_study(manifest), boldkit.make_model(name, "classification")
    y = np.random.default_rng(0).permutation(np.arange(18) % 2)
    quick, plain = (
        way(model, study[:18], study[18:])(y) for way in (type(model).refitter, Supervised.refitter)
    )
    np.testing.assert_allclose(quick, plain, atol=1e-5)


def shuffled(scans, **options):
    protocol = plan(labelled(Study(scans), "y", task="regression"), **options)
    shuffler = shuffler_for(protocol, "model", None)
    orders = np.array([shuffler.order([seed]) for seed in range(20)])
    assert (np.sort(orders) == np.arange(len(scans))).all()
    assert (protocol.folds[0][orders] == protocol.folds[0]).all()
    assert (orders != np.arange(len(scans))).any(axis=0).mean() > 0.8
    return orders


def test_families_trade_labels_whole_and_only_within_a_left_out_site(manifest):
    family = np.tile([0, 1, 2, 2, 3, 3, 4, 4], 3) + 5 * (np.arange(24) // 8)
    scans = [
        replace(scan, labels={"y": str(place), "family": str(family[place]), "site": scan.labels["site"]})
        for place, scan in enumerate(boldkit.load_study(manifest))
    ]
    for order in shuffled(scans, leave_out="site"):
        assert len(set(zip(family, family[order], strict=True))) == len(set(family))


def test_events_trade_labels_only_within_their_run(manifest):
    rng = np.random.default_rng(0)
    events = [
        replace(scan, start=at, stop=at + 5, onset=float(at), labels={"y": str(rng.random())})
        for scan in boldkit.load_study(manifest)[:6]
        for at in range(0, 25, 5)
    ]
    assert (shuffled(events, folds=2) // 5 == np.arange(30) // 5).all()


def test_a_finished_model_is_scored_on_new_people_alone(manifest, cli, tmp_path):
    study = boldkit.load_study(manifest)
    model = boldkit.fit("tangent", study[:12], tmp_path / "model", target="group")
    refused = cli("evaluate", tmp_path / "model", manifest, "--out", tmp_path / "out")
    assert refused.status == 2
    assert "trained on 12 of these people" in refused.err
    new = study[[12, 14, *range(13, 24, 2)]]
    with pytest.warns(boldkit.BoldkitWarning, match="of the samples here, and was 50% in training"):
        found = boldkit.evaluate(tmp_path / "model", new, tmp_path / "out")
    accuracy = found.scores.set_index("metric").loc["accuracy"]
    assert accuracy["value"] == model.score(new, new.labels["group"]) > accuracy["low"]
    assert set(found.subgroups["subgroup"]) == {"B", "C"}
    assert cli("report", tmp_path / "out", "--figures", "pdf").status == 0
    assert (tmp_path / "out/figures/scores.pdf").read_bytes().startswith(b"%PDF")
    assert "was 50% in training" in (tmp_path / "out/report.html").read_text()
    strange = Study(replace(scan, labels={"group": scan.labels["group"][:3]}) for scan in new)
    with pytest.raises(boldkit.InputError, match="the model knows only control"):
        boldkit.evaluate(model, strange)


def test_a_regression_is_evaluated_with_r(manifest, tmp_path):
    study = boldkit.load_study(manifest)
    model = boldkit.make_model("tangent", "regression").fit(study[:12], study.labels["age"][:12])
    found = boldkit.evaluate(model, study[12:], tmp_path, target="age")
    expected = np.corrcoef(study.labels["age"][12:].astype(float), model.predict(study[12:]))[0, 1]
    assert found.scores.set_index("metric").loc["r", "value"] == pytest.approx(expected)
