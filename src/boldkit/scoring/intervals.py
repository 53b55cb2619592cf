"""95% intervals and p-values for cross-validated scores, from resampling whole groups."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy import stats

from boldkit.scoring.metrics import ERRORS, SHARES

RESAMPLES = 2000
_CELLS_AT_ONCE = 6_000_000
_TAILS = (0.025, 0.975)
_TINY = 1e-12

# Resampling takes the predictions for independent, but in cross-validation each person also trains the
# models that test the others. A chance likeness between two people then counts twice, which doubles the
# variance of a score that is linear in the predictions, and multiplies that of a score that keeps only
# their sign by 1 + 2/π. An error's own variance comes mostly from the targets, and needs no allowance.
_LINEAR, _THRESHOLDED = 2.0, 1 + 2 / np.pi


def weightings(
    factors: Sequence[np.ndarray], n_units: int, seed: int, step: float = 1.0
) -> Iterator[np.ndarray]:
    """Blocks of (weightings, cells): first the data as they are, then how often each resample drew each.

    Each factor gives every cell's level, such as its person and its part of a film. Levels are drawn for each
    factor apart, and the weights go that `step` of the way from 1 to each count.
    """
    rng, block = np.random.default_rng(seed), max(1, _CELLS_AT_ONCE // n_units)
    for done in range(0, RESAMPLES, block):
        draws = np.ones((min(block, RESAMPLES - done), len(factors[0])))
        for levels in factors:
            count = levels.max() + 1
            drawn = rng.multinomial(count, np.full(count, 1 / count), len(draws))
            draws *= (1 + step * (drawn - 1))[:, levels]
        yield np.vstack([np.ones((int(done == 0), draws.shape[1])), draws])


def doubts(classes: int, seed: list[int]) -> np.ndarray:
    """(2, weightings, classes) weights of imagined samples, right and wrong, which are 0 for the data alone.

    Resampling 6 patients who were all found never finds a miss. Jeffreys' prior supplies what it cannot.
    """
    weights = np.random.default_rng(seed).gamma(1 / classes, size=(2, 1 + RESAMPLES, classes))
    weights[:, 0] = 0
    return weights


def score_interval(
    values: np.ndarray, metric: str, n_groups: int, overlapping: bool = True
) -> tuple[float, float, float]:
    """The score and its bounds, from its `values` under `weightings`.

    `overlapping` says whether the people who were tested also trained the models that tested the others.
    """
    inflation = _inflation(metric, n_groups) if overlapping and metric not in ERRORS else 1.0
    value, low, high = _bounds(values[0], _widened(values, inflation, n_groups))
    least = 0.0 if metric in (*SHARES, *ERRORS) else -1.0 if metric in ("r", "r_within") else -np.inf
    low, high = np.clip([low, high], least, np.inf if metric in ERRORS else 1.0).tolist()
    return value, low, high


def difference_test(
    differences: np.ndarray, metric: str, n_groups: int, overlapping: bool = True
) -> tuple[float, float, float, float]:
    """The difference, its bounds, and the two-sided p-value at which a bound would reach zero."""
    spread = _widened(differences, _inflation(metric, n_groups) if overlapping else 1.0, n_groups)
    value, low, high = _bounds(differences[0], spread)
    beyond = np.sum(spread * np.sign(value) <= _TINY)
    p = min(2 * (beyond + 1) / (len(spread) + 1), 1.0) if len(spread) else np.nan
    return (value, max(low, -1.0), min(high, 1.0), p) if metric in SHARES else (value, low, high, p)


def holm(p: np.ndarray) -> np.ndarray:
    """p-values adjusted for their number, however they depend on one another (Holm, 1979)."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1.0)


def verdict(low: float, high: float, metric: str) -> str:
    """What the interval of one model's score minus another's says of the first."""
    higher, lower = ("worse", "better") if metric in ERRORS else ("better", "worse")
    return higher if low > _TINY else lower if high < -_TINY else "cannot tell apart"


def _inflation(metric: str, n_groups: int) -> float:
    """What two groups share does not show in their spread, which matters where there are few."""
    shared = (_THRESHOLDED if metric in SHARES and metric != "auc" else _LINEAR) - 1
    return 1 + shared * n_groups / max(n_groups - 2, 1)


def _widened(values: np.ndarray, inflation: float, n_groups: int) -> np.ndarray:
    """The resampled values, moved further from the first."""
    if n_groups < 2 or not np.isfinite(values[0]):
        return values[:0]
    moves = values[1:][np.isfinite(values[1:])] - values[0]
    return np.asarray(values[0] + _for_few(n_groups) * np.sqrt(inflation) * moves)


@cache
def _for_few(n_groups: int) -> float:
    """With few groups, percentiles are too narrow by the same factors as a normal interval is."""
    ratio = stats.t.ppf(_TAILS[1], n_groups - 1) / stats.norm.ppf(_TAILS[1])
    return float(ratio * np.sqrt(n_groups / (n_groups - 1)))


def _bounds(value: float, spread: np.ndarray) -> tuple[float, float, float]:
    low, high = np.quantile(spread, _TAILS) if len(spread) else (np.nan, np.nan)
    return float(value), float(np.minimum(low, value)), float(np.maximum(high, value))
