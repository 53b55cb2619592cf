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
    if not are_classes(targets):
        return float(np.mean((outputs[:, 0] - targets) ** 2))
    logs = outputs - outputs.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    soft = smoothed_labels(targets, outputs.shape[1], label_smoothing)
    return float(-np.mean(balancing_weights(targets) * np.sum(soft * logs, axis=1)))


def squared_error(outputs: np.ndarray, targets: np.ndarray) -> float:
    return float(balancing_weights(targets) @ np.square(outputs - as_columns(targets)).sum(axis=1))


def smoothed_labels(targets: np.ndarray, classes: int, label_smoothing: float | None = None) -> np.ndarray:
    """(samples, classes). As in Platt scaling, a few well-separated samples must not claim certainty."""
    label_smoothing = classes / (len(targets) + classes) if label_smoothing is None else label_smoothing
    return np.asarray(np.eye(classes)[targets] * (1 - label_smoothing) + label_smoothing / classes)
