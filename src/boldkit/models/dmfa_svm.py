"""`dmfa-svm`: a support vector machine on the correlations between DMFA's weights."""

from dataclasses import field
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.core.estimator import OnDevice, WithAtlas
from boldkit.features.base import Features
from boldkit.features.maps import on_components
from boldkit.geometry import Attribution
from boldkit.linear.connectomes import correlation_features
from boldkit.models.connectivity import CorrelationSvm
from boldkit.models.factors import DMFA, Scaling
from boldkit.parameters import Count, Natural, Positive
from boldkit.study import Study


class FactorFeatures(Features):
    """Correlations between the weights of `model`, an unfitted DMFA."""

    absolute: bool = False
    model: Any = field(default=None, metadata={"stored": False})

    def _learn(self, study: Study) -> np.ndarray:
        self.dmfa_: DMFA = self.model.fit(study)
        weights = self.dmfa_.transform(study)
        spreads = np.sqrt(np.mean([series.var(axis=0) for series in weights], axis=0))
        self.amplitudes_ = spreads * np.abs(self.dmfa_.components_).max(axis=1)
        return correlation_features(weights, self.absolute)

    def _apply(self, study: Study) -> np.ndarray:
        return correlation_features(self.dmfa_.transform(study), self.absolute)

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        maps = self.dmfa_.components_
        # Factors that hold next to no signal can be strongly correlated, and it hardly shows in the brain.
        in_brain = weights * np.outer(self.amplitudes_, self.amplitudes_)[np.tril_indices(len(maps), -1)]
        names = [f"factor-{n}" for n in range(len(maps))]
        return on_components(self.dmfa_.space_, study, maps, names, in_brain)

    def write_tables(self, folder: Path) -> None:
        self.dmfa_.write_tables(folder)


class DmfaSvm(OnDevice, WithAtlas, CorrelationSvm):
    """All people share one set of factors, so that their weights can be compared. See `DMFA` for the rest."""

    n_factors: Count | None = None
    n_clusters: Count | None = None
    sequence_length: Count | None = None
    state_size: Count | None = None
    transition_width: Count | None = None
    emission_width: Count | None = None
    scaling: Scaling | None = None
    noise: Positive | None = None
    n_states: Count | None = None
    memory: Count | None = None
    epochs: Natural | None = None
    anneal_epochs: Natural | None = None
    batch_size: Count | None = None
    learning_rate: Positive | None = None

    def make_features(self) -> FactorFeatures:
        """Correlations between the weights."""
        known = DMFA().get_params()
        shared = {name: value for name, value in self.get_params().items() if name in known}
        return FactorFeatures(absolute=self._drops_signs, model=DMFA(shared_factors=True, **shared))

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        super()._learn(study, targets)
        self.settings_ |= self.features_.dmfa_.settings_
        self.history_ = self.features_.dmfa_.history_
