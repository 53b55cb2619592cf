"""Tuning event-related samples on the training set.

It chooses the delay of the haemodynamic response, and how strongly to separate overlapping trials.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import linalg

from boldkit.geometry import Atlas, learn_geometry
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.holdout import INNER_FOLDS
from boldkit.sampling.targets import as_columns
from boldkit.sampling.trials import USUAL_TIMING, trial_patterns
from boldkit.study import Study
from boldkit.study.timing import Timing

ALREADY_SHIFTED = Timing(0.0)
_PEAKS, _PENALTIES = (3.0, 5.0, 7.0, 9.0), (0.03, 0.3, 3.0)
STIMULUS_TIMINGS = [*(Timing(peak, USUAL_TIMING.penalty) for peak in (5.0, 3.0, 7.0, 9.0)), ALREADY_SHIFTED]
"""Those that are tried where events are no samples, the likeliest first."""
_PEAK_DEVIATION, _SHIFTED_COST = 2.0, 2.0
"""The prior: seconds about the usual peak, and the log odds against series that were already shifted."""
_AS_GOOD = 0.95
_MOST_VALUES = 2_250_000

Predictor = Callable[[np.ndarray], np.ndarray]


class DelaySearch:
    """Tries timings with a plain ridge regression, cross-validated within the samples.

    All that needs no labels is kept, so each further shuffle of them costs next to nothing.
    """

    def __init__(self, samples: Study, atlas: Atlas | None) -> None:
        self._geometry = learn_geometry(samples, atlas)
        groups, width = tuning_units(samples), self._geometry.n_locations
        most = max(_MOST_VALUES // width, int(np.sqrt(_MOST_VALUES)))
        count = max(int((groups.max() + 1) * most / len(samples)), INNER_FOLDS)
        self._rows = np.flatnonzero(
            np.isin(groups, np.random.default_rng(0).permutation(groups.max() + 1)[:count])
        )
        self._samples = samples[self._rows]
        self._folds = np.unique(groups[self._rows], return_inverse=True)[1] % INNER_FOLDS
        self._predictor = cache(self._cross_validated)

    def best(self, targets: np.ndarray) -> Timing:
        """Where the targets cannot be predicted, that is near the usual response."""
        wanted = as_columns(targets)[self._rows].astype(np.float32)
        wanted -= wanted.mean(axis=0)

        @cache
        def evidence(timing: Timing) -> float:
            """Roughly the log posterior. A held-out correlation has twice a plain one's variance."""
            held_out = self._predictor(timing)(wanted)
            r = np.vdot(held_out, wanted) / (linalg.norm(held_out) * linalg.norm(wanted) or 1)
            likelihood = max(r, 0) ** 2 * len(wanted) * max(wanted.shape[1] - 1, 1) / 4
            if not timing.is_modelled:  # a delay that hardly helps would only blur the events' borders
                return float(likelihood / _AS_GOOD - _SHIFTED_COST)
            return float(likelihood - ((timing.delay - USUAL_TIMING.delay) / _PEAK_DEVIATION) ** 2 / 2)

        best = max((Timing(peak, USUAL_TIMING.penalty) for peak in _PEAKS), key=evidence)
        best = max((Timing(best.delay + step, best.penalty) for step in (0, -1, 1)), key=evidence)
        best = max([best, *(Timing(best.delay, penalty) for penalty in _PENALTIES)], key=evidence)
        return max(best, ALREADY_SHIFTED, key=evidence)

    def _cross_validated(self, timing: Timing) -> Predictor:
        values = trial_patterns(self._samples, lambda run: next(self._geometry.series([run])), timing)
        values -= values.mean(axis=0)
        values /= np.float32(linalg.norm(values) / np.sqrt(len(values)) or 1)
        if values.shape[1] > len(values):  # the same inner products, in fewer columns
            values = linalg.cholesky(values @ values.T + 1e-3 * np.eye(len(values), dtype="f"), lower=True)
        gram, solved = values.T @ values + np.eye(values.shape[1], dtype="f"), np.empty_like(values)
        parts = [np.flatnonzero(self._folds == fold) for fold in np.unique(self._folds)]
        for rows in parts:
            factor = linalg.cho_factor(gram - values[rows].T @ values[rows])
            solved[rows] = linalg.cho_solve(factor, values[rows].T).T

        def predict(wanted: np.ndarray) -> np.ndarray:
            products, held_out = values.T @ wanted, np.empty_like(wanted)
            for rows in parts:
                held_out[rows] = solved[rows] @ (products - values[rows].T @ wanted[rows])
            return held_out

        return predict
