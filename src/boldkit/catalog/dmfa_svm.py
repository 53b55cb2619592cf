"""`dmfa-svm`: a support vector machine on the correlations between DMFA's weights."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from boldkit.estimator import Attribution, OnDevice
from boldkit.factors import DMFA
from boldkit.factors.scaled import Scaling
from boldkit.parameters import Count, Natural, Positive
from boldkit.regions.attributions import on_components
from boldkit.regions.connectome_models import CorrelationSvm
from boldkit.regions.supervised import AsClassifier, AsRegressor
from boldkit.storable import storable
from boldkit.study import Study


@dataclass(kw_only=True, repr=False, eq=False)
class DmfaSvm(OnDevice, CorrelationSvm):
    """All people share one set of factors, so that their weights can be compared. See `DMFA` for the rest."""

    n_factors: Count | None = None
    n_clusters: Count | None = None
    sequence_length: Count | None = None
    state_size: Count | None = None
    transition_width: Count | None = None
    emission_width: Count | None = None
    scaling: Scaling | None = None
    noise: Positive | None = None
    epochs: Count | None = None
    anneal_epochs: Natural | None = None
    batch_size: Count | None = None
    learning_rate: Positive | None = None

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        shared = {item.name for item in fields(self)} & {item.name for item in fields(DMFA)}
        self.dmfa_ = DMFA(shared_factors=True, **{name: getattr(self, name) for name in shared}).fit(study)
        self._learn_svm(self._series(study), study, targets)
        self.settings_ |= self.dmfa_.settings_
        self.history_ = self.dmfa_.history_

    def _series(self, study: Study) -> list[np.ndarray]:
        return self.dmfa_.transform(study)

    def _explain(self, study: Study) -> Attribution:
        space, volumes = self.dmfa_.space_, np.asarray(self.dmfa_.components_img_.dataobj)
        maps = volumes[tuple(space.indices.T)].T
        names = [f"factor-{number}" for number in range(len(maps))]
        return on_components(space, maps, names, self._strength(study))

    def _write_tables(self, folder: Path) -> None:
        self.dmfa_._write_tables(folder)


@storable
class DmfaSvmClassifier(AsClassifier, DmfaSvm): ...


@storable
class DmfaSvmRegressor(AsRegressor, DmfaSvm): ...
