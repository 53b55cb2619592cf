"""Features of a scan's brain states."""

from typing import Literal

import numpy as np

from boldkit.core.estimator import WithAtlas
from boldkit.core.making import make_model
from boldkit.core.states import statistics
from boldkit.errors import InputError
from boldkit.features.base import Features
from boldkit.geometry import Attribution
from boldkit.parameters import Count, Natural
from boldkit.study import Study


class StateFeatures(WithAtlas, Features):
    """Each state's occupancy and mean visit, and the steps between states, as z-scores.

    Args:
        model: What finds the states, from the training scans alone: "hmm" or "dmfa".
        n_states: How many states.
        atlas: For `dmfa` on region series, the label image that places them.
        random_state: Seeds that model.
    """

    model: Literal["hmm", "dmfa"] = "hmm"
    n_states: Count = 6
    random_state: Natural = 0

    def _learn(self, study: Study) -> np.ndarray:
        given = {"n_states": self.n_states, "atlas": self.atlas, "random_state": self.random_state}
        self.model_ = make_model(self.model, None, device="cpu", **given).fit(study)
        values = self._statistics(study)
        self.centre_, self.scale_ = values.mean(axis=0), np.maximum(values.std(axis=0), 0.01)
        return (values - self.centre_) / self.scale_

    def _apply(self, study: Study) -> np.ndarray:
        return np.asarray((self._statistics(study) - self.centre_) / self.scale_)

    def _statistics(self, study: Study) -> np.ndarray:
        rows = []
        for scan, probabilities in zip(study, self.model_.state_probabilities(study), strict=True):
            frames, visits, steps = statistics(scan, probabilities.argmax(axis=1), self.n_states)
            switches = np.sqrt(steps[~np.eye(self.n_states, dtype=bool)] / scan.n_frames)
            rows.append([*probabilities.mean(axis=0), *np.log1p(frames / np.maximum(visits, 1)), *switches])
        return np.array(rows)

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        raise InputError(
            "State statistics have no place in the brain. For the states' maps, run `boldkit states`."
        )
