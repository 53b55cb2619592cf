"""`best`: a stack of the linear models that suit the data, weighted by inner cross-validation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from boldkit.errors import InputError
from boldkit.estimator import Attribution
from boldkit.files import write_table
from boldkit.regions import members
from boldkit.regions.attributions import blended
from boldkit.regions.feature_model import FeatureModel
from boldkit.regions.heads import calibrate, loss
from boldkit.regions.region_model import RegionModel
from boldkit.regions.supervised import AsClassifier, AsRegressor
from boldkit.regions.voxel_models import check_kind, sample_kind
from boldkit.storable import storable
from boldkit.study import Study

ROUNDS = 20
# An event with fewer frames has a response, but no connectivity worth estimating.
MIN_CONNECTIVITY_FRAMES = 16

_OF_SERIES: dict[str, tuple[Any, dict[str, Any]]] = {
    "steady-tangent": (members.TangentMember, {"measure": "steady"}),
    "slow-tangent": (members.TangentMember, {"measure": "slow"}),
    "tangent": (members.TangentMember, {"measure": "shrunk"}),
    "correlation": (members.CorrelationMember, {}),
    "spectrum": (members.SpectrumMember, {}),
}
MEMBERS: dict[str, tuple[Any, dict[str, Any]]] = {
    **_OF_SERIES,
    "response": (members.ResponseMember, {}),
    "frames": (members.FrameMember, {}),
    "voxels": (members.VoxelMember, {}),
    "smoothed-voxels": (members.SmoothedMember, {}),
}


@dataclass(kw_only=True, repr=False, eq=False)
class Best(RegionModel):
    """`members` narrows the choice. `stack_` tells how each did on the inner folds, and its weight."""

    members: list[str] | str | None = None

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.sample_kind_ = sample_kind(study)
        names = self._chosen(suited(study))
        if any(issubclass(MEMBERS[name][0], RegionModel) for name in names):
            self._learn_regions(study)
        fitted = {name: self._member(name) for name in names}
        for member in fitted.values():
            member._learn(study, targets)
        held_out = [_evidence(member, member._held_out) for member in fitted.values()]
        weights, self.sharpness_ = stack(held_out, targets)
        losses = [loss(outputs, targets) for outputs in held_out]
        self.stack_: dict[str, Any] = {"member": names, "inner_loss": losses, "weight": weights.tolist()}
        self.weights_ = {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight}
        self.members_ = {name: fitted[name] for name in self.weights_}
        self.settings_ = {"members": ", ".join(f"{name} {share:g}" for name, share in self.weights_.items())}

    def _chosen(self, fitting: list[str]) -> list[str]:
        given = self.members.split(",") if isinstance(self.members, str) else self.members
        if wrong := [name for name in given or [] if name not in fitting]:
            raise InputError(
                f"best has no member '{wrong[0]}' for these {self.sample_kind_}. "
                f"Choose from {', '.join(fitting)}."
            )
        return [name for name in fitting if not given or name in given]

    def _member(self, name: str) -> FeatureModel:
        kind, parameters = MEMBERS[name]
        shared: dict[str, Any] = {"atlas": self.regions_.atlas} if issubclass(kind, RegionModel) else {}
        return kind(random_state=self.random_state, **parameters, **shared)

    def _apply(self, study: Study) -> np.ndarray:
        check_kind(study, self.sample_kind_)
        outputs = np.sum(
            [
                self.weights_[name] * _evidence(member, member.head_.outputs(member._features(study)))
                for name, member in self.members_.items()
            ],
            axis=0,
        )
        return outputs[:, 0] if self.sharpness_ is None else softmax(self.sharpness_ * outputs, axis=1)

    def _explain(self, study: Study) -> Attribution:
        check_kind(study, self.sample_kind_)
        # A member that learned nothing has almost no say, whatever its weight.
        say = [
            self.weights_[name] * _evidence(member, member.pattern_.spread).max()
            for name, member in self.members_.items()
        ]
        return blended([member._explain(study) for member in self.members_.values()], say)

    def _write_tables(self, folder: Path) -> None:
        write_table(folder / "members.tsv", pd.DataFrame(self.stack_))
        if hasattr(self, "regions_"):
            super()._write_tables(folder)


def suited(study: Study) -> list[str]:
    kind, images = sample_kind(study), all(scan.grid for scan in study)
    names = ["voxels", "smoothed-voxels"] if images else []
    if kind == "3D images" and images:
        return names
    if kind == "events":
        names.insert(0, "frames" if images else "response")
        if min(scan.n_frames for scan in study) < MIN_CONNECTIVITY_FRAMES:
            return names
    return [*_OF_SERIES, *names]


def stack(held_out: list[np.ndarray], targets: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Weights that sum to 1, and the mixture's sharpness, by Caruana's selection with replacement."""
    counts, total = np.zeros(len(held_out)), np.zeros_like(held_out[0])
    for size in range(1, ROUNDS + 1):
        # Sharpening only afterwards keeps members that say nothing from serving as filler.
        losses = [loss((total + outputs) / size, targets) for outputs in held_out]
        best = int(np.argmin(losses))
        counts[best] += 1
        total += held_out[best]
    return counts / ROUNDS, calibrate(total / ROUNDS, targets)[0]


def _evidence(member: FeatureModel, outputs: np.ndarray) -> np.ndarray:
    """Log probabilities up to a constant, or values: a scale that all members share."""
    return (member.head_.sharpness or 1.0) * outputs


@storable
class BestClassifier(AsClassifier, Best): ...


@storable
class BestRegressor(AsRegressor, Best): ...
