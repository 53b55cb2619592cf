"""`best`: a stack of the models that suit the data, weighted by inner cross-validation."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.features.maps import blended
from boldkit.features.regions import OnRegions
from boldkit.files import write_table
from boldkit.linear.heads import finished
from boldkit.linear.tuning import calibrate
from boldkit.models.members import ON_REQUEST, fit_member, reads_regions, suited
from boldkit.sampling.kinds import check_kind, sample_kind
from boldkit.sampling.targets import loss
from boldkit.study import Attribution, Study

ROUNDS = 20


class Best(OnRegions, Supervised):
    """`members` narrows the choice. `stack_` tells how each did on the inner folds, and its weight."""

    members: list[str] | str | None = None
    adjusts_scans = False
    has_paper_preset = False

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.sample_kind_ = sample_kind(study)
        names, regions = self._wanted(suited(study)), None
        if any(map(reads_regions, names)) or not all(scan.grid for scan in study):
            self._learn_regions(study)
            regions = self.regions_
        shared = regions, self.random_state, self.confounds_in(study)
        fitted = {name: fit_member(name, study, targets, *shared) for name in names}
        held_out = [outputs for _, outputs in fitted.values()]
        weights, self.inverse_temperature_ = stack(held_out, targets)
        losses = [loss(outputs, targets) for outputs in held_out]
        self.stack_: dict[str, Any] = {"member": names, "inner_loss": losses, "weight": weights.tolist()}
        self.weights_ = {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight}
        self.members_ = {name: fitted[name][0] for name in self.weights_}
        self.settings_ = {"members": ", ".join(f"{name} {share:g}" for name, share in self.weights_.items())}

    def _wanted(self, fitting: list[str]) -> list[str]:
        given = self.members.split(",") if isinstance(self.members, str) else self.members
        fitting = [*fitting, *ON_REQUEST] if given else fitting
        if wrong := [name for name in given or [] if name not in fitting]:
            raise InputError(
                f"best has no member '{wrong[0]}' for these {self.sample_kind_}. "
                f"Choose from {', '.join(fitting)}."
            )
        return [name for name in fitting if not given or name in given]

    def _apply(self, study: Study) -> np.ndarray:
        check_kind(study, self.sample_kind_)
        parts = [self.weights_[name] * member.evidence(study) for name, member in self.members_.items()]
        return finished(np.sum(parts, axis=0), self.inverse_temperature_)

    def _explain(self, study: Study) -> Attribution:
        check_kind(study, self.sample_kind_)
        # A member that learned nothing has almost no say, whatever its weight.
        say = [self.weights_[name] * member.spread for name, member in self.members_.items()]
        return blended([member._explain(study) for member in self.members_.values()], say)

    def write_tables(self, folder: Path) -> None:
        write_table(folder / "members.tsv", pd.DataFrame(self.stack_))
        super().write_tables(folder)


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
