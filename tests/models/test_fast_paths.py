"""Each fast path of the linear models, against the obvious formula."""

import numpy as np
import pytest
import torch
from scipy import linalg
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import roc_auc_score

import boldkit
from boldkit.features import TangentFeatures
from boldkit.features.tangent_batches import tangent_vectors_on
from boldkit.linear import krylov
from boldkit.linear.components import principal_components
from boldkit.linear.connectomes import edges, standardised
from boldkit.linear.ridge import RidgePath, fit_ridge
from boldkit.linear.tangent_space import means_of, shrunk, tangent_vectors, whitener
from boldkit.loading import as_study
from boldkit.models import connectivity
from boldkit.sampling.holdout import inner_splits
from boldkit.sampling.targets import as_columns, balancing_weights
from boldkit.study.memo import Memo, remembered


@pytest.mark.parametrize("frames", [8, 25, 90])
def test_connectomes_kept_as_rows_give_the_dense_formulas(frames):
    rng = np.random.default_rng(frames)
    mixing = np.eye(30) + rng.normal(0, 0.3, (30, 30))
    series = [standardised(rng.normal(size=(frames, 30)) @ mixing) for _ in range(6)]
    series[0][:, 3] = 0
    kept, dense = list(map(shrunk, series)), []
    for one, scores in zip(kept, series, strict=True):
        share = ledoit_wolf(scores, assume_centered=True)[1]
        dense.append((1 - share) * scores.T @ scores / frames)
        np.fill_diagonal(dense[-1], 1)
        one.add_to(matrix := np.zeros((30, 30), order="F"), inverse := np.zeros((30, 30), order="F"))
        np.testing.assert_allclose(matrix, np.tril(dense[-1]), atol=1e-6)
        np.testing.assert_allclose(inverse, np.tril(np.linalg.inv(dense[-1])), atol=1e-4)
    whitening = whitener(kept, geometric=True)
    # The geometric mean of two matrices is the point at which their tangent vectors cancel.
    means = np.mean(dense, axis=0), np.linalg.inv(np.linalg.inv(dense).mean(axis=0))
    np.testing.assert_allclose(sum(linalg.logm(whitening @ one @ whitening) for one in means), 0, atol=1e-4)
    expected = [edges(linalg.logm(whitening @ one @ whitening)) for one in dense]
    np.testing.assert_allclose(list(tangent_vectors(kept, whitening)), expected, atol=1e-4)
    np.testing.assert_allclose(list(tangent_vectors_on("cpu", kept, whitening)), expected, atol=1e-4)


def test_single_precision_holds_for_connectomes_that_are_nearly_singular():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(3, 60))
    series = [rng.normal(size=(3000, 3)) @ sources + rng.normal(0, 0.01, (3000, 60)) for _ in range(4)]
    kept, dense = list(map(shrunk, series)), []
    for scores in map(standardised, series):
        share = max(ledoit_wolf(scores, assume_centered=True)[1], 1e-3)
        dense.append((1 - share) * scores.T @ scores / 3000 + share * np.eye(60))
    assert np.linalg.cond(dense).min() > 5000
    np.testing.assert_allclose(
        means_of(kept, True)[1] @ np.linalg.inv(np.linalg.inv(dense).mean(axis=0)), np.eye(60), atol=5e-3
    )
    whitening = whitener(kept, geometric=True)
    expected = [edges(linalg.logm(whitening @ one @ whitening)) for one in dense]
    np.testing.assert_allclose(list(tangent_vectors(kept, whitening)), expected, atol=1e-4)


@pytest.mark.parametrize(("steepness", "offset"), [(1, 0), (3, 0), (1, 1000)])
@pytest.mark.parametrize("shape", [(150, 400), (300, 40), (60, 3)])
def test_iterating_gives_the_exact_ridge_and_its_held_out_outputs(shape, steepness, offset):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=shape) * rng.lognormal(size=shape[1]) + offset).astype("f")
    targets = np.digitize(features[:, :3].sum(axis=1) - 3 * offset + rng.normal(size=shape[0]), [-1, 0.3])
    units = np.arange(shape[0]) // 2
    tuned = krylov.fit_large(features, targets, units, [2.0], steepness)
    penalty = 2.0 * RidgePath(features, balancing_weights(targets)).unit

    def exact(rows):
        path = RidgePath(features[rows], balancing_weights(targets[rows]))
        return path.head(as_columns(targets[rows]), penalty, steepness).outputs(features)

    np.testing.assert_allclose(tuned.head.outputs(features), exact(slice(None)), atol=2e-3)
    for train, held in inner_splits(targets, units, 0):
        np.testing.assert_allclose(tuned.held_out[held], exact(train)[held], atol=2e-3)


def test_a_large_ridge_scores_as_the_exact_one(monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3700, 620)).astype("f")
    targets = (features[:, :200].sum(axis=1) + rng.normal(0, 10, 3700) > 3).astype(int)
    scores = []
    for limit in (10_000, 100):
        monkeypatch.setattr(krylov, "LARGE", limit)
        assert krylov.is_large(features[:700], targets[:700]) == (limit == 100)
        head = fit_ridge(features[:700], targets[:700], np.arange(700)).head
        scores.append(roc_auc_score(targets[700:], head.predict(features[700:])[:, 1]))
    assert scores[0] > 0.7 and scores[1] == pytest.approx(scores[0], abs=0.005)


def test_an_svm_that_is_tuned_on_some_people_is_fitted_on_all(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    series = rng.normal(size=(160, 30, 6))
    series[:, :, 0] += 0.3 * y[:, None] * series[:, :, 1]
    study = as_study(list(series))
    monkeypatch.setattr(connectivity, "LARGE", 50)
    tuned = boldkit.make_model("roi-svm", "classification").fit(study, y)
    monkeypatch.undo()
    chosen = {key: tuned.settings_[key] for key in ("kernel", "cost", "edge_share")}
    whole = boldkit.make_model("roi-svm", "classification", **chosen).fit(study, y)
    np.testing.assert_allclose(tuned.predict_proba(study), whole.predict_proba(study))


def test_a_scan_is_estimated_once_and_remembering_changes_nothing(monkeypatch):
    study = as_study(list(np.random.default_rng(1).normal(size=(8, 30, 5))))
    calls, estimated = [], TangentFeatures._estimated
    monkeypatch.setattr(TangentFeatures, "_estimated", lambda *both: calls.append(1) or estimated(*both))
    TangentFeatures().fit(study[2:])
    warm = TangentFeatures().fit(study[:6]).transform(study)
    assert len(calls) == 8
    assert not np.allclose(TangentFeatures(estimate="steady").fit(study[:6]).transform(study), warm)
    remembered.clear()
    np.testing.assert_array_equal(TangentFeatures().fit(study[:6]).transform(study), warm)


def test_what_is_remembered_stays_within_its_budget():
    (scan,), memo = as_study([np.random.default_rng(0).normal(size=(30, 5))]), Memo(30_000)
    for value in range(20):
        assert memo(scan, value, lambda value=value: (np.full(1000, value),))[0][0] == value
    assert len(memo._kept) == 3


def test_ridge_on_many_single_precision_features_is_that_on_double():
    rng = np.random.default_rng(0)
    features, targets = (5 + rng.normal(size=(60, 40_000))).astype("f"), np.arange(60) % 2
    features[:, :400] += 0.5 * targets[:, None]
    single, double = (fit_ridge(features.astype(kind), targets, np.arange(60)) for kind in "fd")
    assert single.settings == double.settings
    np.testing.assert_allclose(single.held_out, double.held_out, atol=1e-4)


@pytest.mark.parametrize("shape", [(30, 90), (90, 90), (200, 40), (60, 1600)])
def test_streamed_components_are_those_of_a_singular_value_decomposition(shape):
    rows = np.random.default_rng(0).normal(size=shape).astype("f")
    found = principal_components(torch.from_numpy(rows).split(7), 5, spare=60).numpy()
    _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
    signs = np.sign(np.sum(found * directions[:5], axis=1))
    assert found.dtype == rows.dtype
    np.testing.assert_allclose(found, (signs * sizes[:5])[:, None] * directions[:5], atol=2e-3)
