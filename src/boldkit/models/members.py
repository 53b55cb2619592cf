"""The models that `best` chooses among, all tuned on the same inner folds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boldkit import features
from boldkit.confounds.adjustment import Confounds
from boldkit.core.making import make_model
from boldkit.features.base import Features
from boldkit.features.regions import OnRegions
from boldkit.linear.frame_ridge import fit_frame_ridge
from boldkit.linear.ridge import fit_ridge, fit_sharp_ridge
from boldkit.linear.screening import fit_screened
from boldkit.linear.tuning import with_calibrated_slope
from boldkit.models.linear_model import Readout
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.kinds import sample_kind
from boldkit.sampling.targets import are_classes
from boldkit.storable import storable
from boldkit.study import Atlas, Attribution, Parcels, Study

# An event with fewer frames has a response, but no connectivity worth estimating.
MIN_CONNECTIVITY_FRAMES = 16
ON_REQUEST = ["tff"]
"""Members that cost too much to try unasked."""
_HARDWARE = {"device": "cpu", "precision": "fp32"}  # which a bundle does not store

_tangent = partial(features.TangentFeatures, mean="arithmetic")
_OF_SERIES: dict[str, Callable[[], Features]] = {
    "steady-tangent": partial(_tangent, estimate="steady"),
    "slow-tangent": partial(_tangent, estimate="slow"),
    "tangent": _tangent,
    "correlation": features.CorrelationFeatures,
    "spectrum": features.SpectrumFeatures,
    "lagged": features.LaggedFeatures,
}
_FEATURES: dict[str, Callable[[], Features]] = {
    **_OF_SERIES,
    "response": features.ResponseFeatures,
    "window": features.WindowFeatures,
    "frames": partial(features.VoxelFeatures, standardise=False),
    "voxels": features.VoxelFeatures,
    "smoothed-voxels": partial(features.VoxelFeatures, smoothed=True),
}


@storable
@dataclass(eq=False)
class Member(Readout):
    def evidence(self, study: Study) -> np.ndarray:
        """Log probabilities up to a constant, or values: a scale that all members share."""
        return (self.head_.inverse_temperature or 1.0) * self._head_outputs(study)

    @property
    def spread(self) -> float:
        """Of its evidence over the training samples."""
        return float((self.head_.inverse_temperature or 1.0) * self.pattern_.spread.max())


@storable
@dataclass(eq=False)
class ModelMember:
    """A registered model that can tell how it does on samples left out of its fit."""

    def evidence(self, study: Study) -> np.ndarray:
        return np.asarray(self.model_.set_params(**_HARDWARE)._evidence(study))

    @property
    def spread(self) -> float:
        return self.spread_

    def _explain(self, study: Study) -> Attribution:
        return self.model_.set_params(**_HARDWARE)._explain(study)

    def _keep(self, model: Any) -> np.ndarray:
        held_out = model._held_out_evidence()
        self.model_, self.spread_ = model, float(held_out.std(axis=0).max())
        return np.asarray(held_out)


def suited(study: Study) -> list[str]:
    if study[0].is_connectome:
        return ["steady-tangent", "tangent", "correlation"]
    kind, images = sample_kind(study), all(scan.grid for scan in study)
    names = [*(["voxels", "smoothed-voxels"] if images else []), "tff-linear"]
    if kind == "3D images" and images:
        return names
    if kind == "events":
        names.insert(0, "frames" if images else "response")
        names += ["window"] if np.median([scan.n_frames for scan in study]) > 1 else []
        if min(scan.n_frames for scan in study) < MIN_CONNECTIVITY_FRAMES:
            return names
    return [*_OF_SERIES, *names]


def reads_regions(name: str) -> bool:
    return name in _FEATURES and isinstance(_FEATURES[name](), OnRegions)


def fit_member(
    name: str,
    study: Study,
    targets: np.ndarray,
    regions: Parcels | None,
    seed: int,
    confounds: Confounds | None,
) -> tuple[Member | ModelMember, np.ndarray]:
    """The member, and its evidence for each training sample from a fit that left the sample out."""
    if name not in _FEATURES:
        task, whole = "classification" if are_classes(targets) else "regression", ModelMember()
        atlas = _drawn_on(study, regions)
        model = make_model(name, task, random_state=seed, atlas=atlas, **_HARDWARE)
        if confounds:
            model.set_params(adjust=list(confounds.covariates), harmonize=confounds.site)
        return whole, whole._keep(model.fit(study, targets))
    own, groups, member = _FEATURES[name](), tuning_units(study), Member()
    if isinstance(own, OnRegions):
        own.atlas = regions
    elif isinstance(own, features.WindowFeatures):
        own.atlas = _drawn_on(study, regions)
    measured = own.fit_transform(study)
    values = member._adjusted(measured, study, confounds, seed)
    if name == "frames":

        def frames(place: int, columns: np.ndarray) -> np.ndarray:
            return own.space_.view(study[place]).normalised()[:, columns] + (
                values[place, columns] - measured[place, columns]
            )

        tuned = fit_frame_ridge(values, frames, targets, groups, seed)
    elif name == "window":
        tuned = fit_ridge(values, targets, groups)
    else:
        # Tangent space suits an effect spread thinly over many edges, and the others one in a few features.
        fit = fit_sharp_ridge if isinstance(own, features.TangentFeatures) else fit_screened
        tuned = fit(values, targets, groups, seed)
    tuned = with_calibrated_slope(tuned, targets, groups)
    member._keep(own, values, tuned)
    return member, (tuned.head.inverse_temperature or 1.0) * tuned.held_out


def _drawn_on(study: Study, regions: Parcels | None) -> Atlas | None:
    """For a member that reads images whole, and needs an atlas only to place the columns of series."""
    return None if regions is None or all(scan.grid for scan in study) else regions.atlas
