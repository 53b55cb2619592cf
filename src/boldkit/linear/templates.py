"""The nearest class mean by angle, for classes so small that ridge regression would fit their noise."""

from dataclasses import replace

import numpy as np

from boldkit.linear.heads import Head, Tuned
from boldkit.linear.ridge import fit_ridge
from boldkit.linear.tuning import calibrate, choose
from boldkit.sampling.holdout import inner_splits
from boldkit.sampling.targets import are_classes, as_columns


def fit_ridge_or_templates(features: np.ndarray, targets: np.ndarray, groups: np.ndarray, seed: int) -> Tuned:
    """Whichever predicts left-out groups better."""
    ridge = fit_ridge(features, targets, groups)
    splits = inner_splits(targets, groups, seed)
    if not are_classes(targets) or targets.max() < 2 or sum(len(held) for _, held in splits) < len(targets):
        return ridge
    outputs = [_templates(features[train], targets[train]).outputs(features[held]) for train, held in splits]
    _, inverse_temperature, held_out = choose({"templates": outputs}, splits, targets)
    if calibrate(held_out, targets)[1] >= calibrate(ridge.held_out, targets)[1]:
        return ridge
    return Tuned(
        replace(_templates(features, targets), inverse_temperature=inverse_temperature), {}, held_out
    )


def _templates(features: np.ndarray, targets: np.ndarray) -> Head:
    means = features.T @ (as_columns(targets) / np.bincount(targets)).astype(features.dtype)
    centre = means.mean(axis=1)
    means = means - centre[:, None]
    lengths = np.maximum(np.linalg.norm(means, axis=0), 1e-12)
    return Head(centre=centre, weights=means / lengths / lengths.mean(), intercept=np.zeros(len(lengths)))
