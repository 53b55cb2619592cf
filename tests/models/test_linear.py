import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

from boldkit.linear import frame_ridge
from boldkit.linear import ridge as sharp_ridge
from boldkit.linear.ridge import fit_ridge
from boldkit.linear.screening import clearly_best_share
from boldkit.linear.svm import fit_svm
from boldkit.sampling.targets import balancing_weights


@given(st.integers(0, 10_000), st.sampled_from([3, 60]), st.booleans())
def test_ridge_and_its_left_out_predictions_equal_fitting_again(seed, width, classes):
    rng = np.random.default_rng(seed)
    features, units = rng.normal(5, 1, (24, width)), rng.integers(9, size=24)
    targets = np.arange(24) % 5 % 3 if classes else rng.normal(50, 5, 24)
    wanted, weights = np.eye(3)[targets] if classes else targets[:, None], balancing_weights(targets)
    centred = features - np.average(features, axis=0, weights=weights)
    plain = Ridge(alpha=0.3 * np.mean(weights * np.square(centred).sum(axis=1)))

    ridge = fit_ridge(features, targets, units, penalty=0.3)
    expected = plain.fit(features, wanted, weights).predict(features).reshape(wanted.shape)
    assert ridge.head.outputs(features) == pytest.approx(expected)
    for unit in set(units):
        out = units == unit
        refitted = plain.fit(features[~out], wanted[~out], weights[~out]).predict(features[out])
        assert ridge.held_out[out] == pytest.approx(refitted.reshape(wanted[out].shape))


@given(st.integers(0, 10_000), st.sampled_from([3, 40]))
def test_sharp_ridge_of_steepness_1_is_plain_ridge(seed, width):
    features, targets = np.random.default_rng(seed).normal(5, 1, (24, width)), np.arange(24) % 5 % 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharp_ridge, "STEEPNESS", 1)
        patch.setattr(sharp_ridge, "CUT_OFFS", (0.3,))
        sharp = sharp_ridge.fit_sharp_ridge(features, targets, np.arange(24), 0).head
    plain = fit_ridge(features, targets, np.arange(24), penalty=0.3).head
    assert sharp.outputs(features + 1) == pytest.approx(plain.outputs(features + 1), abs=1e-6)


def test_frame_ridge_points_where_ridge_on_all_the_frames_does():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=30)
    frames = rng.normal(size=(30, 4, 6)) @ rng.normal(size=(6, 6)) + targets[:, None, None]
    tuned = frame_ridge.fit_frame_ridge(
        frames.mean(axis=1), lambda place, columns: frames[place][:, columns], targets, np.arange(30), 0
    )
    rows = frames.reshape(120, 6)
    plain = Ridge(alpha=tuned.settings["penalty"] * 120 * rows.var(axis=0).mean()).fit(
        rows, targets.repeat(4)
    )
    ratios = tuned.head.weights[:, 0] / plain.coef_[tuned.head.selected]
    assert ratios == pytest.approx(ratios[0])
    assert ratios[0] > 1


def test_the_penalty_follows_the_noise():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(80, 10))
    clean = fit_ridge(features, features[:, 0], np.arange(80))
    noise = fit_ridge(features, rng.normal(size=80), np.arange(80))
    assert noise.settings["penalty"] > 100 * clean.settings["penalty"]


def test_features_that_never_vary_give_even_odds():
    features = np.full((10, 30), 0.1, dtype=np.float32)
    head = fit_ridge(features, np.arange(10) // 7, np.arange(10)).head
    assert head.predict(features) == pytest.approx(0.5)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_stored_machine_decides_as_scikit_learns(kernel):
    rng = np.random.default_rng(0)
    features, new, targets = rng.normal(size=(40, 6)), rng.normal(size=(9, 6)), np.arange(40) // 28
    scale = np.sqrt(features.var(axis=0).sum())
    plain = SVC(kernel=kernel, gamma=1, C=2, class_weight="balanced").fit(features / scale, targets)
    head = fit_svm(features, targets, np.arange(40), 0, kernel, 2).head
    assert head.outputs(new)[:, 1] == pytest.approx(plain.decision_function(new / scale), abs=0.01)


def test_edges_are_screened_for_a_sparse_effect_and_not_for_a_diffuse_one():
    noise, targets, units = (
        np.random.default_rng(0).normal(size=(140, 500)),
        np.arange(140) % 2,
        np.arange(40),
    )
    sparse, diffuse = noise + np.outer(targets, np.arange(500) == 9) * 4, noise + 0.4 * targets[:, None]
    assert clearly_best_share(diffuse[:40], targets[:40], units, 0) == 1
    share = clearly_best_share(sparse[:40], targets[:40], units, 0)
    head = fit_svm(sparse[:40], targets[:40], units, 0, share=share).head
    assert np.mean(head.predict(sparse[40:]).argmax(axis=1) == targets[40:]) > 0.9


def test_screening_noise_gives_no_confidence():
    noise, targets = np.random.default_rng(0).normal(size=(140, 2000)), np.arange(40) % 2
    head = fit_svm(noise[:40], targets, np.arange(40), 0, share=0.01).head
    assert head.predict(noise[40:]).max(axis=1).mean() < 0.65


def test_inner_folds_choose_the_kernel_that_the_data_need():
    features = np.random.default_rng(0).normal(size=(120, 2))
    ring = (np.linalg.norm(features, axis=1) > 1.2).astype(int)
    svm = fit_svm(features, ring, np.arange(120), 0)
    assert svm.settings["kernel"] == "rbf"
    assert np.mean(svm.head.predict(features).argmax(axis=1) == ring) > 0.9


@given(st.integers(0, 10_000), st.sampled_from([3, 60]))
def test_a_tuner_without_weights_is_plain_ridge_with_its_threshold_between_the_classes(seed, width):
    features, new = np.random.default_rng(seed).normal(5, 1, (2, 24, width))
    targets, tuner = np.arange(24) // 19, sharp_ridge.Tuner(features, np.arange(24) // 2, 0.3)
    tuned, plain = tuner.fit(targets), Ridge(0.3 * features.var(axis=0).sum()).fit(features, targets)
    midway = plain.predict([features[targets == code].mean(axis=0) for code in (0, 1)]).mean()
    assert tuned.head.outputs(new)[:, 1] == pytest.approx(plain.predict(new) - midway + 0.5)
    assert tuner.outputs(targets, tuner.path.in_basis(new))[0] == pytest.approx(tuned.head.outputs(new))
