"""A scan's series by frequency. Scrubbed frames are passed over, as if the rest were adjacent."""

from itertools import pairwise

import numpy as np
from scipy import fft

USUAL_TR = 2.0
SLOW_HZ = 0.125
BAND_EDGES_HZ = (0.0, 0.03, 0.06, SLOW_HZ, np.inf)
_POWER_FLOOR = 0.01


def slow_part(series: np.ndarray, tr: float | None) -> np.ndarray:
    """(frames, regions) without what is faster than the haemodynamic response."""
    cosines, frequencies = _cosines(series, tr)
    cosines[frequencies >= SLOW_HZ] = 0
    return np.asarray(fft.idct(cosines, axis=0, norm="ortho"))


def log_powers(series: np.ndarray, tr: float | None) -> np.ndarray:
    """(bands + 1, regions): the power in each band and in all, beside the typical region's."""
    cosines, frequencies = _cosines(series - series.mean(axis=0), tr)
    squares = np.square(cosines) / len(series)
    bands = [squares[(low <= frequencies) & (frequencies < high)] for low, high in pairwise(BAND_EDGES_HZ)]
    logs = np.log(np.array([band.sum(axis=0) for band in (*bands, squares)]) + _POWER_FLOOR)
    return np.where(squares.any(axis=0), logs - np.median(logs, axis=1, keepdims=True), 0)


def _cosines(series: np.ndarray, tr: float | None) -> tuple[np.ndarray, np.ndarray]:
    return fft.dct(series, axis=0, norm="ortho"), np.arange(len(series)) / (
        2 * len(series) * (tr or USUAL_TR)
    )
