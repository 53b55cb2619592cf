"""Ridge regression on the features most related to the target, their share chosen by cross-validation."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import Interval

from boldkit.linear.heads import Tuned, centred_gram, column_blocks
from boldkit.linear.krylov import is_large
from boldkit.linear.ridge import RidgePath, Tuner, fit_ridge
from boldkit.linear.tuning import MANY_OUTPUTS, calibrate, choose
from boldkit.sampling.holdout import Split, groups_within, inner_splits
from boldkit.sampling.targets import are_classes, as_columns, balancing_weights

SHARES = tuple(1 / 5**step for step in range(8))
MIN_FEATURES = 2
CLEAR_GAIN = 0.1

KeptShare = Annotated[float, Interval(gt=0, le=1), "a number above 0, up to 1"]


def fit_screened(
    features: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    seed: int,
    share: float | None = None,
    penalty: float | None = None,
) -> Tuned:
    splits = inner_splits(targets, groups, seed)
    outputs = _by_share(features, targets, groups, splits, share, penalty)
    share, inverse_temperature, held_out = choose(outputs, splits, targets)
    kept = np.sort(strongest(by_relevance(features, targets), share))
    ridge = fit_ridge(features[:, kept], targets, groups, penalty)
    head = replace(ridge.head, selected=kept, inverse_temperature=inverse_temperature)
    return Tuned(head, {"share": share, **ridge.settings}, held_out)


def clearly_best_share(features: np.ndarray, targets: np.ndarray, groups: np.ndarray, seed: int) -> float:
    """1, unless keeping fewer features cuts the loss by more than luck usually does."""
    splits = inner_splits(targets, groups, seed)
    if not splits:
        return 1.0
    observed = np.concatenate([targets[held] for _, held in splits])
    outputs = _by_share(features, targets, groups, splits)
    losses = {share: calibrate(np.vstack(parts), observed)[1] for share, parts in outputs.items()}
    best = min(losses, key=lambda share: losses[share])
    return best if losses[best] < (1 - CLEAR_GAIN) * losses[1.0] else 1.0


def _by_share(
    features: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    splits: list[Split],
    only: float | None = None,
    penalty: float | None = None,
) -> dict[float, list[np.ndarray]]:
    """Each split's outputs. It is screened on its own: once screened, any labels look predictable."""
    shares = [only] if only else _usable_shares(features.shape[1])
    outputs: dict[float, list[np.ndarray]] = {share: [] for share in shares}
    settled: dict[float, float] = {}
    by_gram = [share for share in shares if share * features.shape[1] > len(features)]
    by_gram *= not is_large(features, targets)
    whole = centred_gram(features, features.mean(axis=0, dtype=np.float64)) if 1.0 in by_gram else None
    for train, held in splits:
        order = by_relevance(features, targets[train], train)
        inner_groups = groups_within(groups, train)
        for share in shares:
            kept = features if share == 1 else features.take(np.sort(strongest(order, share)), axis=1)
            if share in by_gram:
                gram = whole if whole is not None and share == 1 else centred_gram(kept, kept.mean(axis=0))
                weights, inside = balancing_weights(targets[train]), gram[np.ix_(train, train)]
                tuner = Tuner(kept[train, :0], inner_groups, penalty, weights, inside)
                outputs[share].append(tuner.outputs_by_gram(targets[train], gram[np.ix_(held, train)]))
            elif share in settled:
                path = RidgePath(kept[train], balancing_weights(targets[train]))
                head = path.head(as_columns(targets[train]), settled[share] * path.unit)
                outputs[share].append((kept[held] - head.centre) @ head.weights + head.intercept)
            else:
                ridge = fit_ridge(kept[train], targets[train], inner_groups, penalty)
                outputs[share].append(ridge.head.outputs(kept[held]))
                if ridge.held_out.shape[1] > MANY_OUTPUTS:  # so many leave no doubt about the penalty
                    settled[share] = ridge.settings["penalty"]
    return outputs


def _usable_shares(n_features: int) -> list[float]:
    return [1.0, *(share for share in SHARES[1:] if share * n_features >= MIN_FEATURES)]


def by_relevance(features: np.ndarray, targets: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """The columns, from the one whose variance the target explains most. `rows` are those of the targets."""
    return np.argsort(-explained_shares(features, targets, rows), kind="stable")


def explained_shares(features: np.ndarray, targets: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    design = as_columns(targets)[:, are_classes(targets) :]
    directions = np.linalg.qr(design - design.mean(axis=0))[0].astype(np.result_type(features, np.float32))
    shares = []
    for part in column_blocks(features):
        block = features[slice(None) if rows is None else rows, part]
        block = block - block[0]  # so that a constant column is exactly 0
        block = block - block.mean(axis=0)
        shares.append(
            np.square(directions.T @ block).sum(axis=0) / (np.einsum("ij,ij->j", block, block) + 1e-12)
        )
    return np.concatenate(shares)


def strongest(order: np.ndarray, share: float) -> np.ndarray:
    return order[: max(MIN_FEATURES, round(share * len(order)))]
