"""Linear models on one map for each sample: `voxel-linear`, and the `mean-image` control."""

import numpy as np

from boldkit.features import VoxelFeatures
from boldkit.linear.heads import Tuned
from boldkit.linear.screening import KeptShare, fit_screened
from boldkit.models.linear_model import FeatureModel
from boldkit.parameters import Positive


class VoxelLinear(FeatureModel):
    """Ridge regression on the voxels most related to the target, selected anew in each inner fold.

    It reads an event's response in z-scores, or an activation map as it is. Of a 3D image it reads the image,
    and the image less its blur with a σ of 20 mm, which removes the coil's shading. Of a whole scan it reads
    those two of the mean image, and each voxel's deviation. Images are scaled to a root mean square of 1, and
    features to unit variance.

    Args:
        voxel_share: The share of features to keep. Tuned from 1, 1/5, 1/25 and so on.
        penalty: As for `Tangent`.
    """

    penalty: Positive | None = None
    voxel_share: KeptShare | None = None

    has_paper_preset = False

    def make_features(self) -> VoxelFeatures:
        """An event's mean response, a 3D image as it is, or a whole scan's mean and amplitude."""
        return VoxelFeatures()

    def _fit_head(self, values: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Tuned:
        tuned = fit_screened(values, targets, groups, self.random_state, self.voxel_share, self.penalty)
        tuned.settings["voxel_share"] = tuned.settings.pop("share")
        return tuned


class MeanImage(VoxelLinear):
    """Sees each scan with time averaged away, and so knows only anatomy and the scanner."""

    reads_events = False

    def make_features(self) -> VoxelFeatures:
        """The mean image."""
        return VoxelFeatures(anatomy_only=True)
