"""The linear models that `best` chooses among, all tuned on the same inner folds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from boldkit.estimator import Attribution
from boldkit.regions.attributions import on_regions
from boldkit.regions.connectome_models import EdgeModel, one_thread
from boldkit.regions.connectomes import (
    correlation_features,
    inverse_root,
    shrunk_correlation,
    steady_correlation,
    tangent_features,
)
from boldkit.regions.feature_model import FeatureModel
from boldkit.regions.frame_ridge import fit_frame_ridge
from boldkit.regions.heads import tuning_units
from boldkit.regions.region_model import RegionModel
from boldkit.regions.screening import fit_screened
from boldkit.regions.sharp_ridge import fit_sharp_ridge
from boldkit.regions.spectra import log_powers, slow_part
from boldkit.regions.voxel_models import VoxelLinear, blurred
from boldkit.storable import storable
from boldkit.study import Space, Study, View

SMOOTHING_SIGMA_VOXELS = 1.0


@storable
@dataclass(kw_only=True, repr=False, eq=False)
class TangentMember(EdgeModel):
    """For an effect spread thinly over many edges."""

    measure: Literal["shrunk", "steady", "slow"] = "shrunk"

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        with one_thread():
            matrices = list(self._matrices(study, self._learn_regions(study)))
            self.whitening_ = inverse_root(np.mean(matrices, axis=0))
            features = tangent_features(matrices, self.whitening_)
        self._keep_tuned(fit_sharp_ridge(features, targets, tuning_units(study), self.random_state), features)

    def _features(self, study: Study) -> np.ndarray:
        with one_thread():
            return tangent_features(self._matrices(study, self._series(study)), self.whitening_)

    def _matrices(self, study: Study, series: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        if self.measure == "slow":
            series = (slow_part(one, scan.tr) for one, scan in zip(series, study, strict=True))
        return map(shrunk_correlation if self.measure == "shrunk" else steady_correlation, series)


@dataclass(kw_only=True, repr=False, eq=False)
class ScreenedMember(RegionModel, FeatureModel):
    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self._learn_regions(study)
        features = self._features(study)
        self._keep_tuned(fit_screened(features, targets, tuning_units(study), self.random_state), features)

    def _explain(self, study: Study) -> Attribution:
        by_region = self._strength(study).reshape(-1, len(self.regions_.labels))
        return on_regions(self.regions_, study, by_region.max(axis=0))


@storable
class CorrelationMember(EdgeModel, ScreenedMember):
    """For an effect in a few edges."""

    def _features(self, study: Study) -> np.ndarray:
        return correlation_features(self._series(study), absolute=False)


@storable
class SpectrumMember(ScreenedMember):
    def _features(self, study: Study) -> np.ndarray:
        pairs = zip(self._series(study, scaled=True), study, strict=True)
        return np.array([log_powers(one, scan.tr).ravel() for one, scan in pairs], dtype=np.float32)


@storable
class ResponseMember(ScreenedMember):
    """Each region's mean during an event."""

    def _features(self, study: Study) -> np.ndarray:
        return np.array([one.mean(axis=0) for one in self._series(study)])


@storable
class VoxelMember(VoxelLinear): ...


@storable
class SmoothedMember(VoxelLinear):
    def _map(self, view: View) -> np.ndarray:
        sigma_mm = SMOOTHING_SIGMA_VOXELS * float(np.min(self.space_.grid.voxel_size))
        maps = super()._map(view).reshape(-1, len(self.space_.voxels))
        return np.concatenate([blurred(one, self.space_, sigma_mm) for one in maps])


@storable
class FrameMember(FeatureModel):
    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.space_ = Space.learn(study)
        means = self._features(study)

        def frames(place: int, columns: np.ndarray) -> np.ndarray:
            return self.space_.view(study[place]).normalised()[:, columns]

        self._keep_tuned(
            fit_frame_ridge(means, frames, targets, tuning_units(study), self.random_state), means
        )

    def _features(self, study: Study) -> np.ndarray:
        self.space_.check(study)
        return np.array([self.space_.view(scan).normalised().mean(axis=0) for scan in study])

    def _explain(self, study: Study) -> Attribution:
        return Attribution(self.space_.image(self._strength(study)))
