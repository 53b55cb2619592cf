"""`best`: a stack of the models that suit the data, weighted by inner cross-validation."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from boldkit.core.registry import ModelSpec, members, specs
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.features.maps import blended
from boldkit.features.regions import OnRegions
from boldkit.files import write_table
from boldkit.geometry import Attribution
from boldkit.linear.heads import finished
from boldkit.linear.tuning import calibrate
from boldkit.models.members import Problem, make_member
from boldkit.sampling.kinds import check_kind, sample_kind
from boldkit.sampling.targets import loss
from boldkit.study import Study

ROUNDS = 20
# An event with fewer frames has a response, but no connectivity worth estimating.
_FRAMES_OF_A_SCAN = 16


class Best(OnRegions, Supervised):
    """A stack of the linear models that suit the data.

    Each member is cross-validated inside the training set. The member that most lowers the held-out loss then
    joins a mixture of log probabilities or values, 20 times and with replacement. `stack_` and the bundle's
    `members.tsv` have each one's loss and weight.

    For scans, and events of 16 frames or more, there are "tangent"; "steady-tangent", of (C + I) / 2 with
    frames scaled to one size, so that bursts of motion count no more than calm frames; "slow-tangent", the
    same below 0.125 Hz; "correlation"; "spectrum", of four bands and the total; and "lagged", at 2 s. They
    take the arithmetic mean as their reference, and a TR of 2 s where none is known. For images there are
    "voxels" and "smoothed-voxels". For events there are "frames", of up to 1,000 voxels; "response", of
    region series, which also takes their activation maps; and "window", of all frames in up to 256
    components. "tff-linear" takes all but activation maps and connectivity matrices.

    In the tangent members, a principal component of variance v keeps v³ / (v³ + λ³) of its least-squares
    coefficient. "frames" and "window" use ridge regression, "tff-linear" has its own head, and the others
    screen as `VoxelLinear` does.

    Args:
        members: Those to try. Any registered model may be named. `tff` is then fitted once, and weighted by
            how its closed-form head cross-validates.
        atlas, n_regions: As for `Tangent`.
    """

    members: list[str] | str | None = None
    adjusts_scans = False
    has_fast_refit = True
    has_paper_preset = False

    def refitter(self, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
        """Features never see a label, so they are learned once."""
        if self.choices():
            return super().refitter(train, test)
        wanted, problem = clone(self)._problem(train)
        made = [make_member(spec, problem) for spec in wanted]
        refits = [member.refitter(part, problem, test) for member, part in made]

        def refit(y: np.ndarray) -> np.ndarray:
            targets = self._targets(y)
            new, held_out = zip(*(member(targets) for member in refits), strict=True)
            weights, inverse_temperature = stack(list(held_out), targets)
            return finished(np.tensordot(weights, new, 1), inverse_temperature)

        return refit

    def _problem(self, study: Study) -> tuple[list[ModelSpec], Problem]:
        self.sample_kind_ = sample_kind(study)
        wanted, regions = self._wanted(study), None
        reads_regions = any(issubclass(spec.model_class(self.task), OnRegions) for spec in wanted)
        if reads_regions or not all(scan.grid for scan in study):
            self._learn_regions(study)
            regions = self.regions_
        return wanted, Problem(study, self.task, regions, self.confounds_in(study), self.random_state)

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        (wanted, problem), fitted = self._problem(study), {}
        for spec in wanted:
            member, part = make_member(spec, problem)
            fitted[spec.name] = member, member.fit_held_out(part, problem, targets)
        names = list(fitted)
        held_out = [outputs for _, outputs in fitted.values()]
        weights, self.inverse_temperature_ = stack(held_out, targets)
        self._held_out = (self.inverse_temperature_ or 1.0) * np.tensordot(weights, held_out, 1)
        losses = [loss(outputs, targets) for outputs in held_out]
        self.stack_: dict[str, Any] = {"member": names, "inner_loss": losses, "weight": weights.tolist()}
        self.weights_ = {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight}
        self.members_ = {name: fitted[name][0] for name in self.weights_}
        self.settings_ = {"members": ", ".join(f"{name} {share:g}" for name, share in self.weights_.items())}

    def _wanted(self, study: Study) -> list[ModelSpec]:
        given = self.members.split(",") if isinstance(self.members, str) else self.members
        fitting = suited(study, on_request=bool(given))
        fitting = {name: spec for name, spec in fitting.items() if self.task in spec.tasks}
        if wrong := [name for name in given or [] if name not in fitting]:
            raise InputError(
                f"best has no member '{wrong[0]}' for these {self.sample_kind_}. "
                f"Choose from {', '.join(fitting)}."
            )
        return [spec for name, spec in fitting.items() if not given or name in given]

    def _apply(self, study: Study) -> np.ndarray:
        check_kind(study, self.sample_kind_)
        parts = [
            self.weights_[name] * member.decision_values(study) for name, member in self.members_.items()
        ]
        return finished(np.sum(parts, axis=0), self.inverse_temperature_)

    def _explain(self, study: Study) -> Attribution:
        check_kind(study, self.sample_kind_)
        # A member that learned nothing has almost no say, whatever its weight.
        say = [self.weights_[name] * member.spread_ for name, member in self.members_.items()]
        return blended([member.explain(study) for member in self.members_.values()], say)

    def write_tables(self, folder: Path) -> None:
        write_table(folder / "members.tsv", pd.DataFrame(self.stack_))
        super().write_tables(folder)


def suited(study: Study, on_request: bool = False) -> dict[str, ModelSpec]:
    """The members that take these samples. On request they include the other registered models."""
    lengths, kinds = [scan.n_frames for scan in study], {sample_kind(study)}
    if min(lengths) >= _FRAMES_OF_A_SCAN:
        kinds.add("whole scans")
    geometries = {"volume", "surface"} if all(scan.grid for scan in study) else {"parcels"}
    others = specs(lambda spec: not spec.control and spec.name != "best") if on_request else []
    offered = members() | {spec.name: spec for spec in others if spec.name not in members()}
    if study[0].is_connectome:
        return {name: spec for name, spec in offered.items() if spec.takes_connectomes}
    return {
        name: spec
        for name, spec in offered.items()
        if kinds & set(spec.kinds) and geometries & set(spec.geometries)
        if np.median(lengths) > 1 or not spec.needs_time
    }


def stack(held_out: list[np.ndarray], targets: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Weights that sum to 1, by Caruana's selection with replacement, and an inverse temperature."""
    counts, total = np.zeros(len(held_out)), np.zeros_like(held_out[0])
    for size in range(1, ROUNDS + 1):
        # Sharpening only afterwards keeps members that say nothing from serving as filler.
        losses = [loss((total + outputs) / size, targets) for outputs in held_out]
        best = int(np.argmin(losses))
        counts[best] += 1
        total += held_out[best]
    return counts / ROUNDS, calibrate(total / ROUNDS, targets)[0]
