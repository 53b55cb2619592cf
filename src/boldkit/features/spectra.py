"""A scan's series by frequency."""

from itertools import pairwise

import numpy as np
from scipy import fft

USUAL_TR = 2.0
SLOW_HZ = 0.125
BAND_EDGES_HZ = (0.0, 0.03, 0.06, SLOW_HZ, np.inf)
_POWER_FLOOR = 0.01


def on_the_clock(series: np.ndarray, frame_numbers: np.ndarray) -> np.ndarray:
    """(frames, regions) with zeros for the frames that are gone."""
    places = frame_numbers - frame_numbers[0]
    if places[-1] < len(series):
        return series
    filled = np.zeros((places[-1] + 1, series.shape[1]), series.dtype)
    filled[places] = series
    return filled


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
