"""`state-ridge`: ridge regression on the statistics of each scan's brain states."""

from typing import Literal

from boldkit.core.estimator import WithAtlas
from boldkit.features import StateFeatures
from boldkit.models.linear_model import RidgeModel
from boldkit.parameters import Count


class StateRidge(WithAtlas, RidgeModel):
    """Ridge regression on how long each scan stays in the states that `model` finds, and how it switches.

    Args:
        model: "hmm" or "dmfa", which is fitted to the training scans.
        n_states: How many states: 6.
        atlas: As for that model.
        penalty: As for `Tangent`.
    """

    model: Literal["hmm", "dmfa"] = "hmm"
    n_states: Count = 6

    has_paper_preset = False

    def make_features(self) -> StateFeatures:
        """Occupancy, dwell and transitions."""
        return StateFeatures(
            model=self.model, n_states=self.n_states, atlas=self.atlas, random_state=self.random_state
        )
