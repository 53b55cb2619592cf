"""A linear model's `coef_` and `intercept_` are those of scikit-learn: they give its outputs."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import boldkit

SETTINGS = {
    "tangent": {"n_regions": 6},
    "roi-svm": {"n_regions": 6, "kernel": "linear", "edge_share": 0.5},
    "voxel-linear": {"voxel_share": 0.1},
    "tff-linear": {"width": 8},
}
TARGETS = {"two": np.arange(12) % 2, "three": np.arange(12) % 3, "values": np.arange(12.0) + 30}


@pytest.fixture(scope="module")
def study(tiny_manifest):
    return boldkit.load_study(tiny_manifest)


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("name", SETTINGS)
def test_the_coefficients_give_the_outputs(name, targets, study):
    task = "regression" if targets == "values" else "classification"
    model = boldkit.make_model(name, task, **SETTINGS[name]).fit(study, TARGETS[targets])
    values = model.features_.transform(study[:3]) @ model.coef_.T + model.intercept_
    expected = model.outputs(study[:3])
    if targets == "two":
        values, expected = expit(values), expected[:, 1:]
    np.testing.assert_allclose(softmax(values, 1) if targets == "three" else values, expected, rtol=1e-4)


def test_a_gaussian_kernel_has_none(study):
    model = boldkit.make_model("roi-svm", "classification", n_regions=6, kernel="rbf")
    assert not hasattr(model, "coef_") and not hasattr(model.fit(study, TARGETS["two"]), "coef_")
