"""The haemodynamic response to events, and each trial's estimated share of a run."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import linalg, stats

from boldkit.readers.events import Event
from boldkit.study import Scan

USUAL_PEAK = 5.0
_STEP, _LENGTH = 0.02, 40.0
_NOISE_LOCATIONS = 500
_MOST_AUTOCORRELATION = 0.8


def regressors(events: Sequence[Event], times: np.ndarray, peak: float = USUAL_PEAK) -> np.ndarray:
    """(times, events) responses, which settle at 1 in a long event. One of no duration counts as a second."""
    seconds, impulse, step = _response(peak)
    onsets, durations = np.array([(event.onset, event.duration) for event in events]).T
    since = times[:, None] - onsets
    boxcars = np.interp(since, seconds, step) - np.interp(since - durations, seconds, step)
    boxcars[:, durations == 0] = np.interp(since[:, durations == 0], seconds, impulse)
    return np.asarray(boxcars)


@cache
def _response(peak: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Seconds, and the responses to an impulse and to a step. At a peak of 5 s it is SPM's double gamma."""
    seconds, rise, undershoot = np.arange(0, _LENGTH, _STEP), stats.gamma(peak + 1), stats.gamma(peak + 11)
    impulse, step = (
        rise.pdf(seconds) - undershoot.pdf(seconds) / 6,
        rise.cdf(seconds) - undershoot.cdf(seconds) / 6,
    )
    return seconds, np.append(impulse[:-1], 0) / step[-1], step / step[-1]


@cache
def shape(duration: float, peak: float) -> tuple[float, float, float]:
    """The first and last second at which a response is above half its height, and the height."""
    times = np.arange(0, duration + _LENGTH / 2, 0.1)
    values = regressors([Event(0, duration, {})], times, peak)[:, 0]
    above = times[values >= values.max() / 2]
    return float(above[0]), float(above[-1]), float(values.max())


class TrialModel:
    """A general linear model of one run, with a regressor for every event. It uses no labels.

    Least squares would trade the noise of overlapping responses back and forth. A ridge penalty stops that,
    and each estimate is then scaled to hold all of its own trial (compare Mumford et al., 2012).
    """

    def __init__(self, run: Scan) -> None:
        self.events, self.times = run.events, run.times
        # AR(1) noise, whose memory fades across censored frames as it does in time.
        self._memory = np.append(0, _autocorrelation(run) ** (np.diff(self.times) / (run.tr or 1)))[:, None]
        self._nuisance = linalg.orth(
            self._whitened(np.column_stack([np.ones(run.n_frames), run.removed_series]))
        )

    def filters(self, peak: float, penalty: float) -> np.ndarray:
        """(events, frames) weights, whose product with the frames is each event's coefficient.

        `penalty` is in units of a typical regressor's energy.
        """
        design = self._whitened(regressors(self.events, self.times, peak))
        design -= self._nuisance @ (self._nuisance.T @ design)
        gram = design.T @ design
        energies = gram.diagonal()[gram.diagonal() > 1e-6 * gram.max()]
        ridge = penalty * (np.median(energies) if len(energies) else 1) * np.eye(len(gram))
        weights = linalg.solve(gram + ridge, design.T, assume_a="pos")
        # A trial that censoring or the run's end has left little of stays shrunk.
        gains = np.einsum("ij,ji->i", weights, design)
        weights /= np.maximum(gains, max(np.quantile(gains, 0.75) / 2, 1e-9))[:, None]
        weights = weights.T / np.sqrt(1 - self._memory**2)
        return np.asarray((weights - np.roll(self._memory * weights, -1, axis=0)).T, np.float32)

    def _whitened(self, columns: np.ndarray) -> np.ndarray:
        return np.asarray(
            (columns - self._memory * np.roll(columns, 1, axis=0)) / np.sqrt(1 - self._memory**2)
        )


def _autocorrelation(run: Scan) -> float:
    """From one frame to the next, over all locations."""
    values = run.stored[:, :: -(-run.stored.shape[1] // _NOISE_LOCATIONS)].astype(np.float32)
    share = np.vdot(values[1:], values[:-1]) / (np.vdot(values, values) or 1)
    return float(np.clip(share, 0, _MOST_AUTOCORRELATION))
