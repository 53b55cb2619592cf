"""95% intervals for cross-validated scores, from resampling whole groups."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from boldkit.scoring.metrics import CLASSIFICATION, ERRORS

RESAMPLES = 2000
_CELLS_AT_ONCE = 2_000_000
_TAILS = (0.025, 0.975)

# Resampling takes the predictions for independent, but in cross-validation each person also trains the
# models that test the others. A chance likeness between two people then counts twice, which doubles the
# variance of a score that is linear in the predictions, and multiplies that of a score that keeps only
# their sign by 1 + 2/π. An error's own variance comes mostly from the targets, and needs no allowance.
_LINEAR, _THRESHOLDED = 2.0, 1 + 2 / np.pi


def weightings(groups: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Blocks of (weightings, samples): first the data as they are, then how often each resample drew each."""
    group_of = np.unique(groups, return_inverse=True)[1]
    count = group_of.max() + 1
    rng = np.random.default_rng(seed)
    yield np.ones((1, len(groups)))
    block = max(1, _CELLS_AT_ONCE // len(groups))
    for done in range(0, RESAMPLES, block):
        draws = rng.multinomial(count, np.full(count, 1 / count), min(block, RESAMPLES - done))
        yield draws[:, group_of].astype(float)


def score_interval(
    values: np.ndarray, metric: str, n_groups: int, n_scored: int
) -> tuple[float, float, float]:
    """The score and its bounds, from its `values` under `weightings`."""
    value, low, high = _widened(values, 1.0 if metric in ERRORS else _inflation(metric), n_groups)
    if metric in CLASSIFICATION:
        # Resampling finds no doubt in a perfect score. This is the exact binomial bound for one.
        surest = _TAILS[0] ** (1 / n_scored)
        return value, float(np.clip(low, 0, surest)), float(np.clip(high, 1 - surest, 1))
    return (value, max(low, 0.0), high) if metric in ERRORS else (value, low, min(high, 1.0))


def difference_interval(differences: np.ndarray, metric: str, n_groups: int) -> tuple[float, float, float]:
    value, low, high = _widened(differences, _inflation(metric), n_groups)
    return (value, max(low, -1.0), min(high, 1.0)) if metric in CLASSIFICATION else (value, low, high)


def verdict(low: float, high: float, metric: str) -> str:
    """What the interval of one model's score minus another's says of the first."""
    higher, lower = ("worse", "better") if metric in ERRORS else ("better", "worse")
    return higher if low > 1e-12 else lower if high < -1e-12 else "cannot tell apart"


def _inflation(metric: str) -> float:
    return _THRESHOLDED if metric in CLASSIFICATION and metric != "auc" else _LINEAR


def _widened(values: np.ndarray, inflation: float, n_groups: int) -> tuple[float, float, float]:
    value, resampled = float(values[0]), values[1:][np.isfinite(values[1:])]
    if n_groups < 2 or not len(resampled):
        return value, np.nan, np.nan
    # With few groups, percentiles are too narrow by the same factors as a normal interval is.
    few = (
        stats.t.ppf(_TAILS[1], n_groups - 1) / stats.norm.ppf(_TAILS[1]) * np.sqrt(n_groups / (n_groups - 1))
    )
    low, high = value + few * np.sqrt(inflation) * (np.quantile(resampled, _TAILS) - value)
    return value, float(min(low, value)), float(max(high, value))
