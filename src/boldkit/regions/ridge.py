"""Ridge regression for classes and values, its penalty tuned by leaving out one person at a time.

One eigendecomposition gives every penalty's fit. With hat matrix H and residuals r, a group g left out of
training would have had the residuals (I − H_gg)⁻¹ r_g, so nothing is ever fitted twice.
"""

from dataclasses import dataclass

import numpy as np

from boldkit.regions.heads import Head, centred_gram, weighted_rows
from boldkit.regions.supervised import are_classes, balancing_weights

# In units of a sample's mean squared length, so that the features' scale does not matter.
PENALTIES = tuple(np.logspace(-3, 2.5, 12).tolist())


@dataclass(frozen=True)
class Ridge:
    head: Head
    penalty: float
    held_out: np.ndarray
    """(samples, outputs) for each training sample, from the fit that left its unit out."""
    error: float
    """Their weighted sum of squared errors."""


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, units: np.ndarray, penalty: float | None = None
) -> Ridge:
    weights = balancing_weights(targets)
    root = np.sqrt(weights)[:, None]
    wanted = np.eye(targets.max() + 1)[targets] if are_classes(targets) else targets[:, None]
    centre = np.einsum("i,ij->j", weights / len(weights), features)
    intercept = weights @ wanted / len(weights)
    basis, variances = _spectrum(features, centre, root)
    unit_length = variances.sum() / len(features) or 1.0
    centred = root * (wanted - intercept)
    projected = basis.T @ centred
    # The intercept is one more direction, and is never shrunk.
    directions = np.hstack([basis, root / np.linalg.norm(root)])
    blocks = _equal_sized(units)

    def left_out_residuals(relative: float) -> np.ndarray:
        kept = variances / (variances + relative * unit_length)
        residuals = centred - basis @ (kept[:, None] * projected)
        for rows in blocks:
            part = directions[rows]
            hat = (part * np.append(kept, 1)) @ part.transpose(0, 2, 1)
            residuals[rows] = np.linalg.solve(np.eye(rows.shape[1]) - hat, residuals[rows])
        return residuals

    candidates = {
        relative: left_out_residuals(relative) for relative in ([penalty] if penalty else PENALTIES)
    }
    errors = {relative: float(np.square(residuals).sum()) for relative, residuals in candidates.items()}
    chosen = min(errors, key=lambda relative: errors[relative])
    dual = root * (basis @ (projected / (variances + chosen * unit_length)[:, None]))
    held_out = wanted - candidates[chosen] / root
    head = Head(centre=centre, weights=weighted_rows(features, centre, dual), intercept=intercept)
    return Ridge(head.calibrated(held_out, targets), chosen, held_out, errors[chosen])


def _spectrum(features: np.ndarray, centre: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and squared singular values, by way of the smaller side."""
    if features.shape[1] < len(features):
        basis, singular, _ = np.linalg.svd(root * (features - centre), full_matrices=False)
        variances = singular**2
    else:
        variances, basis = np.linalg.eigh(root * centred_gram(features, centre) * root.T)
    # Features that never vary leave only rounding error after centring.
    real = variances > 1e-10 * variances.max() + 1e-20 * len(features) * centre @ centre
    return basis[:, real], variances[real]


def _equal_sized(units: np.ndarray) -> list[np.ndarray]:
    """The rows of each unit, stacked as (units, size) arrays so that each size is solved at once."""
    order = np.argsort(units, kind="stable")
    sizes = np.bincount(units)[units[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
