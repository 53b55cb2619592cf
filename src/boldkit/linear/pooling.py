"""How much each of a few models should count, where the samples that can judge them are few."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from boldkit.sampling.targets import are_classes, loss

WEIGHTS = np.linspace(0, 1.25, 6)
# Over those weights. Another cohort's model may well not carry over, and one's own is never worthless.
BORROWED = np.array([2.0, 1, 1, 1, 1, 1])
OWN = np.array([1e-9, 1, 1, 1, 1, 1])
_ROUNDS = 5


def expected_weights(
    outputs: Sequence[np.ndarray], priors: Sequence[np.ndarray], targets: np.ndarray, n_groups: int
) -> np.ndarray:
    """Posterior means for centred (samples, outputs) log odds or values, each given the others' in turn.

    The best weights for 50 people would follow their noise, and often drop a model of hundreds.
    """
    count, weights = np.sqrt(len(targets) * n_groups), np.full(len(outputs), 0.5)

    def surprise(total: np.ndarray) -> float:
        if are_classes(targets):
            return loss(total, targets)
        return float(np.log(loss(total + targets.mean(), targets) + 1e-12) / 2)

    for place in list(range(len(outputs))) * _ROUNDS:
        others = np.tensordot(weights, outputs, 1) - weights[place] * outputs[place]
        losses = np.array([surprise(others + weight * outputs[place]) for weight in WEIGHTS])
        weights[place] = softmax(np.log(priors[place]) - count * losses) @ WEIGHTS
    return weights
