"""`hmm`: a Gaussian hidden Markov model of the scans' leading principal components."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from boldkit.core.estimator import WithAtlas
from boldkit.core.states import StateModel, state_influence
from boldkit.core.summary import Embedding
from boldkit.errors import InputError
from boldkit.features.spectra import are_band_passed, state_components
from boldkit.geometry import learn_geometry
from boldkit.geometry.frames import spread_over
from boldkit.linear.components import in_chunks, principal_components
from boldkit.linear.regimes import Regression, fit_regimes
from boldkit.parameters import Count
from boldkit.study import Scan, Study

_LONGEST_SEQUENCE = 500
_FRAMES_FOR_COMPONENTS, _MOST_FRAMES = 12_000, 300_000


class HMM(WithAtlas, StateModel):
    """States that differ in their mean and covariance, with a Markov chain between them.

    Args:
        n_states: How many states: 6.
        n_components: The principal components that it reads: up to 24, or 8 if they are filtered.
        atlas: For region series, the label image that maps are drawn on.
        random_state: Seeds the starts of expectation-maximisation.
        preset: It has only "default".
    """

    n_states: Count = 6
    n_components: Count | None = None

    has_paper_preset = False

    def transform(self, X: Any) -> list[np.ndarray]:
        """For each scan, the (frames, states) probabilities."""
        return list(self.state_probabilities(self._new_scans(X)))

    def evaluate(self, X: Any) -> pd.DataFrame:
        """For each scan, `state_log_likelihood`: of its components, in nats for each frame."""
        study = self._new_scans(X)
        values = [
            self.regimes_.decode(data).log_likelihood / data.usable.sum() for data in self._timelines(study)
        ]
        return study.keys.drop(columns="onset").assign(state_log_likelihood=values)

    def score(self, X: Any, y: Any = None) -> float:
        """That likelihood, averaged within each person and then over people."""
        return float(self.evaluate(X).groupby("participant_id")["state_log_likelihood"].mean().mean())

    def _fit(self, study: Study, y: Any) -> None:
        self.space_ = learn_geometry(study, self._given_atlas() if study[0].regions else None)
        self.space_.check(study)
        n_frames = sum(scan.n_frames for scan in study)
        count = self.n_components or state_components(n_frames, are_band_passed(study))
        parts = [part for scan in spread_over(study, _FRAMES_FOR_COMPONENTS) for part in scan.parts(256)]
        rows = principal_components(
            in_chunks(map(torch.from_numpy, self.space_.series(parts)), 512), count, 3 * count
        )
        if not len(rows):
            raise InputError("The training scans never change over time. Check that they are 4D BOLD.")
        frames = sum(part.n_frames for part in parts)
        projection = torch.nn.functional.normalize(rows) * frames**0.5 / rows[0].norm()
        self.projection_ = projection.T.contiguous().numpy()  # as a bundle gives it back, to round alike
        study = spread_over(study, _MOST_FRAMES)
        lines = list(self._timelines(study))
        lengths = [
            len(part)
            for line in lines
            for part in np.array_split(line.usable, -(-len(line.usable) // _LONGEST_SEQUENCE))
        ]
        wanted, inputs, usable = (
            np.concatenate([getattr(timeline, name) for timeline in lines])
            for name in ("wanted", "inputs", "usable")
        )
        data = Regression(wanted, inputs, usable, np.array(lengths))
        _, self.regimes_ = fit_regimes([data], wanted, self.n_states, self.random_state)
        probabilities = (self.regimes_.decode(line).smoothed[line.usable] for line in lines)
        self.influences_ = [state_influence(study, probabilities, self.n_states)]
        self.settings_ = {"n_states": self.n_states, "n_components": len(rows)}

    def _timelines(self, study: Study) -> Iterator[Regression]:
        """A frame that is gone keeps its place, and is evidence of nothing."""
        self.space_.check(study)
        for scan, series in zip(study, self.space_.series(study), strict=True):
            places = _places(scan)
            wanted, usable = (
                np.zeros((places[-1] + 1, self.projection_.shape[1]), "f"),
                np.zeros(places[-1] + 1, bool),
            )
            wanted[places], usable[places] = series @ self.projection_, True
            yield Regression(wanted, wanted[:, :0], usable, np.array([len(wanted)]))

    def state_probabilities(self, study: Study) -> Iterator[np.ndarray]:
        return (self.regimes_.decode(data).smoothed[data.usable] for data in self._timelines(study))

    def _held_out_loss(self, study: Study, y: Any) -> float:
        return -self.score(study)

    def embed(self, X: Any) -> Embedding:
        """The states' probabilities, with one row for each frame."""
        states = self.states(X)
        return Embedding(
            np.concatenate(states.probabilities), states.frames[["participant_id", "scan", "frame"]]
        )


def _places(scan: Scan) -> np.ndarray:
    return np.asarray(scan.frame_numbers - scan.frame_numbers[0])
