"""A scan's series by frequency."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import fft

from boldkit.study import Scan

USUAL_TR = 2.0
SLOW_HZ = 0.125
BAND_EDGES_HZ = (0.0, 0.03, 0.06, SLOW_HZ, np.inf)
_POWER_FLOOR, _FILTERED_POWER = 0.01, 0.004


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


def is_band_passed(scan: Scan) -> bool:
    """Whether next to no power is left at the highest frequencies, where noise always has some."""
    from scipy.signal import welch  # slow to import

    if scan.n_frames < 40:
        return False
    frequencies, power = welch(scan.stored[:, :: -(-len(scan.std) // 50)].astype(float), nperseg=32, axis=0)
    return bool(power[frequencies > 0.35].sum() < _FILTERED_POWER * power.sum())


def are_band_passed(scans: Sequence[Scan]) -> bool:
    return bool(np.mean([is_band_passed(scan) for scan in scans[:: -(-len(scans) // 15)]]) > 0.5)


def state_components(n_frames: int, band_passed: bool) -> int:
    """How many components brain states read.

    Filtered frames repeat one another, and with many components their states learn to tell people apart.
    """
    return int(np.clip(n_frames // 100, 2, 8 if band_passed else 24))
