from dataclasses import replace

import numpy as np
import pytest

import boldkit
from benchmarks.confounds import REMEDIES, auc, write_study
from benchmarks.false_alarms import outcome
from benchmarks.null_designs import DESIGNS
from boldkit.confounds.adjustment import Adjustment, Confounds
from boldkit.confounds.scans import ScanAdjustment
from boldkit.linear.ridge import fit_ridge
from boldkit.scoring.confounding import partial_confounder_test
from boldkit.study import Study

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    return {
        (column, matched): boldkit.load_study(write_study(tmp_path_factory.mktemp("s"), column, matched, 0))
        for column in REMEDIES
        for matched in (False, True)
    }


def relabelled(study, **columns):
    return Study(
        replace(scan, labels={**scan.labels, **{name: values[row] for name, values in columns.items()}})
        for row, scan in enumerate(study)
    )


@pytest.mark.parametrize("column", REMEDIES)
def test_removing_a_confound_takes_its_effect_and_leaves_a_real_one(studies, column, tmp_path):
    confounded, matched, remedy = studies[column, False], studies[column, True], REMEDIES[column]
    plain = boldkit.compare(confounded, "group", ["tangent"], covariates=column, jobs=1)
    assert plain.scores.query("model == 'tangent' and metric == 'auc'")["value"].item() > 0.7
    assert plain.confounds["p"].item() < 0.01 and plain.added_value.empty
    assert f"depend on {column}" in plain._repr_html_()
    assert 0.4 < auc(confounded, "tangent", **remedy) < 0.6

    kept = boldkit.compare(matched, "group", ["tangent"], tmp_path, jobs=1, **remedy)
    value = kept.scores.query("model == 'tangent' and metric == 'auc'")["value"].item()
    assert value - 0.5 > 0.9 * (auc(matched, "tangent") - 0.5)
    assert (
        "Scored among everybody, tangent and the covariates together beat the covariates alone"
        in (tmp_path / "report.html").read_text()
    )
    assert len(boldkit.load_comparison(tmp_path).added_value) == 8


def test_combat_evens_out_the_sites_and_gives_a_new_site_the_pooled_parameters(studies):
    study, rng = studies["site", True], np.random.default_rng(0)
    at_b = (study.labels["site"] == "B").to_numpy()
    values, new = rng.normal(size=(2, 120, 300)) * (1 + 2 * at_b[:, None]) + 5 * at_b[:, None]
    combat, _ = Adjustment.learn(Confounds(site="site"), study, values, 0)
    adjusted = combat.apply(study, new)
    assert adjusted[at_b].mean() == pytest.approx(adjusted[~at_b].mean(), abs=0.1)
    assert adjusted[at_b].std() == pytest.approx(adjusted[~at_b].std(), rel=0.05)
    with pytest.warns(boldkit.BoldkitWarning, match="pooled parameters"):
        assert combat.apply(relabelled(study, site=["C"] * 120), new) == pytest.approx(new)


def test_adjusted_training_samples_do_not_give_each_other_away(studies):
    """With exact residuals, and classes balanced within sites, leaving one out is always right."""
    study = relabelled(studies["site", True], site=[str(row // 10) for row in range(120)])
    noise, targets = np.random.default_rng(0).normal(size=(120, 3000)), np.arange(120) % 2
    adjustment, values = Adjustment.learn(Confounds(site="site"), study, noise, 0, rescale=False)

    def accuracy(features):
        return np.mean(fit_ridge(features, targets, np.arange(120)).held_out.argmax(axis=1) == targets)

    assert accuracy(values) < 0.65 and accuracy(adjustment.apply(study, noise)) > 0.9


def test_adjusted_scans_lose_the_confound_in_their_couplings_and_amplitudes(studies):
    study = studies["age", False]
    adjustment, _ = ScanAdjustment.learn(Confounds(("age",)), study[:80], None, 0)
    age = study[80:].labels["age"].astype(float)

    def with_age(scans):
        series = [np.asarray(scan) for scan in scans]
        measures = [[np.corrcoef(one[:, :2].T)[0, 1] for one in series], [one[:, 8].std() for one in series]]
        return np.abs(np.corrcoef([age, *measures])[0, 1:])

    assert with_age(study[80:]).min() > 0.7 and with_age(adjustment.apply(study[80:])).max() < 0.35


@pytest.mark.parametrize("model", ["tangent", "stgcn"])
def test_a_bundle_keeps_its_adjustment(studies, model, tmp_path):
    study, given = studies["age", False], {"epochs": 1} if model == "stgcn" else {}
    fitted = boldkit.fit(
        model, study[:40], tmp_path, target="group", adjust="Age", harmonize="site", parameters=given
    )
    new, loaded = study[40:44], boldkit.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(new), fitted.predict_proba(new))
    assert not np.allclose(loaded.predict_proba(relabelled(new, age=["90"] * 4)), fitted.predict_proba(new))
    with pytest.raises(boldkit.InputError, match="adjusts for age"):
        loaded.predict([np.asarray(new[0])])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "no column named 'dose'"),
        ([None] * 120, "dose, which is missing for everyone"),
        (["3"] * 120, "dose, which is '3' for everyone"),
        (["0", "1"] * 60, "dose, which is the target or gives it away"),
        ([*map(str, range(119)), "high"], "dose, which holds 'high' among its numbers"),
    ],
)
def test_a_covariate_that_cannot_be_removed_is_named(studies, values, message):
    study = studies["age", True]
    with pytest.raises(boldkit.InputError, match=message):
        boldkit.compare(
            relabelled(study, dose=values) if values else study, "group", ["tangent"], adjust="dose"
        )


def test_people_without_the_covariate_are_left_out_and_listed(studies):
    study = relabelled(studies["age", True][:30], dose=[None, *map(str, range(29))])
    with pytest.warns(boldkit.BoldkitWarning, match="1 of 30 samples, for which dose is missing"):
        found = boldkit.compare(study, "group", ["tangent"], adjust="dose", jobs=1)
    assert found.cohort["reason"].tolist() == ["no value for dose"]


@pytest.mark.parametrize("classes", [True, False])
def test_the_confounder_test_allows_for_the_target(classes):
    rng = np.random.default_rng(0)
    targets = np.arange(200) % 2 if classes else rng.normal(size=200)
    confound = 2 * targets + rng.normal(size=200)
    honest = 2 * targets + rng.normal(size=200)
    explained, _, p = partial_confounder_test(honest[:, None], confound, targets, 0)
    assert explained > 0.15 and p > 0.05
    assert partial_confounder_test((honest + confound)[:, None], confound, targets, 0)[2] < 0.01


@pytest.mark.parametrize("curve", [np.square, np.sign, lambda y: np.sin(2 * y)])
def test_the_confounder_test_allows_for_a_curved_relation(curve):
    def p(seed):
        targets, own, other = np.random.default_rng(seed).normal(size=(3, 120))
        predictions, confound = curve(targets) + 0.3 * own, curve(targets) + 0.3 * other
        return partial_confounder_test(predictions[:, None], confound, targets, seed)[2]

    assert np.mean([p(seed) <= 0.05 for seed in range(30)]) <= 0.1


def test_combat_leaves_a_small_site_as_variable_as_a_large_one(studies):
    study = relabelled(studies["site", True], site=["small"] * 4 + ["large"] * 116)
    values, new = np.random.default_rng(0).normal(size=(2, 120, 4000))
    adjusted = Adjustment.learn(Confounds(site="site"), study, values, 0)[0].apply(study, new)
    spreads = [adjusted[rows].var(axis=0, ddof=1).mean() for rows in (slice(4), slice(4, None))]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.1)


@pytest.mark.parametrize("design", ["covariate, nonlinear", "site, nonlinear"])
def test_a_removed_confound_earns_no_score_even_for_a_flexible_model(design):
    def mean_auc(effect, **changes):
        studies = (DESIGNS[design](effect, np.random.default_rng(seed)) for seed in range(900, 908))
        return np.mean([outcome(replace(study, **changes), 0, 0)["score"] for study in studies])

    assert mean_auc(0, options={}) > 0.65
    assert mean_auc(0) < 0.56
    assert mean_auc(3) > 0.75


def test_a_confound_that_leaves_nobody_to_compare_is_refused(studies):
    study = studies["age", True]
    sick = (study.labels["group"] == study.labels["group"][0]).to_numpy()
    dose = [str(10 * is_sick + row / 100) for row, is_sick in enumerate(sick)]
    with pytest.raises(boldkit.InputError, match="dose"):
        boldkit.compare(relabelled(study, dose=dose), "group", ["tangent"], adjust="dose", jobs=1)
