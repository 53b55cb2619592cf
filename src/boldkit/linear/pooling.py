"""How much each of a few models should count, where the samples that can judge them are few."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from boldkit.sampling.targets import are_classes, loss

Prior = tuple[np.ndarray, np.ndarray]
"""The weights that a model may get, and the odds of each."""

_ROUNDS = 5
_SPREADS = 0.1 * np.sqrt(2) ** np.arange(14)
# A borrowed model is calibrated on many people. It holds here about as it did there, or not at all.
BORROWED: Prior = (np.linspace(0, 1.25, 6), np.array([2, 0.5, 1, 2, 2, 0.5]))


def uncalibrated(outputs: np.ndarray, targets: np.ndarray) -> Prior:
    """For a model of few people, whose slope is mostly luck. Twice the spread has half the odds."""
    unit = 1.0 if are_classes(targets) else targets.std()
    return unit * _SPREADS / (outputs.std() + 1e-12), 1 / _SPREADS


def expected_weights(
    outputs: Sequence[np.ndarray], priors: Sequence[Prior], targets: np.ndarray, n_groups: int
) -> np.ndarray:
    """Posterior means for centred (samples, outputs) log odds or values, each given the others' in turn.

    The best weights for 50 people would follow their noise, and often drop a model of hundreds.
    """
    count = np.sqrt(len(targets) * n_groups) / 2  # cross-validated scores vary twice as much as others
    weights = np.array([np.average(values, weights=odds) for values, odds in priors])

    def surprise(total: np.ndarray) -> float:
        if are_classes(targets):
            return loss(total, targets)
        return float(np.log(loss(total + targets.mean(), targets) + 1e-12) / 2)

    for place in list(range(len(outputs))) * _ROUNDS:
        others = np.tensordot(weights, outputs, 1) - weights[place] * outputs[place]
        values, odds = priors[place]
        losses = np.array([surprise(others + weight * outputs[place]) for weight in values])
        weights[place] = softmax(np.log(odds) - count * losses) @ values
    return weights
