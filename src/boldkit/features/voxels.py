"""One map for each sample, as features."""

import numpy as np

from boldkit.features.base import Features
from boldkit.geometry import Attribution, Space, View, learn_dense
from boldkit.linear.heads import column_blocks
from boldkit.sampling.kinds import check_kind, sample_kind
from boldkit.sampling.trials import trial_patterns
from boldkit.study import Scan, Study

SHADING_SIGMA_MM = 20.0
SMOOTHING_SIGMA_VOXELS = 1.0


class VoxelFeatures(Features):
    """In each voxel: an event's response, a map's value, a 3D image's, or a scan's mean and amplitude.

    Args:
        anatomy_only: Whether to take the scan's mean image alone, whatever the sample.
        smoothed: Whether to blur the maps by about a voxel.
        standardise: Whether to divide each value by its standard deviation over the training samples.
    """

    anatomy_only: bool = False
    smoothed: bool = False
    standardise: bool = True

    def _learn(self, study: Study) -> np.ndarray:
        self.space_, self.sample_kind_ = learn_dense(study), sample_kind(study)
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
        if self.anatomy_only or self.sample_kind_ != "events":
            return np.array(
                [self._joined(self._of_scan(self.space_.view(scan))) for scan in study], np.float32
            )
        patterns = trial_patterns(study, lambda run: self.space_.view(run).normalised())
        return (
            np.array([self._joined([pattern]) for pattern in patterns], np.float32)
            if self.smoothed
            else patterns
        )

    def _of_scan(self, view: View) -> list[np.ndarray]:
        if self.sample_kind_ == "activation maps" and not self.anatomy_only:
            return [view.mean]  # its scale carries signal
        maps = _anatomy(view, self.space_)
        if self.anatomy_only or self.sample_kind_ == "3D images":
            return maps
        return [*maps, _relative(view.std, view.covered)]

    def _joined(self, maps: list[np.ndarray]) -> np.ndarray:
        sigma_mm = SMOOTHING_SIGMA_VOXELS * self.space_.spacing
        return np.concatenate(
            [self.space_.blurred(image, sigma_mm) for image in maps] if self.smoothed else maps
        )

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        return self.space_.to_brain(weights.reshape(-1, self.space_.n_locations).max(axis=0), study)


class FrameFeatures(VoxelFeatures):
    """An event's mean response, for a head that learns from its single frames."""

    standardise: bool = False

    def frames(self, event: Scan) -> np.ndarray:
        """(frames, voxels) z-scores."""
        return self.space_.view(event).normalised()


def _anatomy(view: View, space: Space) -> list[np.ndarray]:
    """The mean image twice over: as it is, and without the slow shading that hides local differences."""
    mean = _relative(view.mean, view.covered)
    return [mean, mean - space.blurred(mean, SHADING_SIGMA_MM)]


def _relative(values: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Free of the scanner's arbitrary gain, with the map's typical value where the scan has none."""
    size = np.sqrt(np.mean(np.square(values[covered], dtype=np.float64)))
    return np.where(covered, values, values[covered].mean()) / (size or 1.0)
