import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from boldkit.scoring.metrics import classification_metrics, regression_metrics

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(2, 4))
def test_classification_metrics_are_scikit_learns_under_any_weights(seed, classes):
    rng = np.random.default_rng(seed)
    observed = np.arange(30) % classes
    probabilities = rng.integers(1, 5, (30, classes)).astype(float)  # with many ties
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    predicted, weights = probabilities.argmax(axis=1), rng.integers(1, 4, 30).astype(float)
    found = classification_metrics(observed, predicted, probabilities, weights[None], positive=0)

    scored = [0] if classes == 2 else range(classes)
    options = {"labels": scored, "average": "macro", "sample_weight": weights, "zero_division": 0}
    areas = [metrics.roc_auc_score(observed == c, probabilities[:, c], sample_weight=weights) for c in scored]
    expected = {
        "accuracy": metrics.accuracy_score(observed, predicted, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(observed, predicted, sample_weight=weights),
        "auc": np.mean(areas),
        "precision": metrics.precision_score(observed, predicted, **options),
        "recall": metrics.recall_score(observed, predicted, **options),
        "f1": metrics.f1_score(observed, predicted, **options),
        "specificity": np.mean(
            [metrics.recall_score(observed != c, predicted != c, sample_weight=weights) for c in scored]
        ),
        "brier": sum(
            metrics.brier_score_loss(observed == c, probabilities[:, c], sample_weight=weights)
            for c in scored
        ),
    }
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)


@given(seeds)
def test_auc_within_folds_is_the_folds_own_weighted_by_their_precision(seed):
    rng = np.random.default_rng(seed)
    observed, scores = rng.permutation(40) % 2, rng.integers(1, 9, 40) / 10
    folds, weights = rng.integers(0, 4, 40), rng.integers(1, 4, 40).astype(float)
    areas, balanced, shares = [], [], []
    for rows in (folds == fold for fold in range(4)):
        if len(set(observed[rows])) == 2:
            given = {"sample_weight": weights[rows]}
            areas.append(metrics.roc_auc_score(observed[rows], scores[rows], **given))
            balanced.append(metrics.balanced_accuracy_score(observed[rows], scores[rows] > 0.5, **given))
            sizes = np.bincount(observed[rows], weights[rows])
            shares.append(sizes.prod() / sizes.sum())
    given = observed, 1 * (scores > 0.5), np.column_stack([1 - scores, scores]), weights[None], 1
    found = classification_metrics(*given, folds, "left out")
    assert found["auc"][0] == pytest.approx(np.average(areas, weights=shares))
    assert found["balanced_accuracy"][0] == pytest.approx(np.average(balanced, weights=shares))


def test_what_a_fold_adds_to_all_its_predictions_does_not_change_r():
    rng = np.random.default_rng(0)
    observed, predicted, folds = *rng.normal(size=(2, 30)), np.arange(30) % 3
    plain, shifted = (
        regression_metrics(observed, predicted + shift * folds, np.ones((1, 30)), folds)["r"]
        for shift in (0, 9)
    )
    assert plain == pytest.approx(shifted)
    assert regression_metrics(observed, 0.1 * folds, np.ones((1, 30)), folds)["r"] == 0


@given(seeds)
def test_regression_metrics_are_scikit_learns_and_the_papers(seed):
    rng = np.random.default_rng(seed)
    observed, predicted, weights = rng.normal(40, 9, 20), rng.normal(40, 9, 20), rng.random(20)
    found = regression_metrics(observed, predicted, weights[None])
    mse = metrics.mean_squared_error(observed, predicted, sample_weight=weights)
    expected = {
        "mae": metrics.mean_absolute_error(observed, predicted, sample_weight=weights),
        "mse": mse,
        "nmse": mse / np.average(observed**2, weights=weights),
        "r2": metrics.r2_score(observed, predicted, sample_weight=weights),
        "r": np.cov(observed, predicted, aweights=weights)[0, 1]
        / np.sqrt(np.cov(observed, aweights=weights) * np.cov(predicted, aweights=weights)),
    }
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)


def test_a_single_class_has_an_accuracy_but_no_auc():
    found = classification_metrics(
        np.zeros(4, int), np.zeros(4, int), np.full((4, 2), 0.5), np.ones((1, 4)), 1
    )
    assert found["accuracy"] == 1
    assert np.isnan([found["auc"], found["balanced_accuracy"]]).all()


@given(seeds, st.integers(2, 4), st.sampled_from(["folds", "left out", "matched"]))
def test_weights_of_groups_give_the_metrics_of_their_samples_weights(seed, classes, within):
    rng = np.random.default_rng(seed)
    observed, group_of = rng.integers(classes, size=90), rng.permutation(90) % 12
    probabilities = rng.integers(1, 5, (90, classes)) / 4
    weights, imagined = rng.integers(3, size=(6, 12)).astype(float), rng.random((2, 6, classes))
    given, rest = (observed, probabilities.argmax(axis=1), probabilities), (1, group_of % 3, within, imagined)
    found = classification_metrics(*given, weights, *rest, group_of)
    for metric, expected in classification_metrics(*given, weights[:, group_of], *rest).items():
        np.testing.assert_allclose(found[metric], expected, atol=1e-12, err_msg=metric)
