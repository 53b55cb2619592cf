"""One map for each sample, as features."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from boldkit.errors import InputError
from boldkit.features.base import Features
from boldkit.linear.heads import column_blocks
from boldkit.study import Attribution, Study, View, Volume

SHADING_SIGMA_MM = 20.0
SMOOTHING_SIGMA_VOXELS = 1.0


class VoxelFeatures(Features):
    """An event's mean response, a 3D image as it is, or a whole scan's mean and amplitude, in each voxel.

    Args:
        anatomy_only: Whether to take the scan's mean image alone, whatever the sample.
        smoothed: Whether to blur the maps by about a voxel.
        standardise: Whether to divide each value by its standard deviation over the training samples.
    """

    anatomy_only: bool = False
    smoothed: bool = False
    standardise: bool = True

    def _learn(self, study: Study) -> np.ndarray:
        self.space_, self.sample_kind_ = Volume.learn(study), sample_kind(study)
        maps = self._maps(study)
        self.scale_: np.ndarray | float = 1.0
        if self.standardise:
            spread = np.concatenate([maps[:, part].std(axis=0) for part in column_blocks(maps)])
            varies = spread > 1e-5 * np.abs(maps).max()
            self.scale_ = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        maps *= self.scale_
        return maps

    def _apply(self, study: Study) -> np.ndarray:
        if not self.anatomy_only:
            check_kind(study, self.sample_kind_)
        self.space_.check(study)
        return self._maps(study) * self.scale_

    def _maps(self, study: Study) -> np.ndarray:
        return np.array([self._map(self.space_.view(scan)) for scan in study], dtype=np.float32)

    def _map(self, view: View) -> np.ndarray:
        if self.anatomy_only or self.sample_kind_ == "3D images":
            maps = _anatomy(view, self.space_)
        elif self.sample_kind_ == "events":
            maps = [view.normalised().mean(axis=0)]
        else:
            maps = [*_anatomy(view, self.space_), _relative(view.std, view.covered)]
        sigma_mm = SMOOTHING_SIGMA_VOXELS * float(np.min(self.space_.grid.voxel_size))
        return np.concatenate(
            [blurred(one, self.space_, sigma_mm) for one in maps] if self.smoothed else maps
        )

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        return self.space_.to_brain(weights.reshape(-1, self.space_.n_locations).max(axis=0), study)


def sample_kind(study: Study) -> str:
    if all(scan.onset is not None for scan in study):
        return "events"
    return "3D images" if any(scan.n_frames == 1 for scan in study) else "whole scans"


def check_kind(study: Study, fitted_on: str) -> None:
    if (kind := sample_kind(study)) != fitted_on:
        raise InputError(f"The model was fitted on {fitted_on}, and these are {kind}. Give it {fitted_on}.")


def blurred(values: np.ndarray, space: Volume, sigma_mm: float) -> np.ndarray:
    """(voxels,) Gaussian averages that take in nothing from outside the brain."""
    return _filtered(values, space, sigma_mm) / _coverage(space, sigma_mm)


def _filtered(values: np.ndarray, space: Volume, sigma_mm: float) -> np.ndarray:
    volume = np.zeros(space.grid.shape, dtype=np.float32)
    volume.flat[space.voxels] = values
    return ndimage.gaussian_filter(volume, sigma_mm / space.grid.voxel_size).flat[space.voxels]


@lru_cache(maxsize=4)
def _coverage(space: Volume, sigma_mm: float) -> np.ndarray:
    return _filtered(np.ones(len(space.voxels)), space, sigma_mm)


def _anatomy(view: View, space: Volume) -> list[np.ndarray]:
    """The mean image twice over: as it is, and without the slow shading that hides local differences."""
    mean = _relative(view.mean, view.covered)
    return [mean, mean - blurred(mean, space, SHADING_SIGMA_MM)]


def _relative(values: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Free of the scanner's arbitrary gain, with the map's typical value where the scan has none."""
    size = np.sqrt(np.mean(np.square(values[covered], dtype=np.float64)))
    return np.where(covered, values, values[covered].mean()) / (size or 1.0)
