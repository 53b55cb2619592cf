"""Fitting one of `best`'s members, which the registry lists: features with a ridge head, or a whole model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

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
from boldkit.linear.krylov import is_large
from boldkit.linear.ridge import Tuner, fit_ridge, fit_sharp_ridge
from boldkit.linear.screening import fit_screened
from boldkit.linear.tuning import with_calibrated_slope
from boldkit.models.linear_model import Readout
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.kinds import sample_kind
from boldkit.sampling.targets import balancing_weights
from boldkit.storable import storable
from boldkit.study import Study

_MOST_FRAME_BYTES = 2**27

Refit = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From any targets to the decision values of new samples, and the held-out ones of the training samples."""


@dataclass(frozen=True)
class Problem:
    """What all members are fitted to."""

    study: Study
    task: str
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

    def fit_held_out(self, features: Features, problem: Problem, targets: np.ndarray) -> np.ndarray:
        values, fit = self._prepared(features, problem)
        self._keep(features, values, tuned := fit(targets))
        return tuned.decision_values

    def refitter(self, features: Features, problem: Problem, test: Study) -> Refit:
        fit, self.features_ = self._prepared(features, problem)[1], features
        new = self._values(test)

        def refit(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            tuned = fit(targets)
            return tuned.head.scale * tuned.head.outputs(new), tuned.decision_values

        return refit

    def _prepared(
        self, features: Features, problem: Problem
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Tuned]]:
        """The training samples' features, and what fits a head on them to any targets."""
        problem.hand_regions_to(features)
        measured, groups = features.fit_transform(problem.study), tuning_units(problem.study)
        values = self._adjusted(measured, problem.study, problem.confounds, problem.seed)
        fit = _head_fitter(features, values, groups, problem)
        return values, lambda targets: with_calibrated_slope(fit(targets), targets, groups)

    def decision_values(self, study: Study) -> np.ndarray:
        """Log probabilities up to a constant, or values: a scale that all members share."""
        return self.head_.scale * self._head_outputs(study)

    def explain(self, study: Study) -> Attribution:
        return self._explain(study)

    @property
    def spread_(self) -> float:
        """Of its decision values over the training samples."""
        return float(self.head_.scale * self.pattern_.spread.max())


@storable
@dataclass(eq=False)
class ModelMember:
    """Any registered model. It runs on the CPU, as `best` does."""

    def fit_held_out(self, model: Supervised, problem: Problem, targets: np.ndarray) -> np.ndarray:
        held_out = self._set(model, problem).fit_held_out(problem.study, targets)
        self.spread_ = float(held_out.std(axis=0).max())
        return held_out

    def decision_values(self, study: Study) -> np.ndarray:
        return self._on_cpu().decision_values(study)

    def explain(self, study: Study) -> Attribution:
        found = self._on_cpu().explain(study) if self.model_.has_map else Attribution(None)
        return replace(found, signed={str(place): part for place, part in enumerate(found.signed.values())})

    def refitter(self, model: Supervised, problem: Problem, test: Study) -> Refit:
        return self._set(model, problem).held_out_refitter(problem.study, test)

    def _set(self, model: Supervised, problem: Problem) -> Supervised:
        problem.hand_regions_to(model)
        if confounds := problem.confounds:
            model.set_params(adjust=list(confounds.covariates), harmonize=confounds.site)
        self.model_ = model
        return self._on_cpu()

    def _on_cpu(self) -> Supervised:
        if isinstance(self.model_, OnDevice):  # which a bundle does not store
            self.model_.device, self.model_.precision = "cpu", "fp32"
        return self.model_


def make_member(spec: ModelSpec, problem: Problem) -> tuple[Member | ModelMember, Any]:
    """An unfitted member, and the features or the model to give it."""
    if issubclass(kind := spec.model_class(problem.task), Features):
        return Member(), kind(**spec.fixed)
    model = make_model(spec.name, problem.task, random_state=problem.seed)
    if spec.name == "tff-linear" and sample_kind(problem.study) == "events":
        model.readout = "mean"  # the member `window` reads frames in order
    return ModelMember(), model


def _head_fitter(
    features: Features, values: np.ndarray, groups: np.ndarray, problem: Problem
) -> Callable[[np.ndarray], Tuned]:
    if isinstance(features, FrameFeatures):

        @cached(LRUCache(_MOST_FRAME_BYTES, lambda frames: frames.nbytes))
        def deviations(place: int) -> np.ndarray:
            series = features.frames(problem.study[place])
            return np.asarray(series - series.mean(axis=0))

        def frames(place: int, columns: np.ndarray) -> np.ndarray:
            return np.asarray(deviations(place)[:, columns] + values[place, columns])

        return lambda targets: fit_frame_ridge(values, frames, targets, groups, problem.seed)
    if isinstance(features, WindowFeatures):
        tuner = cache(lambda: Tuner(values, groups))

        def fit_window(targets: np.ndarray) -> Tuned:
            is_alike = np.ptp(balancing_weights(targets)) < 1e-9 and not is_large(values, targets)
            return tuner().fit(targets) if is_alike else fit_ridge(values, targets, groups)

        return fit_window
    # Tangent space suits an effect spread thinly over many edges, and the others one in a few features.
    fit = fit_sharp_ridge if isinstance(features, TangentFeatures) else fit_screened
    return lambda targets: fit(values, targets, groups, problem.seed)
