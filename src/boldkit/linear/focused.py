"""Ridge models for wide and for focal effects, averaged by how well each cross-validates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.model_selection import GroupKFold

from boldkit.linear.ridge import RidgePath
from boldkit.linear.tuning import blend

MOST_SAMPLES = 2_000
_FOLDS = 10
_CLEAR_Z = 3.0
# Each feature is scaled by this power of its correlation with the target. 0 is plain ridge.
_FOCUS = (0, 2, 6)
_PENALTIES = (0.3, 3.0, 30.0)
# Among thousands of features one fits by chance, in every fold. On noise that lifts a focused model's z-score
# by about this much, at the level that 1 study in 100 reaches.
_LUCK = np.repeat((0.0, 1.0, 1.5), len(_PENALTIES))


@dataclass(frozen=True)
class Focused:
    """The averaged ridge model that `fit_focused` returns."""

    weights: np.ndarray
    """(features, outputs). Outputs are log odds, or a standardised target."""
    intercept: np.ndarray
    held_out: np.ndarray
    """(samples, outputs), each from models that had not seen the sample's group."""
    offset_factor: float
    """The factor, up to 1, that the offsets keep once this model is added to them."""
    evidence: float
    """The best model's cross-validated correlation with the target, as a z-score."""


def fit_focused(
    rows: list[np.ndarray],
    targets: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    prior: np.ndarray | float = 1.0,
) -> Focused:
    """Learn what to add to the (samples, outputs) `offsets`. Integer targets are classes.

    Each sample has (rows, features), such as its frames. Rows are fitted singly, and scored as their mean.
    `prior` says how likely each feature is to matter, up to 1.
    """
    is_class = targets.dtype.kind != "f"
    wanted = np.eye(offsets.shape[1], dtype=np.float32)[targets] if is_class else targets[:, None]
    wanted = wanted - wanted.mean(axis=0)
    owner = np.repeat(np.arange(len(rows)), [len(frames) for frames in rows])
    features, means = np.concatenate(rows), np.array([frames.mean(axis=0) for frames in rows])
    weights, intercepts = _ridges(features, wanted[owner], prior)

    groups = np.unique(groups, return_inverse=True)[1]
    scores = means @ weights + intercepts[:, None]
    if groups.max() > 0:
        for train, test in GroupKFold(min(_FOLDS, groups.max() + 1)).split(means, groups=groups):
            inside = np.isin(owner, train)
            fold_weights, fold_intercepts = _ridges(features[inside], wanted[owner[inside]], prior)
            scores[:, test] = means[test] @ fold_weights + fold_intercepts[:, None]
    sizes = np.sqrt(np.square(scores).mean(axis=(1, 2))) + 1e-12
    correlations = (scores * wanted).mean(axis=(1, 2)) / (sizes * wanted.std() + 1e-12)
    evidence = np.arctanh(correlations.clip(0, 0.999)) * np.sqrt(max(groups.max() - 2, 0)) - _LUCK
    # Each model's share is its likelihood, so that a small study hedges and a large one chooses.
    shares = special.softmax(np.square(evidence.clip(0)) / 2) / sizes
    score = np.tensordot(shares, scores, 1)
    slope, offset_factor, bias = blend(score, offsets, targets)
    return Focused(
        (slope * np.tensordot(shares, weights, 1)).astype(np.float32),
        (slope * shares @ intercepts + bias).astype(np.float32),
        (slope * score + bias).astype(np.float32),
        offset_factor,
        float(evidence.max()),
    )


def fit_blocks(
    features: np.ndarray,
    blocks: Sequence[slice],
    targets: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
) -> Focused:
    """A model for each block of columns, so that noise in one dilutes no other. Each must earn its place."""
    total = Focused(
        np.zeros((features.shape[1], offsets.shape[1]), "f"), 0 * offsets[0], 0 * offsets, 1.0, -np.inf
    )
    for block in (block for block in blocks if features[:, block].size):
        earlier = total.held_out + total.offset_factor * offsets
        ridge = fit_focused(list(features[:, None, block]), targets, groups, earlier)
        if ridge.evidence >= min(total.evidence, _CLEAR_Z):
            kept, weights = ridge.offset_factor, ridge.offset_factor * total.weights
            weights[block] = ridge.weights
            total = Focused(
                weights,
                kept * total.intercept + ridge.intercept,
                kept * total.held_out + ridge.held_out,
                kept * total.offset_factor,
                max(total.evidence, ridge.evidence),
            )
    return total


def _ridges(
    features: np.ndarray, wanted: np.ndarray, prior: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """(models, features, outputs) weights and (models, outputs) intercepts."""
    centre, spread = features.mean(axis=0), features.std(axis=0)
    spread = (spread + 0.1 * spread.mean() + 1e-6) / prior
    standard, wanted = (features - centre) / spread, wanted - wanted.mean(axis=0)
    relevance = np.linalg.norm(standard.T @ wanted, axis=1) + 1e-12
    weights = []
    for power in _FOCUS:
        scale = (relevance / relevance.max()) ** power
        path, unit = RidgePath(standard * scale, np.ones(len(wanted))), np.square(scale).sum()
        weights += [
            path.head(wanted, penalty * unit).weights * (scale / spread)[:, None] for penalty in _PENALTIES
        ]
    return np.array(weights), -centre @ np.array(weights)
