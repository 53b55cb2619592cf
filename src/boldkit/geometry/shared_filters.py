"""Spatial filters whose output is most alike in people who meet one stimulus, in closed form."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WINDOW_FRAMES = 6
# A filter counts by this power of the share of its variance that people have in common.
_EMPHASIS = 0.35


def shared_filters(stimuli: Sequence[np.ndarray], floor: float, count: int) -> np.ndarray:
    """(columns, up to count), from each stimulus's (scans, frames, columns). Frames that are missing are 0.

    `floor` is added to the columns' covariance, in units of their mean variance.
    """
    own, across = np.zeros((2, stimuli[0].shape[2], stimuli[0].shape[2]))
    for scans in stimuli:
        rows, total = scans.reshape(-1, scans.shape[2]), scans.sum(axis=0)
        own += (products := rows.T @ rows)
        across += (total.T @ total - products) / (len(scans) - 1)
    variances, directions = np.linalg.eigh(own)
    whitening = directions / np.sqrt(variances.clip(0) + floor * variances.mean() + 1e-12)
    shares, rotation = np.linalg.eigh(whitening.T @ across @ whitening)
    weights = shares[::-1][:count].clip(1e-3 * abs(shares[-1]) + 1e-12) ** _EMPHASIS
    return np.asarray(whitening @ rotation[:, ::-1][:, :count] * weights, np.float32)


def recognition(courses: np.ndarray) -> float:
    """Of (people, frames, columns): how much better a window matches the others' then than at other times."""
    windows = sliding_window_view(courses, WINDOW_FRAMES, axis=1)
    windows = windows.reshape(len(courses), -1, courses.shape[2] * WINDOW_FRAMES)
    windows = windows / np.maximum(np.linalg.norm(windows, axis=2, keepdims=True), 1e-12)
    matches = windows @ (windows.sum(axis=0) - windows).transpose(0, 2, 1)
    leads = np.diagonal(matches, axis1=1, axis2=2) - matches.mean(axis=2)
    return float(np.mean(leads / np.maximum(matches.std(axis=2), 1e-12)))
