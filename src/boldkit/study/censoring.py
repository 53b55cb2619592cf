"""Frames that a pipeline censored but left in the file, found by their values."""

import numpy as np

_PROBES = 256


def is_blank(frames: np.ndarray) -> np.ndarray:
    """Whether each of (frames, locations) is zero or missing everywhere."""
    blank = ~np.nan_to_num(probed(frames)).any(axis=1)
    blank[blank] = ~np.nan_to_num(frames[blank]).any(axis=1)
    return blank


def probed(frames: np.ndarray) -> np.ndarray:
    """(frames, locations) at a few locations from all over."""
    return frames[:, :: max(1, frames.shape[1] // _PROBES)]


def has_no_signal(probes: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """Whether each of (frames, some locations) is `blank`, or is the mean image and nothing else.

    A spike regressor leaves its frame so, as does censoring by zeros if the mean is added back.
    """
    values = np.nan_to_num(probes[~blank], posinf=0, neginf=0).astype(float)
    if min(values.shape) < 4:
        return blank
    sizes = np.linalg.norm(values - values.mean(axis=0), axis=1)
    shares = sizes / (np.quantile(sizes, 0.75) or np.inf)
    is_mean = shares < 1e-3
    found = blank.copy()
    # A smooth signal may pass through its mean, but then other frames come close to it.
    if not is_mean.all() and np.quantile(shares[~is_mean], 0.1) > 0.35 and len(values) >= 10:
        found[~blank] = is_mean
    return found
