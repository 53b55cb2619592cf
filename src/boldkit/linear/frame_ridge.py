"""Ridge regression fitted on the single frames of events, and applied to their means.

Frames show how the noise of neighbouring voxels covaries, which a few dozen event means cannot.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from boldkit.linear.heads import Head, Tuned
from boldkit.linear.ridge import Solver
from boldkit.linear.screening import MIN_FEATURES, by_relevance
from boldkit.linear.tuning import choose
from boldkit.sampling.holdout import inner_splits
from boldkit.sampling.targets import as_columns, balancing_weights

# The cost grows with the square of the voxels kept, and only in step with the frames.
COUNTS = (1000, 300, 100, 30, 10)
# In units of a voxel's variance.
PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
_EVENTS_AT_ONCE = 64

Frames = Callable[[int, np.ndarray], np.ndarray]
"""From a sample's position and some columns to its (frames, columns) values."""


def fit_frame_ridge(
    means: np.ndarray, frames: Frames, targets: np.ndarray, groups: np.ndarray, seed: int
) -> Tuned:
    counts = sorted({max(MIN_FEATURES, min(count, means.shape[1])) for count in COUNTS}, reverse=True)
    splits = inner_splits(targets, groups, seed)
    outputs: dict[tuple[int, float], list[np.ndarray]] = {key: [] for key in product(counts, PENALTIES)}
    for train, held in splits:
        for parts, head in zip(
            outputs.values(), _heads(means, frames, targets, train, [*outputs]), strict=True
        ):
            parts.append((means[held][:, head.selected] - head.centre) @ head.weights + head.intercept)
    (count, penalty), inverse_temperature, held_out = choose(outputs, splits, targets)
    head = next(_heads(means, frames, targets, np.arange(len(targets)), [(count, penalty)]))
    return Tuned(
        replace(head, inverse_temperature=inverse_temperature),
        {"n_voxels": count, "penalty": penalty},
        held_out,
    )


def _heads(
    means: np.ndarray, frames: Frames, targets: np.ndarray, train: np.ndarray, grid: list[tuple[int, float]]
) -> Iterator[Head]:
    """A head for each (voxel count, penalty). Every event weighs the same, however long it is."""
    known = targets[train]
    kept = by_relevance(means[train], known)[: max(count for count, _ in grid)]
    shares = balancing_weights(known) / len(train)
    wanted = as_columns(known)
    chosen = means[np.ix_(train, kept)]
    centre, intercept = shares @ chosen, shares @ wanted
    with_targets = (shares * (chosen - centre).T) @ (wanted - intercept)
    covariance = np.zeros((len(kept), len(kept)))
    for some in np.array_split(np.arange(len(train)), -(-len(train) // _EVENTS_AT_ONCE)):
        parts = [frames(train[place], kept) - centre for place in some]
        rows = np.vstack(
            [part * np.sqrt(shares[place] / len(part)) for place, part in zip(some, parts, strict=True)]
        )
        covariance += rows.T @ rows
    solvers = {count: Solver(covariance[:count, :count]) for count in dict(grid)}
    for count, penalty in grid:
        variance = np.diag(covariance)[:count].mean() or 1.0
        weights = solvers[count].solve(with_targets[:count], penalty * variance)
        # An event's mean is less noisy than its frames, so the fit to them would shrink a regression too far.
        fitted = (chosen[:, :count] - centre[:count]) @ weights
        slope = np.sum(shares @ (fitted * (wanted - intercept))) / (np.sum(shares @ fitted**2) or 1.0)
        yield Head(centre=centre[:count], weights=slope * weights, intercept=intercept, selected=kept[:count])
