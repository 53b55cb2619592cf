"""Linear models on one map for each sample: `voxel-linear`, and the `mean-image` control."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from boldkit.errors import InputError
from boldkit.estimator import Attribution
from boldkit.parameters import Positive
from boldkit.regions.feature_model import FeatureModel
from boldkit.regions.heads import column_blocks, tuning_units
from boldkit.regions.screening import KeptShare, fit_screened
from boldkit.regions.supervised import AsClassifier, AsRegressor
from boldkit.storable import storable
from boldkit.study import Space, Study, View

SHADING_SIGMA_MM = 20.0


@dataclass(kw_only=True, repr=False, eq=False)
class ImageRidge(FeatureModel):
    """Ridge regression on the voxels most related to the target, their share chosen by cross-validation."""

    penalty: Positive | None = None
    voxel_share: KeptShare | None = None

    def _map(self, view: View) -> np.ndarray:
        raise NotImplementedError

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.space_ = Space.learn(study)
        maps = self._maps(study)
        spread = np.concatenate([maps[:, part].std(axis=0) for part in column_blocks(maps)])
        varies = spread > 1e-5 * np.abs(maps).max()
        self.scale_ = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        maps *= self.scale_
        fitted = fit_screened(
            maps, targets, tuning_units(study), self.random_state, self.voxel_share, self.penalty
        )
        self._keep_tuned(fitted, maps)
        self.settings_["voxel_share"] = self.settings_.pop("share")

    def _maps(self, study: Study) -> np.ndarray:
        return np.array([self._map(self.space_.view(scan)) for scan in study], dtype=np.float32)

    def _features(self, study: Study) -> np.ndarray:
        self.space_.check(study)
        return self._maps(study) * self.scale_

    def _explain(self, study: Study) -> Attribution:
        by_map = self._strength(study).reshape(-1, len(self.space_.voxels))
        return Attribution(self.space_.image(by_map.max(axis=0)))


@dataclass(kw_only=True, repr=False, eq=False)
class VoxelLinear(ImageRidge):
    """Takes an event's mean response, a 3D image as it is, or a whole scan's mean and amplitude."""

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.sample_kind_ = sample_kind(study)
        super()._learn(study, targets)

    def _features(self, study: Study) -> np.ndarray:
        check_kind(study, self.sample_kind_)
        return super()._features(study)

    def _map(self, view: View) -> np.ndarray:
        if self.sample_kind_ == "events":
            return view.normalised().mean(axis=0)
        if self.sample_kind_ == "3D images":
            return _anatomy(view, self.space_)
        return np.concatenate([_anatomy(view, self.space_), _relative(view.std, view.covered)])


@dataclass(kw_only=True, repr=False, eq=False)
class MeanImage(ImageRidge):
    """Sees each scan with time averaged away, and so knows only anatomy and the scanner."""

    def _map(self, view: View) -> np.ndarray:
        return _anatomy(view, self.space_)


def sample_kind(study: Study) -> str:
    if all(scan.onset is not None for scan in study):
        return "events"
    return "3D images" if any(scan.n_frames == 1 for scan in study) else "whole scans"


def check_kind(study: Study, fitted_on: str) -> None:
    if (kind := sample_kind(study)) != fitted_on:
        raise InputError(f"The model was fitted on {fitted_on}, and these are {kind}. Give it {fitted_on}.")


def blurred(values: np.ndarray, space: Space, sigma_mm: float) -> np.ndarray:
    """(voxels,) Gaussian averages that take in nothing from outside the brain."""
    return _filtered(values, space, sigma_mm) / _coverage(space, sigma_mm)


def _filtered(values: np.ndarray, space: Space, sigma_mm: float) -> np.ndarray:
    volume = np.zeros(space.grid.shape, dtype=np.float32)
    volume.flat[space.voxels] = values
    return ndimage.gaussian_filter(volume, sigma_mm / space.grid.voxel_size).flat[space.voxels]


@lru_cache(maxsize=4)
def _coverage(space: Space, sigma_mm: float) -> np.ndarray:
    return _filtered(np.ones(len(space.voxels)), space, sigma_mm)


def _anatomy(view: View, space: Space) -> np.ndarray:
    """The mean image twice over: as it is, and without the slow shading that hides local differences."""
    mean = _relative(view.mean, view.covered)
    return np.concatenate([mean, mean - blurred(mean, space, SHADING_SIGMA_MM)])


def _relative(values: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Free of the scanner's arbitrary gain, with the map's typical value where the scan has none."""
    size = np.sqrt(np.mean(np.square(values[covered], dtype=np.float64)))
    return np.where(covered, values, values[covered].mean()) / (size or 1.0)


@storable
class VoxelLinearClassifier(AsClassifier, VoxelLinear): ...


@storable
class VoxelLinearRegressor(AsRegressor, VoxelLinear): ...


@storable
class MeanImageClassifier(AsClassifier, MeanImage): ...


@storable
class MeanImageRegressor(AsRegressor, MeanImage): ...
