"""A scan as it was known before each of its frames.

Cleaning looks at the whole scan, so this starts from the frames as they were acquired. It takes from the
earlier frames their own mean, drift and scale, alike for every predictor.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boldkit.factors.scaled import ScaledScan

_VALUES_AT_ONCE = 2**21
_MEMORY = 0.95
_PRIOR_FRAMES = 10


@dataclass(frozen=True)
class Before:
    """Some frames, from the scan's second on. All is (frames, locations) in the scan's own units."""

    truth: np.ndarray
    previous: np.ndarray
    mean: np.ndarray
    baseline: np.ndarray
    """The mean, with the drift."""
    scale: np.ndarray
    lags: np.ndarray
    """(frames, lags, locations), less their baseline and over the scale."""
    depth: np.ndarray
    """(frames,) how many lags follow without a gap."""

    @property
    def scaled_truth(self) -> np.ndarray:
        return (self.truth - self.baseline) / self.scale


def running(scaled: ScaledScan, memory: int) -> Iterator[Before]:
    """A young trend is mostly noise, so it counts as far as it has lately mended the mean."""
    view, numbers = scaled.view, scaled.scan.frame_numbers
    # Measuring from the first frame keeps float32 exact enough beside a bright mean image.
    origin = view.uncleaned(0, 1)[0]
    mean, products, squares, zero = np.zeros((4, len(origin)), np.float32)
    mean_time, time_squares, mended, size = float(numbers[0]), 0.0, 0.0, 0.0
    recent, depth = deque([zero] * memory, memory), 0
    step = max(_VALUES_AT_ONCE // (memory * len(origin)), 1)
    for start in range(1, len(numbers), step):
        rows = []
        for count, frame in enumerate(view.uncleaned(start, start + step) - origin, start):
            ahead = float(numbers[count]) - mean_time
            depth = min(depth + 1, memory) if numbers[count] - numbers[count - 1] == 1 else 0
            slope = products / (time_squares or 1)
            share = min(max(mended / (size or 1), 0), 1)
            scale = _scale(scaled, squares - share * (2 - share) * slope * products, count, origin + mean)
            lines = mean + share * slope * (ahead - np.arange(memory + 1, dtype=np.float32))[:, None]
            lags = (np.array(recent) - lines[1:]) / scale * (np.arange(memory) < depth)[:, None]
            rows.append(
                (origin + frame, origin + recent[0], origin + mean, origin + lines[0], scale, lags, depth)
            )
            surprise = frame - mean
            mended = _MEMORY * mended + ahead * float(slope @ surprise)
            size = _MEMORY * size + ahead**2 * float(slope @ slope)
            mean, mean_time = mean + surprise / (count + 1), mean_time + ahead / (count + 1)
            products, squares = products + ahead * (frame - mean), squares + surprise * (frame - mean)
            time_squares += ahead**2 * count / (count + 1)
            recent.appendleft(frame)
        yield Before(*map(np.array, zip(*rows, strict=True)))


def _scale(scaled: ScaledScan, squares: np.ndarray, count: int, mean: np.ndarray) -> np.ndarray:
    """(1,) or (locations,), as `scaled.scale` is. While nothing has varied, any scale will do."""
    covered = scaled.view.covered
    variances = squares.clip(0) / max(count - 1, 1)
    if np.ndim(scaled.scale):
        usual = np.median(variances[covered])
        variance = (count * variances + _PRIOR_FRAMES * np.minimum(usual, 9 * variances)) / (
            count + _PRIOR_FRAMES
        )
    else:
        variance = variances[covered].mean(keepdims=True) + mean[covered].var() * (scaled.scaling == "scan")
    return np.where(variance > 0, np.sqrt(variance), np.inf).astype(np.float32)
