"""Ridge regression on the features most related to the target, their share chosen by cross-validation."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import Interval

from boldkit.linear.heads import Tuned, column_blocks
from boldkit.linear.ridge import fit_ridge
from boldkit.linear.tuning import calibrate, choose
from boldkit.sampling.holdout import Split, inner_splits
from boldkit.sampling.targets import are_classes, as_columns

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
    for train, held in splits:
        order = by_relevance(features[train], targets[train])
        inner_groups = groups[train] if len(set(groups[train])) > 1 else np.arange(len(train))
        for share in shares:
            kept = strongest(order, share)
            ridge = fit_ridge(features[np.ix_(train, kept)], targets[train], inner_groups, penalty)
            outputs[share].append(ridge.head.outputs(features[np.ix_(held, kept)]))
    return outputs


def _usable_shares(n_features: int) -> list[float]:
    return [1.0, *(share for share in SHARES[1:] if share * n_features >= MIN_FEATURES)]


def by_relevance(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The columns, from the one whose variance the target explains most."""
    return np.argsort(-explained_shares(features, targets), kind="stable")


def explained_shares(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    design = as_columns(targets)[:, are_classes(targets) :]
    directions = np.linalg.qr(design - design.mean(axis=0))[0]
    shares = []
    for part in column_blocks(features):
        block = features[:, part] - features[:, part].mean(axis=0, dtype=np.float64)
        shares.append(np.square(directions.T @ block).sum(axis=0) / (np.square(block).sum(axis=0) + 1e-12))
    return np.concatenate(shares)


def strongest(order: np.ndarray, share: float) -> np.ndarray:
    return order[: max(MIN_FEATURES, round(share * len(order)))]
