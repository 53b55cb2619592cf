"""Ridge models for wide and for focal effects, averaged by how well each cross-validates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special
from sklearn.model_selection import GroupKFold

from boldkit.linear.tuning import blend

MOST_SAMPLES = 2_000
_FOLDS = 10
CLEAR_Z = 4.0
"""The evidence that a further model needs. Noise reaches 3 in up to 1 study in 20, and this in 1 in 100."""
# Of the evidence where there is no effect: cross-validation doubles it.
_NULL_VARIANCE, _LEAST_TRUST = 2.0, 0.1
_MOST_KEPT_FEATURES = 1_500
# Each feature is scaled by this power of its correlation with the target. 0 is plain ridge.
_FOCUS = (0, 2, 6)
_PENALTIES = (0.3, 3.0, 30.0)
# Among thousands of features one fits by chance, in every fold. On noise that lifts a focused model's z-score
# by about this much, at the level that 1 study in 100 reaches.
_LUCK = np.repeat((0.0, 1.0, 1.5), len(_PENALTIES))


@dataclass(frozen=True)
class Focused:
    """The averaged ridge model that `FocusedRidge.fit` returns."""

    weights: np.ndarray
    """(features, outputs). Outputs are log odds, or a standardised target."""
    intercept: np.ndarray
    held_out: np.ndarray
    """(samples, outputs), each from models that had not seen the sample's group."""
    offset_factor: float
    """The factor, up to 1, that the offsets keep once this model is added to them."""
    evidence: float
    """The best model's cross-validated correlation with the target, as a z-score."""


class FocusedRidge:
    """For any targets. Each sample has (rows, features), such as its frames, which are scored as their mean.

    `prior` says how likely each feature is to matter, up to 1.
    """

    def __init__(
        self, rows: Sequence[np.ndarray], groups: np.ndarray, prior: np.ndarray | float = 1.0
    ) -> None:
        self.counts, self.prior = np.array([len(frames) for frames in rows]), prior
        self.owner, self.features = np.repeat(np.arange(len(rows)), self.counts), np.concatenate(rows)
        self.means = (
            self.features if len(self.features) == len(rows) else np.array([r.mean(axis=0) for r in rows])
        )
        self.groups = np.unique(groups, return_inverse=True)[1]
        self.held = [np.zeros(0, int)]
        if self.groups.max() > 0:
            folds = GroupKFold(min(_FOLDS, self.groups.max() + 1)).split(self.means, groups=self.groups)
            self.held += [test for _, test in folds]
        self.moments: list[tuple[np.ndarray, np.ndarray]] = []
        if self.features.shape[1] <= min(len(self.features), _MOST_KEPT_FEATURES):
            centred = self.features - (centre := self.features.mean(axis=0, dtype=float))
            products = centred.T @ centred
            for held in self.held:
                out = centred[np.isin(self.owner, held)]
                shift = -out.sum(axis=0) / (count := len(centred) - len(out))
                self.moments.append((centre + shift, products - out.T @ out - count * np.outer(shift, shift)))

    def fit(self, targets: np.ndarray, offsets: np.ndarray) -> Focused:
        """Learn what to add to the (samples, outputs) `offsets`. Integer targets are classes."""
        is_class = targets.dtype.kind != "f"
        wanted = np.eye(offsets.shape[1], dtype=np.float32)[targets] if is_class else targets[:, None]
        wanted = wanted - wanted.mean(axis=0)
        weights, intercepts = self._ridges(0, wanted)
        scores = self.means @ weights + intercepts[:, None]
        for fold, held in enumerate(self.held[1:], start=1):
            fold_weights, fold_intercepts = self._ridges(fold, wanted)
            scores[:, held] = self.means[held] @ fold_weights + fold_intercepts[:, None]
        sizes = np.sqrt(np.square(scores).mean(axis=(1, 2), dtype=float)) + 1e-12
        correlations = (scores * wanted).mean(axis=(1, 2), dtype=float) / (sizes * wanted.std() + 1e-12)
        evidence = np.arctanh(correlations.clip(0, 0.999)) * np.sqrt(max(self.groups.max() - 2, 0)) - _LUCK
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

    def _ridges(self, fold: int, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(models, features, outputs) weights and (models, outputs) intercepts, without the fold."""
        counts = self.counts.astype(np.float32)
        counts[self.held[fold]] = 0
        wanted = wanted - counts @ wanted / counts.sum()
        if self.moments:
            centre, products = self.moments[fold]
            spread = np.sqrt(products.diagonal().clip(0) / counts.sum())
            with_targets = (self.means - centre.astype(np.float32)).T @ (counts[:, None] * wanted)
        else:
            inside = counts[self.owner] > 0
            centred, wanted = self.features[inside], wanted[self.owner[inside]]
            centred -= (centre := centred.mean(axis=0))
            spread, with_targets = (
                np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred)),
                centred.T @ wanted,
            )
        spread = (spread + 0.1 * spread.mean() + 1e-6) / self.prior
        relevance, weights = np.linalg.norm(with_targets, axis=1) / spread + 1e-12, []
        for power in _FOCUS:
            scale = (relevance / relevance.max()) ** power
            kept = np.flatnonzero(scale > 1e-3)  # the others are lost under the penalty
            factors, unit = (scale / spread)[kept, None].astype(np.float32), np.square(scale).sum()
            found = np.zeros((len(_PENALTIES), *with_targets.shape), np.float32)
            if self.moments:
                matrix = products[np.ix_(kept, kept)] * factors * factors.T
                found[:, kept] = factors * _solved(matrix, factors * with_targets[kept], unit)
            else:
                rows = (centred if len(kept) == len(scale) else centred[:, kept]) * factors.T
                if len(kept) < len(rows):
                    found[:, kept] = factors * _solved(rows.T @ rows, factors * with_targets[kept], unit)
                else:
                    found[:, kept] = factors * (
                        rows.T @ _solved(rows @ rows.T, wanted, unit).astype(np.float32)
                    )
            weights.append(found)
        stacked = np.concatenate(weights)
        return stacked, -centre.astype(np.float32) @ stacked


def _solved(products: np.ndarray, right: np.ndarray, unit: float) -> np.ndarray:
    """(penalties, *right.shape)."""
    found = []
    for penalty in _PENALTIES:
        matrix = products.astype(float)
        matrix[np.diag_indices_from(matrix)] += penalty * unit
        factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
        found.append(linalg.cho_solve(factor, right, check_finite=False))
    return np.array(found)


def fit_blocks(
    features: np.ndarray,
    blocks: Sequence[slice],
    targets: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
) -> Focused:
    """A model for each block of columns, so that noise in one dilutes no other. The first always stays."""
    total = Focused(
        np.zeros((features.shape[1], offsets.shape[1]), "f"), 0 * offsets[0], 0 * offsets, 1.0, -np.inf
    )
    for block in (block for block in blocks if features[:, block].size):
        earlier = total.held_out + total.offset_factor * offsets
        ridge = FocusedRidge(list(features[:, None, block]), groups).fit(targets, earlier)
        if total.evidence == -np.inf or ridge.evidence >= CLEAR_Z:
            kept, weights = ridge.offset_factor, ridge.offset_factor * total.weights
            weights[block] = ridge.weights
            total = Focused(
                weights,
                kept * total.intercept + ridge.intercept,
                kept * total.held_out + ridge.held_out,
                kept * total.offset_factor,
                max(total.evidence, ridge.evidence),
            )
    # The best of several cross-validated scores is partly luck, which calibration would turn into confidence.
    trust = max(1 - _NULL_VARIANCE / max(total.evidence, 1e-6) ** 2, _LEAST_TRUST)
    parts = (trust * part for part in (total.weights, total.intercept, total.held_out))
    return Focused(*parts, 1 - trust * (1 - total.offset_factor), total.evidence)  # type: ignore[call-arg]
