"""Targets as the models see them: integers for classes, and floats for a regression."""

import numpy as np


def are_classes(targets: np.ndarray) -> bool:
    return targets.dtype.kind != "f"


def as_columns(targets: np.ndarray) -> np.ndarray:
    """(samples, outputs): an indicator of each class, or the values."""
    return np.eye(targets.max() + 1)[targets] if are_classes(targets) else targets[:, None]


def balancing_weights(targets: np.ndarray) -> np.ndarray:
    """Weights of mean 1 that give every class the same total."""
    if not are_classes(targets):
        return np.ones(len(targets))
    weights = 1 / np.bincount(targets)[targets]
    return weights / weights.mean()


def loss(outputs: np.ndarray, targets: np.ndarray, label_smoothing: float | None = None) -> float:
    """Of (samples, outputs) log odds, the log loss with classes balanced. Of values, the squared error."""
    return float(np.mean(balancing_weights(targets) * losses(outputs, targets, label_smoothing)))


def losses(outputs: np.ndarray, targets: np.ndarray, label_smoothing: float | None = None) -> np.ndarray:
    """(samples,)."""
    if not are_classes(targets):
        return np.asarray(np.square(outputs[:, 0] - targets))
    below = outputs - outputs.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.exp(below).sum(axis=1)) - on_smoothed_labels(below, targets, label_smoothing))


def squared_error(outputs: np.ndarray, targets: np.ndarray) -> float:
    return float(balancing_weights(targets) @ np.square(outputs - as_columns(targets)).sum(axis=1))


def on_smoothed_labels(
    outputs: np.ndarray, targets: np.ndarray, label_smoothing: float | None = None
) -> np.ndarray:
    """(samples,) sums of the outputs times their labels, which as in Platt scaling claim no certainty."""
    classes = outputs.shape[1]
    label_smoothing = classes / (len(targets) + classes) if label_smoothing is None else label_smoothing
    own = outputs[np.arange(len(targets)), targets]
    return np.asarray((1 - label_smoothing) * own + label_smoothing * outputs.mean(axis=1))
