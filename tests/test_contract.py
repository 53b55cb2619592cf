"""What every model in the registry promises, for each of its tasks."""

import json
from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import boldkit
from boldkit.core import registry
from boldkit.core.registry import specs
from boldkit.sampling import labelled
from boldkit.workflows import contract
from tests.quick_settings import QUICK
from tests.traces import traces

pytestmark = [
    pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning"),
    pytest.mark.usefixtures("short_epochs"),
]
MODELS = {spec.name: spec for spec in specs()}
every_case = pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name, spec in MODELS.items() for task in spec.tasks]
)
TRAIN, TEST = slice(0, 10), slice(10, 12)


def quick(name, task, **more):
    known = boldkit.make_model(name, task).get_params(deep=False)
    settings = {key: value for key, value in QUICK[name].items() if key in known}
    return boldkit.make_model(name, task, **settings | more, device="cpu")


def outputs(model, X):
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    return np.asarray(getattr(model, method)(X))


@pytest.fixture(scope="module")
def study(tiny_manifest):
    return boldkit.load_study(tiny_manifest)


@pytest.fixture(scope="module")
def targets(study):
    return {"classification": labelled(study, "group").y, "regression": labelled(study, "age").y}


@pytest.fixture(scope="module")
def paths(tiny_manifest):
    return [tiny_manifest.parent / path for path in pd.read_csv(tiny_manifest, sep="\t")["path"]]


@pytest.fixture(scope="module")
def fit(study, targets):
    return lambda model, task: model.fit(study[TRAIN], targets[task][TRAIN] if task else None)


@pytest.fixture(scope="module")
def fitted(study, fit):
    """The model, fitted once, and its outputs for two people whom it has not seen."""

    @cache
    def once(name, task):
        model = fit(quick(name, task), task)
        return model, outputs(model, study[TEST])

    return once


def test_every_model_has_a_case():
    assert set(QUICK) == set(MODELS)
    for name, entry in MODELS.items():
        known = {key for task in entry.tasks for key in boldkit.make_model(name, task).get_params()}
        assert set(QUICK[name]) <= known


@pytest.fixture(scope="module")
def simulated_once(tmp_path_factory):
    @cache
    def manifest(**design):
        return boldkit.simulate_study(tmp_path_factory.mktemp("contract"), **design)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contract, "simulate_study", lambda _, **design: manifest(**design))
        patch.setattr(contract, "load_study", cache(boldkit.load_study))
        yield


@pytest.mark.usefixtures("simulated_once")
@pytest.mark.parametrize(
    ("name", "geometry"),
    [(name, one) for name, spec in MODELS.items() for one in spec.geometries if one != "volume"],
)
def test_the_promises_hold_for_region_series_and_surfaces_too(name, geometry, monkeypatch):
    # A geometry is read alike for every task, so the costlier one is checked with a single task.
    tasks = MODELS[name].tasks[-1:] if geometry == "surface" else MODELS[name].tasks
    monkeypatch.setitem(registry._built_in(), name, replace(MODELS[name], geometries=[geometry], tasks=tasks))
    boldkit.check_model(name, QUICK[name] | {"device": "cpu"})


@pytest.mark.parametrize(
    ("name", "task", "key", "values"),
    [
        ("tangent", "classification", "penalty", [0.1, 10]),
        ("tangent", "regression", "n_regions", [4, 6]),
        ("voxel-linear", "regression", "voxel_share", [0.1, 1]),
        ("tff", "classification", "width", [8, 16]),
        ("tfa", None, "n_factors", [2, 4]),
    ],
)
def test_a_list_is_searched_and_the_best_value_is_then_fitted(name, task, key, values, fit, study, tmp_path):
    model = fit(quick(name, task, **{key: values}), task)
    losses = {row[key]: row["validation_loss"] for row in model.search_}
    assert list(losses) == values == model.get_params()[key] and len(set(losses.values())) == 2
    assert model.settings_[key] == min(losses, key=losses.get)
    model.save(tmp_path)
    expected = outputs(fit(quick(name, task, **{key: model.settings_[key]}), task), study[TEST])
    loaded = boldkit.load(tmp_path)
    np.testing.assert_array_equal(outputs(loaded.set_params(**_on_cpu(loaded)), study[TEST]), expected)


@every_case
def test_outputs_fit_the_task(name, task, fitted, study):
    model, values = fitted(name, task)
    assert (is_classifier(model), is_regressor(model)) == (task == "classification", task == "regression")
    assert len(values) == 2 and np.isfinite(values).all()
    if task == "classification":
        assert model.classes_.tolist() == ["control", "patient"]
        assert values.min() >= 0 and values.sum(axis=1) == pytest.approx(1)
        assert model.predict(study[TEST]).tolist() == model.classes_[values.argmax(axis=1)].tolist()
    elif task == "regression":
        assert values.shape == (2,)


@every_case
def test_a_clone_is_unfitted_and_the_same_seed_gives_the_same_result(name, task, fitted, fit, study):
    model, values = fitted(name, task)
    twin = clone(model)
    assert twin.get_params() == model.get_params() == quick(name, task).get_params()
    with pytest.raises(NotFittedError):
        outputs(twin, study[TEST])
    assert fit(twin, task) is twin
    np.testing.assert_array_equal(outputs(twin, study[TEST]), values)


@every_case
def test_a_bundle_gives_the_same_outputs_and_holds_no_pickle(name, task, fitted, study, tmp_path):
    model, values = fitted(name, task)
    model.save(tmp_path)
    loaded = boldkit.load(tmp_path)
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(outputs(loaded.set_params(**_on_cpu(loaded)), study[TEST]), values)
    readers = {
        ".json": lambda file: json.loads(file.read_bytes()),
        ".safetensors": safetensors.numpy.load_file,
        ".tsv": lambda file: pd.read_csv(file, sep="\t"),
        ".gz": nib.load,
    }
    for file in tmp_path.iterdir():
        assert readers[file.suffix](file) is not None


@every_case
def test_a_scans_output_depends_on_no_other_scan_and_not_on_how_it_is_given(name, task, fitted, study, paths):
    model, values = fitted(name, task)
    # The covariates are labels, which a bare image does not have.
    given = [study[11]] if name == "covariates" else [paths[11], nib.load(paths[10])]
    np.testing.assert_allclose(outputs(model, given), values[::-1][: len(given)], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["tff-vanilla", "stgcn", "deep-fmri"])
def test_another_seed_gives_another_network(name, fitted, fit, study):
    other = fit(quick(name, "regression", random_state=1), "regression")
    assert not np.array_equal(other.predict(study[TEST]), fitted(name, "regression")[1])


@every_case
def test_an_export_predicts_the_same_and_holds_nothing_of_a_participant(
    name, task, fitted, fit, study, tmp_path
):
    model, values = fitted(name, task)
    if model.settings_.get("kernel") == "rbf":
        with pytest.raises(boldkit.InputError, match=r"training samples.*kernel=linear"):
            boldkit.export(model, tmp_path)
        model = fit(clone(model).set_params(kernel="linear"), task)
        values = outputs(model, study[TEST])
    boldkit.export(model, tmp_path, allow_single=name == "covariates")
    shared = boldkit.load(tmp_path)
    np.testing.assert_array_equal(outputs(shared.set_params(**_on_cpu(shared)), study[TEST]), values)
    np.testing.assert_array_equal(outputs(model, study[TEST]), values)
    assert traces(tmp_path, study[TRAIN]) == []
    assert shared.trained_on_[0].has_scans(study).tolist() == [True] * 10 + [False] * 2
    assert not shared.trained_on_[0].has_names(study, "person").any()


def test_a_searched_ntfa_is_exported_without_its_participants(fit, study, tmp_path):
    model = fit(quick("ntfa", None, embedding_size=[3]), None)
    boldkit.export(model, tmp_path)
    assert boldkit.load(tmp_path).participant_embeddings_.shape == (0, 4)
    assert traces(tmp_path, study[TRAIN]) == []


@pytest.mark.parametrize(("name", "kind"), [("dmfa", "text"), ("ntfa", "rows"), ("tfa", "frames")])
def test_the_search_for_participants_finds_them_in_a_bundle(name, kind, fitted, study, tmp_path):
    fitted(name, None)[0].save(tmp_path)
    assert {kind, "hashes"} <= {found for found, _ in traces(tmp_path, study[TRAIN])}


def test_init_keeps_its_weights_through_clone(fitted, fit, study, tmp_path):
    start, embedded = fitted("tff", None)
    start.save(tmp_path)
    model = clone(quick("tff", "classification", init=start))
    values = outputs(fit(model, "classification"), study[TEST])
    np.testing.assert_array_equal(model.init.transform(study[TEST]), embedded)
    from_disk = clone(model).set_params(init=str(tmp_path))
    np.testing.assert_array_equal(outputs(fit(from_disk, "classification"), study[TEST]), values)
    assert not np.array_equal(values, fitted("tff-vanilla", "classification")[1])


def test_cross_validation_takes_a_study_or_paths(study, paths, targets):
    model, y = quick("tangent", "classification"), targets["classification"]
    by_hand = [
        clone(model).fit(study[train], y[train]).score(study[test], y[test])
        for train, test in StratifiedKFold(2).split(y, y)
    ]
    for X in (study, paths):
        assert cross_val_score(model, X, y, cv=2, error_score="raise").tolist() == by_hand


def test_grid_search_sets_parameters(study, targets):
    grid = {"n_regions": [4, 6]}
    search = GridSearchCV(quick("roi-svm", "regression"), grid, cv=2, error_score="raise")
    search.fit(study, targets["regression"])
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.n_regions == search.best_params_["n_regions"]


def test_embeddings_feed_a_pipeline(fitted, fit, study):
    pipeline = fit(make_pipeline(quick("tff", None), LogisticRegression()), "classification")
    expected = pipeline[-1].predict_proba(fitted("tff", None)[1])
    np.testing.assert_array_equal(pipeline.predict_proba(study[TEST]), expected)


def _on_cpu(model):
    return {"device": "cpu"} if "device" in model.get_params() else {}
