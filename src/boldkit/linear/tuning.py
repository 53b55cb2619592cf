"""Calibrating held-out outputs, and choosing among settings by them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import softmax

from boldkit.linear.heads import Tuned
from boldkit.sampling.holdout import Split
from boldkit.sampling.targets import are_classes, balancing_weights, loss, losses, on_smoothed_labels

_INVERSE_TEMPERATURE_BOUNDS = (0.1, 200.0)
# Above zero: where the evidence is too weak to tell, the ranking is still the best guess.
_SLOPE_BOUNDS = (0.02, 20.0)
_CLEAR_EXCESS = 2.5
"""Standard errors. On noise, a cross-validated slope varies about 1.4 times as much as its formula says."""

MANY_OUTPUTS = 16

Choice = TypeVar("Choice")


def calibrate(outputs: np.ndarray, targets: np.ndarray) -> tuple[float | None, float]:
    """The factor that turns held-out outputs into log odds, or None for values, and the loss that is left."""
    if not are_classes(targets):
        return None, loss(outputs, targets)
    weights, below = (
        balancing_weights(targets),
        np.ascontiguousarray((outputs - outputs.max(axis=1)[:, None]).T),
    )
    wanted = on_smoothed_labels(below.T, targets)

    def slope(power: float) -> float:
        """Of the loss, which is convex in the factor."""
        odds = np.exp(float(np.exp(power)) * below)
        return float(weights @ ((odds * below).sum(axis=0) / odds.sum(axis=0) - wanted))

    low, high = np.log(_INVERSE_TEMPERATURE_BOUNDS)
    power = low if slope(low) >= 0 else high if slope(high) <= 0 else brentq(slope, low, high, xtol=1e-6)
    return float(np.exp(power)), loss(float(np.exp(power)) * outputs, targets)


def calibration_slope(held_out: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> float:
    """The factor, 1 or more, by which a regression's outputs should be moved away from the targets' mean.

    Where features far outnumber samples, their noise shrinks a fit as a penalty does, even if there is none.
    The targets' slope on the held-out outputs undoes that. Its excess over 1 is kept only as far as it is
    clear, as in the James-Stein estimator, so that noise is not magnified.
    """
    outputs, wanted, count = (
        held_out[:, 0] - held_out[:, 0].mean(),
        targets - targets.mean(),
        len(set(groups)),
    )
    if are_classes(targets) or count < 3 or outputs @ wanted <= outputs @ outputs:
        return 1.0
    excess = outputs @ wanted / (outputs @ outputs) - 1
    scores = outputs * (wanted - (1 + excess) * outputs) / (outputs @ outputs)
    # A group's samples err together. With few groups their sums can be small by chance, hence the larger.
    variance = max(np.square(np.bincount(groups, scores)).sum() * count / (count - 2), scores @ scores)
    return float(1 + max(excess - _CLEAR_EXCESS**2 * variance / excess, 0))


def rescaled(outputs: np.ndarray, slope: float, targets: np.ndarray) -> np.ndarray:
    return outputs if slope == 1 else targets.mean() + slope * (outputs - targets.mean())


def with_calibrated_slope(tuned: Tuned, targets: np.ndarray, groups: np.ndarray) -> Tuned:
    slope, head = calibration_slope(tuned.held_out, targets, groups), tuned.head
    head = replace(head, weights=slope * head.weights, intercept=rescaled(head.intercept, slope, targets))
    return Tuned(head, tuned.settings, rescaled(tuned.held_out, slope, targets))


def blend(outputs: np.ndarray, offsets: np.ndarray, targets: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The factors for held-out outputs and for an earlier model's, and the bias, whose sum loses least."""
    count, outputs, offsets = offsets.shape[1], outputs.astype(float), offsets.astype(float)
    # With softer targets, a weak model would earn its place by blurring a strong one.
    label_smoothing = 1 / (len(targets) + 2)
    shares, wanted = balancing_weights(targets)[:, None] / len(targets), targets[:, None]
    if are_classes(targets):
        wanted = np.eye(count)[targets] * (1 - label_smoothing) + label_smoothing / count

    def loss_and_slopes(values: np.ndarray) -> tuple[float, np.ndarray]:
        total = values[0] * outputs + values[1] * offsets + values[2:]
        errors = shares * (softmax(total, axis=1) - wanted if are_classes(targets) else 2 * (total - wanted))
        slopes = np.append([np.vdot(errors, outputs), np.vdot(errors, offsets)], errors.sum(axis=0))
        return loss(total, targets, label_smoothing), slopes

    bounds = [_SLOPE_BOUNDS, (0, 1), *[(None, None)] * count]
    values = minimize(loss_and_slopes, np.append([0.5, 1], np.zeros(count)), jac=True, bounds=bounds).x
    return float(values[0]), float(values[1]), values[2:]


def choose(
    outputs: Mapping[Choice, Sequence[np.ndarray]], splits: Sequence[Split], targets: np.ndarray
) -> tuple[Choice, float | None, np.ndarray]:
    """The choice whose held-out outputs lose least, their inverse temperature, and those outputs by sample.

    A sample that no split holds out gets an output that says nothing.
    """
    classes = are_classes(targets)
    width = targets.max() + 1 if classes else 1
    held_out = np.full((len(targets), width), 1 / width if classes else targets.mean())
    if not splits:
        return next(iter(outputs)), 1.0 if classes else None, held_out
    held = np.concatenate([held for _, held in splits])
    precision = np.float32 if width > MANY_OUTPUTS else float
    tried = {
        choice: calibrate(np.vstack(parts, dtype=precision), targets[held])
        for choice, parts in outputs.items()
    }
    best = min(tried, key=lambda choice: tried[choice][1])
    held_out[held] = np.vstack(outputs[best])
    return best, tried[best][0], held_out


def is_clearly_better(outputs: np.ndarray, others: np.ndarray, targets: np.ndarray) -> bool:
    """Whether these held-out log odds or values lose less than the others, by two standard errors."""
    gains = balancing_weights(targets) * (losses(others, targets) - losses(outputs, targets))
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))
