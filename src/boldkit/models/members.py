"""Fitting one of `best`'s members, which the registry lists: features with a ridge head, or a whole model."""

from dataclasses import dataclass, replace

import numpy as np

from boldkit.confounds.adjustment import Confounds
from boldkit.core.estimator import OnDevice, WithAtlas
from boldkit.core.making import make_model
from boldkit.core.registry import ModelSpec
from boldkit.core.supervised import Supervised
from boldkit.features import TangentFeatures, WindowFeatures
from boldkit.features.base import Features
from boldkit.features.regions import OnRegions
from boldkit.features.voxels import FrameFeatures
from boldkit.geometry import Attribution, Parcels
from boldkit.linear.frame_ridge import fit_frame_ridge
from boldkit.linear.heads import Tuned
from boldkit.linear.ridge import fit_ridge, fit_sharp_ridge
from boldkit.linear.screening import fit_screened
from boldkit.linear.tuning import with_calibrated_slope
from boldkit.models.linear_model import Readout
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.kinds import sample_kind
from boldkit.sampling.targets import are_classes
from boldkit.storable import storable
from boldkit.study import Study


@dataclass(frozen=True)
class Problem:
    """What all members are fitted to."""

    study: Study
    targets: np.ndarray
    regions: Parcels | None
    confounds: Confounds | None
    seed: int

    def hand_regions_to(self, part: object) -> None:
        if isinstance(part, OnRegions):
            part.atlas = self.regions
        elif isinstance(part, WithAtlas) and self.regions and not all(scan.grid for scan in self.study):
            part.atlas = self.regions.atlas  # it reads images whole, and needs one only to place series


@storable
@dataclass(eq=False)
class Member(Readout):
    """Features, and the ridge head that suits them."""

    def fit_held_out(self, features: Features, problem: Problem) -> np.ndarray:
        problem.hand_regions_to(features)
        measured, groups = features.fit_transform(problem.study), tuning_units(problem.study)
        values = self._adjusted(measured, problem.study, problem.confounds, problem.seed)
        tuned = _fit_head(features, values, groups, problem)
        self._keep(features, values, tuned := with_calibrated_slope(tuned, problem.targets, groups))
        return (tuned.head.inverse_temperature or 1.0) * tuned.held_out

    def decision_values(self, study: Study) -> np.ndarray:
        """Log probabilities up to a constant, or values: a scale that all members share."""
        return (self.head_.inverse_temperature or 1.0) * self._head_outputs(study)

    def explain(self, study: Study) -> Attribution:
        return self._explain(study)

    @property
    def spread_(self) -> float:
        """Of its decision values over the training samples."""
        return float((self.head_.inverse_temperature or 1.0) * self.pattern_.spread.max())


@storable
@dataclass(eq=False)
class ModelMember:
    """Any registered model. It runs on the CPU, as `best` does."""

    def fit_held_out(self, model: Supervised, problem: Problem) -> np.ndarray:
        problem.hand_regions_to(model)
        if confounds := problem.confounds:
            model.set_params(adjust=list(confounds.covariates), harmonize=confounds.site)
        self.model_ = model
        held_out = self._on_cpu().fit_held_out(problem.study, problem.targets)
        self.spread_ = float(held_out.std(axis=0).max())
        return held_out

    def decision_values(self, study: Study) -> np.ndarray:
        return self._on_cpu().decision_values(study)

    def explain(self, study: Study) -> Attribution:
        found = self._on_cpu().explain(study) if self.model_.has_map else Attribution(None)
        return replace(found, signed={str(place): part for place, part in enumerate(found.signed.values())})

    def _on_cpu(self) -> Supervised:
        if isinstance(self.model_, OnDevice):  # which a bundle does not store
            self.model_.device, self.model_.precision = "cpu", "fp32"
        return self.model_


def fit_member(spec: ModelSpec, problem: Problem) -> tuple[Member | ModelMember, np.ndarray]:
    """The member, and its decision values for each training sample from a fit that left the sample out."""
    task = "classification" if are_classes(problem.targets) else "regression"
    if issubclass(kind := spec.model_class(task), Features):
        return (member := Member()), member.fit_held_out(kind(**spec.fixed), problem)
    model = make_model(spec.name, task, random_state=problem.seed)
    if spec.name == "tff-linear" and sample_kind(problem.study) == "events":
        model.readout = "mean"  # the member `window` reads frames in order
    return (whole := ModelMember()), whole.fit_held_out(model, problem)


def _fit_head(features: Features, values: np.ndarray, groups: np.ndarray, problem: Problem) -> Tuned:
    if isinstance(features, FrameFeatures):

        def frames(place: int, columns: np.ndarray) -> np.ndarray:
            series = features.frames(problem.study[place])[:, columns]
            return np.asarray(series - series.mean(axis=0) + values[place, columns])

        return fit_frame_ridge(values, frames, problem.targets, groups, problem.seed)
    if isinstance(features, WindowFeatures):
        return fit_ridge(values, problem.targets, groups)
    # Tangent space suits an effect spread thinly over many edges, and the others one in a few features.
    fit = fit_sharp_ridge if isinstance(features, TangentFeatures) else fit_screened
    return fit(values, problem.targets, groups, problem.seed)
