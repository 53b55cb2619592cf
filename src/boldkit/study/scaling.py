"""Series and their amplitudes on a common scale."""

import numpy as np


def standardised(series: np.ndarray) -> np.ndarray:
    """(frames, locations) z-scores, which are 0 where a location never changes."""
    centred = series - series.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(np.einsum("i...,i...->...", centred, centred) / len(centred))
    centred /= np.where(spread > 1e-9 * spread.max(), spread, np.inf)
    return np.asarray(centred)


def is_signed(values: np.ndarray) -> bool:
    """Whether they lie on both sides of 0, as estimates do. In anatomy only a little noise is negative."""
    return bool(-values[values < 0].sum(dtype=float) > 0.05 * np.abs(values).sum(dtype=float))


def relative(spread: np.ndarray) -> np.ndarray:
    """(locations,) standard deviations, in units of the median among those that vary."""
    return np.asarray(spread / np.median(spread[spread > 0])) if spread.any() else spread
