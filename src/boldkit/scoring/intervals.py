"""95% intervals and p-values for cross-validated scores, from resampling whole groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Factor:
    """A source of sampling variation that the bootstrap resamples: people, or parts of a shared stimulus."""

    count: int
    is_overlapping: bool
    """Whether those that were tested also trained the models that tested the others."""


def weightings(
    levels: Sequence[np.ndarray], n_units: int, seed: int, step: float = 1.0
) -> Iterator[np.ndarray]:
    """Blocks of (weightings, cells): first the data as they are, then how often each resample drew each.

    `levels` has each cell's level of every factor, and the resamples draw one factor after the other. The
    weights go that `step` of the way from 1 to each count.
    """
    rng, block = np.random.default_rng(seed), max(1, _CELLS_AT_ONCE // n_units)
    for done in range(0, RESAMPLES, block):
        draws = np.empty((min(block, RESAMPLES - done), len(levels[0])))
        for turn, level_of in enumerate(levels):
            rows, count = draws[(turn - done) % len(levels) :: len(levels)], level_of.max() + 1
            rows[:] = (1 + step * (rng.multinomial(count, np.full(count, 1 / count), len(rows)) - 1))[
                :, level_of
            ]
        yield np.vstack([np.ones((int(done == 0), draws.shape[1])), draws])


def prior_weights(classes: int, seed: list[int]) -> np.ndarray:
    """(2, weightings, classes) weights of imagined samples, right and wrong, which are 0 for the data alone.

    Resampling 6 patients who were all found never finds a miss. Jeffreys' prior supplies what it cannot.
    """
    weights = np.random.default_rng(seed).gamma(1 / classes, size=(2, 1 + RESAMPLES, classes))
    weights[:, 0] = 0
    return weights


def score_interval(values: np.ndarray, metric: str, factors: Sequence[Factor]) -> tuple[float, float, float]:
    """The score and its bounds, from its `values` under `weightings`."""
    value, low, high = _bounds(
        values[0], _widened(values, factors, 0 if metric in ERRORS else _shared(metric))
    )
    least = 0.0 if metric in (*SHARES, *ERRORS) else -1.0 if metric in ("r", "r_within") else -np.inf
    low, high = np.clip([low, high], least, np.inf if metric in ERRORS else 1.0).tolist()
    return value, low, high


def difference_test(
    differences: np.ndarray, metric: str, factors: Sequence[Factor]
) -> tuple[float, float, float, float]:
    """The difference, its bounds, and the two-sided p-value at which a bound would reach zero."""
    spread = _widened(differences, factors, _shared(metric))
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


def _shared(metric: str) -> float:
    return (_THRESHOLDED if metric in SHARES and metric != "auc" else _LINEAR) - 1


def _widened(values: np.ndarray, factors: Sequence[Factor], shared: float) -> np.ndarray:
    """The resampled values, moved further from the first."""
    if min(factor.count for factor in factors) < 2 or not np.isfinite(values[0]):
        return values[:0]
    # What two groups share does not show in their spread, which matters where there are few.
    gains = [
        _for_few(factor.count) ** 2
        * (1 + factor.is_overlapping * shared * factor.count / max(factor.count - 2, 1))
        for factor in factors
    ]
    turns = [values[1 + turn :: len(factors)] - values[0] for turn in range(len(factors))]
    # Both factors' variances hold the noise of single samples. Without it in both, intervals are too narrow.
    moves = sum(np.sqrt(gain) * deviations for gain, deviations in zip(gains, turns, strict=True))
    return np.asarray(values[0] + moves)[np.isfinite(moves)]


@cache
def _for_few(n_groups: int) -> float:
    """With few groups, percentiles are too narrow by the same factors as a normal interval is."""
    ratio = stats.t.ppf(_TAILS[1], n_groups - 1) / stats.norm.ppf(_TAILS[1])
    return float(ratio * np.sqrt(n_groups / (n_groups - 1)))


def _bounds(value: float, spread: np.ndarray) -> tuple[float, float, float]:
    low, high = np.quantile(spread, _TAILS) if len(spread) else (np.nan, np.nan)
    return float(value), float(np.minimum(low, value)), float(np.maximum(high, value))
