"""Ridge models for wide and for focal effects, averaged by how well each cross-validates."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from sklearn.model_selection import GroupKFold

MOST_SAMPLES = 2_000
_FOLDS = 10
# Each feature is scaled by this power of its correlation with the target. 0 is plain ridge.
_FOCUS = (0, 1, 3)
_PENALTIES = (0.3, 3.0, 30.0)


@dataclass(frozen=True)
class Ridge:
    weights: np.ndarray
    """(features, outputs). Outputs are log odds, or a standardised target."""
    intercept: np.ndarray
    held_out: np.ndarray
    """(samples, outputs), each from models that had not seen the sample's unit."""
    evidence: float
    """The best model's cross-validated correlation with the target, as a z-score."""


def fit_ridge(rows: list[np.ndarray], targets: np.ndarray, units: np.ndarray, offsets: np.ndarray) -> Ridge:
    """Learn what to add to the (samples, outputs) `offsets`. Integer targets are classes.

    Each sample has (rows, features), such as its frames. Rows are fitted singly, and scored as their mean.
    """
    is_class = targets.dtype.kind != "f"
    wanted = np.eye(offsets.shape[1], dtype=np.float32)[targets] if is_class else targets[:, None]
    wanted = wanted - wanted.mean(axis=0)
    owner = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
    features, means = np.concatenate(rows), np.array([own.mean(axis=0) for own in rows])
    weights, intercepts = _ridges(features, wanted[owner])

    groups = np.unique(units, return_inverse=True)[1]
    scores = means @ weights + intercepts[:, None]
    if groups.max() > 0:
        for train, test in GroupKFold(min(_FOLDS, groups.max() + 1)).split(means, groups=groups):
            inside = np.isin(owner, train)
            fold_weights, fold_intercepts = _ridges(features[inside], wanted[owner[inside]])
            scores[:, test] = means[test] @ fold_weights + fold_intercepts[:, None]
    sizes = np.sqrt(np.square(scores).mean(axis=(1, 2))) + 1e-12
    correlations = (scores * wanted).mean(axis=(1, 2)) / (sizes * wanted.std() + 1e-12)
    correlations = correlations.clip(0, 0.999)
    # Each model's share is its likelihood, so that a small study hedges and a large one chooses.
    shares = special.softmax(-len(rows) / 2 * np.log1p(-np.square(correlations))) / sizes
    score = np.tensordot(shares, scores, 1)
    slope, bias = _calibrate(score, targets, offsets)
    return Ridge(
        (slope * np.tensordot(shares, weights, 1)).astype(np.float32),
        (slope * shares @ intercepts + bias).astype(np.float32),
        (slope * score + bias).astype(np.float32),
        float(np.arctanh(correlations.max()) * np.sqrt(max(groups.max() - 2, 0))),
    )


def _ridges(features: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(models, features, outputs) weights and (models, outputs) intercepts."""
    centre, spread = features.mean(axis=0), features.std(axis=0)
    spread += 0.1 * spread.mean() + 1e-6
    standard, wanted = (features - centre) / spread, wanted - wanted.mean(axis=0)
    relevance = np.linalg.norm(standard.T @ wanted, axis=1) + 1e-12
    is_wide = len(standard) < standard.shape[1]
    weights = []
    for power in _FOCUS:
        scale = (relevance / relevance.max()) ** power
        scaled = standard * scale
        values, vectors = np.linalg.eigh((scaled @ scaled.T if is_wide else scaled.T @ scaled).astype(float))
        along = vectors.T @ (wanted if is_wide else scaled.T @ wanted)
        for penalty in _PENALTIES:
            solved = vectors @ (along / (values + penalty * np.square(scale).sum())[:, None])
            weights.append((scaled.T @ solved if is_wide else solved) * (scale / spread)[:, None])
    return np.array(weights), -centre @ np.array(weights)


def _calibrate(score: np.ndarray, targets: np.ndarray, offsets: np.ndarray) -> tuple[float, np.ndarray]:
    """The slope and bias that put cross-validated scores on the outputs' scale, with classes weighed equally.

    The slope stays above zero: where the evidence is too weak to tell, the ranking is still the best guess.
    """
    least = 0.02
    if targets.dtype.kind == "f":
        slope = (score[:, 0] @ (targets - offsets[:, 0])) / (np.square(score).sum() + 1e-12)
        return max(float(slope), least), np.zeros(1)
    count = offsets.shape[1]
    # Softened, or scores that separate the classes would have no finite slope.
    doubt = 1 / (len(targets) + 2)
    soft = (np.eye(count)[targets] * (1 - doubt) + doubt / count) / np.bincount(targets)[targets, None]

    def loss(values: np.ndarray) -> float:
        return -(soft * special.log_softmax(values[0] * score + values[1:] + offsets, axis=1)).sum()

    bounds = [(least, 20), *[(None, None)] * count]
    values = optimize.minimize(loss, np.append(0.5, np.zeros(count)), bounds=bounds).x
    return float(values[0]), values[1:]
