"""A user's scikit-learn estimators and splitters in a comparison."""

import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from submitit.core.job_environment import SignalHandler

import boldkit
from boldkit.core.fingerprint import fingerprint
from boldkit.features import CorrelationFeatures
from boldkit.models.external import _users_code

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

MODULE = """
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

def features(samples):
    from lab_helper import POWER
    return np.array([np.corrcoef(np.asarray(sample).T).ravel() ** POWER for sample in samples])

def make():
    return make_pipeline(FunctionTransformer(features), LogisticRegression())
"""


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    options = {"n_people": 24, "n_frames": 60, "voxel_size": 16, "effect_size": 3, "series": True}
    return boldkit.simulate_study(tmp_path_factory.mktemp("series"), **options)


@pytest.fixture(scope="module")
def study(manifest):
    return boldkit.load_study(manifest)


def correlations(samples):
    return np.array([np.corrcoef(np.asarray(sample).T).ravel() for sample in samples])


def on_correlations(last):
    return make_pipeline(FunctionTransformer(correlations), last)


class Faulty(ClassifierMixin, BaseEstimator):
    def __init__(self, fault=None):
        self.fault = fault

    def fit(self, X, y):
        if self.fault == "missing":
            raise FileNotFoundError("weights.bin")
        if self.fault == "exit":
            sys.exit(3)
        self.classes_ = np.unique(y)[::-1]
        return self

    def predict_proba(self, X):
        if self.fault == "cheat":
            return np.array([self.classes_ == sample.labels["group"] for sample in X])
        return {"shape": np.ones(len(X)), "nan": np.full((len(X), 2), np.nan)}.get(
            self.fault, np.tile([0.9, 0.1], (len(X), 1))
        )


def test_a_pipeline_and_a_splitter_give_what_scikit_learn_gives(study):
    mine, cv = on_correlations(LogisticRegression()), StratifiedGroupKFold(3, shuffle=True, random_state=1)
    models = {"mine": mine, "ours": make_pipeline(CorrelationFeatures(), LinearSVC()), "tangent": "tangent"}
    found = boldkit.compare(study, "group", models, cv=cv, jobs=1)
    data = boldkit.samples(study, "group")
    expected = cross_val_predict(mine, data.X, data.y, groups=data.groups, cv=cv, method="predict_proba")
    own = found.predictions.query("model == 'mine'").sort_values("participant_id")
    np.testing.assert_allclose(own[["p_control", "p_patient"]], expected, atol=1e-5)
    assert list(found.summary["models"]) == [*models, "covariates", "constant"]
    assert found.scores.query("model == 'ours' and metric == 'auc'")["value"].item() > 0.7


def test_each_failure_is_named_with_its_cause_and_the_others_finish(study):
    models = {fault: Faulty(fault) for fault in ("missing", "exit", "shape", "nan", "cheat")}
    models |= {"absent": "no_such_module:make", "nothing": "math:pi", "reversed": Faulty()}
    found = boldkit.compare(study, "group", models, folds=2, jobs=1)
    reasons = found.failures.groupby("model")["reason"].first()
    causes = {
        "missing": "FileNotFoundError: weights.bin",
        "exit": "SystemExit",
        "shape": "shape (12,), and not (12, 2)",
        "nan": "not finite",
        "cheat": "KeyError: 'group'",
        "absent": "No module named 'no_such_module'",
        "nothing": "no fit method",
    }
    assert {name: cause in reasons[name] for name, cause in causes.items()} == dict.fromkeys(
        reasons.index, True
    )
    assert set(found.predictions.query("model == 'reversed'")["p_patient"]) == {0.9}


def test_a_changed_estimator_is_never_served_an_old_result(manifest, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lab_mine.py").write_text(MODULE)

    def run(power, *more):
        (tmp_path / "lab_helper.py").write_text(f"POWER = {power}")
        sys.modules.pop("lab_helper", None)
        common = ["--target", "group", "--models", "mine=lab_mine:make", "--folds", 2, "--out", "out"]
        done = cli("compare", manifest, *common, "--jobs", 1, *more)
        return done, pd.read_csv("out/predictions.tsv", sep="\t").query("model == 'mine'")["p_patient"]

    first, before = run(1)
    assert first.status == 0 and "6 are already done" in run(1)[0].err
    assert "made from other data or settings" in run(3)[0].err
    changed, after = run(3, "--overwrite", "--jobs", 2)
    assert "which 0 are already done" in changed.err and not np.allclose(before, after)


def test_a_fingerprint_follows_parameters_closures_and_code_and_nothing_else():
    def made(power, cost=1.0):
        return make_pipeline(FunctionTransformer(lambda X: X**power), LogisticRegression(C=cost))

    other_code = make_pipeline(FunctionTransformer(lambda X: X + 1), LogisticRegression())
    assert fingerprint(made(1)) == fingerprint(made(1))
    assert len(set(map(fingerprint, [made(1), made(2), made(1, 2.0), other_code]))) == 4


def test_settings_reach_the_estimator_lists_are_searched_and_seeds_are_set(study):
    def run():
        models = {"ridge": on_correlations(Ridge()), "forest": on_correlations(RandomForestClassifier(3))}
        settings = {"ridge": {"ridge__alpha": [1e-3, 1e9]}}
        age = boldkit.compare(study, "age", {"ridge": models["ridge"]}, settings=settings, folds=2, jobs=1)
        return age, boldkit.compare(study, "group", {"forest": models["forest"]}, folds=2, jobs=1)

    (age, group), (_, again) = run(), run()
    assert set(age.summary["models"]["ridge"]["settings"]["ridge__alpha"]) <= {"0.001", "1000000000.0"}
    pd.testing.assert_frame_equal(group.predictions, again.predictions)
    with pytest.raises(boldkit.InputError, match=r"no parameter 'alpha'.*ridge__alpha"):
        boldkit.compare(study, "age", {"a": on_correlations(Ridge())}, settings={"a": {"alpha": 1}})


def test_one_of_our_estimators_keeps_its_parameters_and_its_map(study):
    mine = boldkit.make_model("tangent", "regression", penalty=3.0)
    found = boldkit.compare(study, "group", {"mine": mine}, folds=2, explain=True, jobs=1)
    assert found.summary["models"]["mine"]["settings"]["penalty"] == ["3.0"] and "mine" in found.maps


def test_splitters_that_repeat_or_test_only_some(study):
    repeated = RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=0)
    folds = boldkit.compare(study, "group", "constant", cv=repeated, jobs=1).folds
    assert folds.groupby("repeat")["participant_id"].nunique().to_dict() == {1: 24, 2: 24, 3: 24}
    once = boldkit.compare(study, "group", "tangent", cv=PredefinedSplit([-1] * 16 + [0] * 8), jobs=1)
    assert set(once.scores["n"]) == {8} and set(once.sites["n"]) == {4}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": KFold(2), "groups": "site"}, "one site in both training and test"),
        ({"cv": ShuffleSplit(3, test_size=0.5, random_state=0)}, "more often than others"),
        ({"cv": [([0, 1], [99])]}, "no folds of the 24 samples"),
        ({"cv": KFold(2), "folds": 3}, "only one of them"),
    ],
)
def test_a_splitter_that_would_mislead_is_refused(study, options, message):
    with pytest.raises(boldkit.InputError, match=message):
        boldkit.compare(study, "group", "constant", jobs=1, **options)


def test_a_job_that_slurm_requeues_is_no_failure_of_the_estimator():
    handler = SignalHandler(None, None, None)
    with pytest.raises(SystemExit), _users_code("failed", ""):
        handler._exit()
    with pytest.raises(boldkit.InputError, match="SystemExit"), _users_code("failed", ""):
        raise SystemExit(-1)
