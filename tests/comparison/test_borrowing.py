"""Pooled cohorts, borrowed people and models, and re-centring on a new site."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import boldkit
from boldkit.linear.pooling import BORROWED, expected_weights, uncalibrated
from tests.quick_settings import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


def cohort(name, people, seed, effect=1.0, shift=0.0, regions=40, classes=("control", "patient"), **columns):
    """Every pair of the first 20 regions differs a little in patients. A site's `shift` is of that kind."""
    rng, y = np.random.default_rng(seed), np.arange(people) % 2
    series, signs = rng.normal(size=(people, 60, regions)), np.random.default_rng(0).choice([-1, 1], (20, 20))
    mixing = 0.018 * np.triu(signs, 1) * (effect * (2 * y - 1) + shift)[:, None, None]
    series[:, :, :20] += series[:, :, :20] @ mixing
    series += rng.normal(size=(people, 60, 1))  # or the connectomes would be shrunk to nothing
    labels = {"participant_id": [f"{name}{n}" for n in range(people)], "group": np.array(classes)[y]}
    labels = pd.DataFrame(labels | {"severity": y + 0.3 * rng.normal(size=people)} | columns)
    return boldkit.load_study(list(series), labels=labels, tr=2.0)


@pytest.fixture(scope="module")
def lab():
    return cohort("a", 30, 0)


@pytest.fixture(scope="module")
def large():
    return cohort("b", 200, 1, classes=("Control", "Patient"))


@pytest.fixture(scope="module")
def shared(large, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    boldkit.export(boldkit.fit("tangent", large, folder / "model", target="group"), folder / "export")
    return folder / "export"


def compared(data, models=("tangent",), target="group", **options):
    results = boldkit.compare(data, target, models, **{"jobs": 1, "folds": 3} | options)
    assert results.failures.empty
    return results


def auc(results, metric="auc"):
    return results.scores[results.scores["metric"] == metric].set_index("model")["value"]


def relabelled(study, labels):
    pairs = zip(study, labels, strict=True)
    return boldkit.Study(replace(scan, labels={**scan.labels, "group": label}) for scan, label in pairs)


def test_a_large_cohort_helps_is_never_tested_and_is_fitted_once(lab, large, tmp_path, capsys):
    lab = lab[:18]  # too few to learn the effect from
    results = compared(lab, also_train_on=large, out=tmp_path, permutations=19, explain=True)
    assert auc(results)["tangent"] > max(auc(results)["tangent-own"] + 0.1, 0.8)
    assert auc(results)["tangent-own"] == auc(compared(lab))["tangent"]
    assert set(results.predictions["participant_id"]) == set(lab.participant_ids)
    assert results.scores.query("model == 'tangent' and metric == 'auc'")["p"].item() == 0.05
    assert results.maps["tangent"].regions["importance"].argmax() < 20
    assert capsys.readouterr().err.count("the borrowed people") == 1
    assert "from 200 people of another cohort alone" in (tmp_path / "report.html").read_text()
    compared(lab, also_train_on=large, out=tmp_path, permutations=19, explain=True)
    assert "the borrowed people" not in capsys.readouterr().err
    with pytest.raises(boldkit.InputError, match="other data or settings"):
        compared(lab, also_train_on=large[:100], out=tmp_path)


def test_a_cohort_with_the_opposite_effect_does_no_harm(large):
    scores = auc(compared(cohort("a", 60, 2, effect=-2), also_train_on=large))
    assert scores["tangent-borrowed"] < 0.2 and scores["tangent"] > scores["tangent-own"] - 0.02


def test_weights_follow_the_evidence_where_there_is_much():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    good, noise = ((2 * y - 1) * strength + rng.normal(size=2000) for strength in (1, 0))
    outputs = [np.column_stack([-values, values]) for values in (noise, 0.01 * good)]
    weights = expected_weights(outputs, [BORROWED, uncalibrated(outputs[1], y)], y, 2000)
    assert weights == pytest.approx([0, 100], rel=0.25, abs=0.01)


@pytest.mark.parametrize("flag", ["also_train_on", "init"])
def test_nothing_of_a_test_fold_reaches_a_model_that_borrows(flag, lab, large, shared):
    def predicted(study):
        options = {flag: shared if flag == "init" else large[:60], "cv": [(np.arange(20), np.arange(20, 30))]}
        return compared(study, folds=None, **options).predictions.set_index(["model", "participant_id"])

    flipped = relabelled(lab, [*lab.labels["group"][:20], *lab.labels["group"][20:][::-1]])
    other = replace(cohort("c", 2, 9)[0], participant_id="a29", labels=flipped[29].labels)
    changed = predicted([*flipped[:29], other])["p_patient"] != predicted(lab)["p_patient"]
    assert {person for _, person in changed.index[changed]} == {"a29"}


def test_someone_in_both_cohorts_is_not_borrowed(lab, large):
    with pytest.raises(boldkit.InputError, match="both have a0"):
        compared(lab, also_train_on=cohort("a", 20, 5))
    copies = [replace(scan, participant_id=f"copy{n}") for n, scan in enumerate(lab)]
    with pytest.warns(boldkit.BoldkitWarning, match="left out of"):
        found = compared(lab, also_train_on=[*cohort("a", 20, 5), *copies], other_people=True)
    assert found.summary["models"]["tangent"]["loan"]["people"] == 20
    with pytest.warns(boldkit.BoldkitWarning, match="families of b0"):
        families = {"family_id": np.arange(20) // 2}
        kin = cohort("b", 20, 5, family_id=[0, 0, *(100 + families["family_id"][2:])])
        assert compared(cohort("a", 20, 0, **families), also_train_on=kin).summary["n_people"] == 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"classes": ("TD", "ASD")}, "no class control"), ({"regions": 25}, "regions")],
)
def test_a_cohort_that_does_not_match_is_refused_with_the_cause(lab, options, cause):
    with pytest.raises(boldkit.InputError, match=f"cannot be used as DATA is.*{cause}"):
        compared(lab, also_train_on=cohort("b", 12, 1, **options))


def test_an_export_is_borrowed_and_its_scans_are_refused(lab, large, shared, tmp_path):
    results = compared(lab, ["tangent", "best"], init=shared, out=tmp_path)
    assert min(auc(results)[["tangent", "best"]]) > 0.8
    assert "could not check whether the model that tangent borrowed" in (tmp_path / "report.html").read_text()
    for command in (compared, lambda data, **init: boldkit.fit("best", data, tmp_path / "m", **init)):
        with pytest.raises(boldkit.InputError, match="was trained on"):
            command(large[:20], target="group", init=shared)


def test_models_of_other_targets_give_features(shared, large, tmp_path):
    noise = boldkit.fit("tangent", cohort("c", 20, 3, age=np.arange(20.0)), tmp_path, target="age")
    scores = auc(compared(cohort("a", 60, 0), target="severity", init=[shared, noise]), "r")
    assert scores["tangent"] > max(scores["tangent-own"] + 0.1, 0.4)


def test_networks_and_own_estimators_borrow_too(lab, large):
    mine = make_pipeline(boldkit.features.CorrelationFeatures(), LogisticRegression())
    models, settings = {"mine": mine, "stgcn": "stgcn"}, {"stgcn": dict(QUICK["stgcn"], n_regions=None)}
    scores = auc(compared(lab, models, also_train_on=large[:100], settings=settings, folds=2))
    assert scores["mine"] > scores["mine-own"] and "stgcn-borrowed" in scores


def test_a_bundle_that_borrowed_is_stored_exported_and_knows_both_cohorts(lab, large, tmp_path):
    model, new = (
        boldkit.fit("tangent", lab, tmp_path / "model", target="group", also_train_on=large),
        cohort("c", 60, 4),
    )
    shared = boldkit.load(boldkit.export(tmp_path / "model", tmp_path / "shared") and tmp_path / "shared")
    np.testing.assert_array_equal(shared.predict_proba(new), model.predict_proba(new))
    assert model.score(new, new.labels["group"]) > 0.7
    assert not any(record.names for part in (shared, *shared.lenders_) for record in part.trained_on_)
    assert "A borrowed tangent model of the same target" in (tmp_path / "shared/README.md").read_text()
    with pytest.raises(boldkit.InputError, match="trained on 10 of these"):
        boldkit.evaluate(shared, large[:10])


def test_people_whom_a_borrowing_model_was_pre_trained_on_count_as_seen(lab, large, tmp_path):
    unlabelled, brief = cohort("c", 8, 4), {"width": 16, "stage1_epochs": 0, "stage2_epochs": 0}
    start = boldkit.TFF(**brief).fit(unlabelled)
    options = {"init": start, "also_train_on": large[:20], "parameters": {"epochs": 0}}
    model = boldkit.fit("tff", lab, tmp_path, target="group", **options)
    with pytest.raises(boldkit.InputError, match="trained on 8 of these"):
        boldkit.evaluate(model, unlabelled)


def test_several_data_are_cohorts_and_sites(tmp_path, cli):
    first, second = (
        boldkit.simulate_study(tmp_path / name, n_people=8, n_frames=20, series=True, seed=seed)
        for seed, name in enumerate(["york", "leeds"])
    )
    command = ["compare", first, second, "--target", "group", "--models", "tangent", "--jobs", 1]
    command += ["--leave-out", "cohort", "--out", tmp_path / "out"]
    assert "york and leeds both have sub-001" in cli(*command).err
    assert cli(*command, "--other-people").status == 0
    results = boldkit.load_comparison(tmp_path / "out")
    assert results.summary["n_people"] == 16 and results.summary["folds"] == 2
    assert results.predictions["scan"].nunique() == 16


def test_a_pooled_cohorts_name_does_not_hide_a_seen_person(lab, large, tmp_path):
    model = boldkit.fit("tangent", [lab, cohort("b", 12, 1)], tmp_path, target="group")
    with pytest.raises(boldkit.InputError, match="IDs of 6"):
        boldkit.evaluate(model, [cohort("x", 6, 7), cohort("y", 6, 8), cohort("a", 6, 9)])
    with pytest.raises(boldkit.InputError, match="Spell each class alike"):
        compared([lab, cohort("b", 12, 1, classes=("control", "ASD"))])


def test_known_controls_re_centre_a_site_whatever_its_share_of_patients(shared, large, tmp_path):
    site = cohort("c", 200, 6, shift=2)
    scored, controls = site[:120], relabelled(site[120::2], [None] * 40)

    def rates(**options):
        scores = boldkit.evaluate(shared, scored, **options).scores.set_index("metric")["value"]
        return scores[["recall", "specificity"]].to_numpy()

    assert rates()[1] < 0.4
    assert min(rates(reference=controls, out=tmp_path)) > 0.6
    assert "40 people of this site, taken to be Control" in (tmp_path / "report.html").read_text()
    assert min(rates(reference=site[121::2])) > 0.5  # patients serve too, if they are labelled so
    patients = boldkit.predict(shared, scored[1::2], reference=controls)
    assert (patients["predicted"] == "Patient").mean() == rates(reference=controls)[0]
    with pytest.raises(boldkit.InputError, match="are in DATA and in"):
        rates(reference=site[100:140])
    with pytest.raises(boldkit.InputError, match="was trained on b0"):
        rates(reference=large[:10])


def test_an_unlabelled_reference_is_refused_where_no_class_is_named_like_controls(tmp_path):
    site = cohort("c", 20, 6, classes=("1", "2"))
    model = boldkit.fit("tangent", cohort("b", 20, 1, classes=("1", "2")), tmp_path, target="group")
    with pytest.raises(boldkit.InputError, match="may be no controls"):
        boldkit.predict(model, site[:10], reference=relabelled(site[10:], [None] * 10))
