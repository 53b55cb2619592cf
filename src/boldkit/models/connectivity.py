"""The linear baselines on connectivity: `tangent`, `roi-svm` and `ica-svm`."""

import math
from dataclasses import field
from typing import Any, Literal

import numpy as np

from boldkit.features import ComponentFeatures, CorrelationFeatures, TangentFeatures
from boldkit.features.regions import OnRegions
from boldkit.linear.heads import Tuned
from boldkit.linear.krylov import LARGE
from boldkit.linear.screening import KeptShare, clearly_best_share
from boldkit.linear.svm import fit_svm
from boldkit.linear.tuning import with_calibrated_slope
from boldkit.models.linear_model import FeatureModel, LinearModel
from boldkit.parameters import Count, Positive
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.holdout import subsample
from boldkit.sampling.targets import squared_error
from boldkit.study import Study


class Tangent(LinearModel):
    """Ridge regression on connectomes in the tangent space at the training scans' geometric mean.

    With C a scan's correlations, shrunk by Ledoit and Wolf's rule, the features lie below the diagonal of
    log(G^−½ C G^−½). G is the geometric mean of the arithmetic and harmonic means, which needs no iteration.
    On ABIDE the features are within 0.6% of those at the exact mean, as nilearn finds it. Tuning leaves out
    one person at a time, exactly, or uses inner folds past 1,500 samples and features.

    Args:
        penalty: In units of a sample's mean squared length. Tuned from 0.001 to 316.
        amplitudes: Whether each region's log amplitude, relative to the scan's median, joins. Tuned.
        atlas, n_regions: The regions of images. Without an atlas, 100 are learned, or fewer where one would
            have under 40 voxels.
        device: "cuda" takes the matrix logarithms on a GPU.
    """

    amplitudes: bool | None = None
    device: str = field(default="auto", metadata={"stored": False})

    has_paper_preset = False

    def make_features(self) -> TangentFeatures:
        """With the amplitudes, which fitting may drop."""
        return TangentFeatures(amplitudes=True, device=self.device)

    def tuned_parameters(self) -> dict[str, Any]:
        """The penalty, and whether amplitudes help."""
        return {key: self.settings_[key] for key in ("penalty", "amplitudes") if key in self.settings_}

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        features, values = self._learn_features(study)
        groups = tuning_units(study)
        fits = [
            (subset, self._fit_head(subset, targets, groups)) for subset in self._choices_of_columns(values)
        ]
        columns, ridge = min(fits, key=lambda fit: squared_error(fit[1].held_out, targets))
        used = columns.shape == values.shape
        self._keep(
            features.set_params(amplitudes=used), columns, with_calibrated_slope(ridge, targets, groups)
        )
        self.adjustment_ = self.adjustment_ and self.adjustment_.of_first(columns.shape[1])
        self.settings_ = {"n_regions": self.regions_.n_locations, **self.settings_, "amplitudes": used}

    def _choices_of_columns(self, values: np.ndarray) -> list[np.ndarray]:
        without = values[:, : math.comb(self.regions_.n_locations, 2)]
        return {None: [without, values], False: [without], True: [values]}[self.amplitudes]


class CorrelationSvm(FeatureModel):
    """A support vector machine on the correlations between series."""

    absolute: bool | None = None
    kernel: Literal["linear", "rbf"] | None = None
    cost: Positive | None = None
    edge_share: KeptShare | None = None

    @property
    def _drops_signs(self) -> bool:
        return self.preset == "paper" if self.absolute is None else bool(self.absolute)

    def _fit_head(self, values: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Tuned:
        seed, rows = self.random_state, subsample(targets, groups, LARGE, self.random_state)
        some = values[rows], targets[rows], groups[rows], seed
        share = self.edge_share or (1.0 if self.preset == "paper" else clearly_best_share(*some))
        svm = fit_svm(*some, self.kernel, self.cost, share)
        if len(some[1]) < len(targets):  # the search grows faster than the study, and its answer does not
            svm = fit_svm(values, targets, groups, seed, svm.settings["kernel"], svm.settings["cost"], share)
        return Tuned(svm.head, {"absolute": self._drops_signs, **svm.settings}, svm.held_out)


class RoiSvm(OnRegions, CorrelationSvm):
    """A support vector machine on the correlations between regions.

    A large study is tuned on about 1,500 of its samples, and then fitted to all.

    Args:
        absolute: Whether to drop the correlations' signs, as "paper" does.
        edge_share: The share of edges to keep, those most related to the target: 1 in "paper". "default"
            drops some only if that cuts the inner loss by a tenth.
        kernel: "linear" or "rbf". Tuned.
        cost: C, for a kernel with a diagonal of about 1. Tuned among 0.25, 1, 4 and 16.
        atlas, n_regions: As for `Tangent`.
    """

    def make_features(self) -> CorrelationFeatures:
        """Correlations."""
        return CorrelationFeatures(absolute=self._drops_signs)

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        super()._learn(study, targets)
        self.settings_["n_regions"] = self.regions_.n_locations


class IcaSvm(CorrelationSvm):
    """A support vector machine on the correlations between the training scans' independent components.

    The series are Y Mᵀ (M Mᵀ)⁻¹, for a scan Y and maps M from spatial FastICA.

    Args:
        n_components: As many as `Tangent` would learn regions, or 100 in "paper".
        absolute, edge_share, kernel, cost: As for `RoiSvm`.
    """

    n_components: Count | None = None

    def make_features(self) -> ComponentFeatures:
        """Correlations between components."""
        count = self.n_components or (100 if self.preset == "paper" else None)
        return ComponentFeatures(
            n_components=count, absolute=self._drops_signs, random_state=self.random_state
        )

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        super()._learn(study, targets)
        self.settings_["n_components"] = len(self.features_.components_)
