"""`state-ridge`: ridge regression on the statistics of each scan's brain states."""

from typing import Literal

from boldkit.features import StateFeatures
from boldkit.models.linear_model import LinearModel
from boldkit.parameters import Count


class StateRidge(LinearModel):
    model: Literal["hmm", "dmfa"] = "hmm"
    n_states: Count = 6

    def make_features(self) -> StateFeatures:
        """Occupancy, dwell and transitions."""
        return StateFeatures(
            model=self.model, n_states=self.n_states, atlas=self.atlas, random_state=self.random_state
        )
