"""A regression's predictions are as spread out as their accuracy warrants."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

import boldkit
from boldkit.linear.ridge import fit_ridge
from boldkit.linear.tuning import calibration_slope, with_calibrated_slope
from boldkit.loading import as_study


def test_the_slope_undoes_a_known_shrinkage_and_never_shrinks():
    rng = np.random.default_rng(0)
    signal, units = rng.normal(size=(4000, 1)), np.arange(4000)
    targets = signal[:, 0] + rng.normal(size=4000)
    assert calibration_slope(signal / 3, targets, units) == pytest.approx(3, abs=0.1)
    assert calibration_slope(signal * 3, targets, units) == 1
    assert calibration_slope(np.zeros_like(signal), targets, units) == 1


@pytest.mark.parametrize("copies", [1, 10])
def test_noise_is_seldom_magnified_however_many_samples_a_person_has(copies):
    rng, units = np.random.default_rng(0), np.repeat(np.arange(40), copies)
    slopes = [
        calibration_slope(0.01 * rng.normal(size=(40, 1))[units], rng.normal(size=40)[units], units)
        for _ in range(200)
    ]
    assert np.mean(np.array(slopes) > 1) < 0.03


def test_many_noisy_features_do_not_leave_predictions_near_the_mean():
    rng = np.random.default_rng(0)
    targets, units = rng.normal(size=300) + 10, np.arange(100)
    features = 0.04 * targets[:, None] + rng.normal(size=(300, 6000))
    plain = fit_ridge(features[:100], targets[:100], units)
    before, after = (
        r2_score(targets[100:], tuned.head.predict(features[100:]))
        for tuned in (plain, with_calibrated_slope(plain, targets[:100], units))
    )
    assert before < 0.4 and after > 0.5


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("tangent", {"penalty": 10}), ("roi-svm", {"kernel": "linear", "cost": 0.01, "edge_share": 1})],
)
def test_a_shrunken_model_is_calibrated_alike_in_a_fit_and_a_permutation(name, parameters):
    rng = np.random.default_rng(0)
    targets, series = rng.uniform(-1, 1, 90), rng.normal(size=(90, 100, 4))
    series[..., 0] += targets[:, None] * series[..., 1]
    study, model = as_study(list(series)), boldkit.make_model(name, "regression", **parameters)
    refitted = model.refitter(study[:60], study[60:])(targets[:60])
    predicted = model.fit(study[:60], targets[:60]).predict(study[60:])
    np.testing.assert_allclose(refitted, predicted, atol=1e-5)
    assert np.polyfit(predicted, targets[60:], 1)[0] == pytest.approx(1, abs=0.25)
