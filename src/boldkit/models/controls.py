"""The controls that never look at a scan: `constant` and `covariates`."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from boldkit.confounds.design import Design, measured_columns
from boldkit.core.registry import name_of
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.geometry import Attribution
from boldkit.linear.ridge import fit_ridge
from boldkit.models.linear_model import LinearHead
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.targets import are_classes
from boldkit.study import Study

MOTION = re.compile(
    r"(func_)?(mean|max|perc|num)?_?(fd|framewise_displacement|dvars|(head_)?motion)(_?(mean|max))?",
    re.IGNORECASE,
)


def acquisition_columns(study: Study) -> list[str]:
    """Those that hold the site or head motion."""
    site = study.role("site")
    return [column for column in study.labels if column == site or MOTION.fullmatch(column)]


class ScanBlind(Supervised):
    """A control, which shows what can be scored without looking at any scan."""

    adjusts_scans = False
    reads_scans = False
    has_paper_preset = False

    def _choices(self) -> dict[str, list[Any]]:
        if self.adjust or self.harmonize:
            raise InputError(f"{name_of(self)} reads no scan to adjust. Drop --adjust and --harmonize.")
        return super()._choices()

    def _explain(self, study: Study) -> Attribution:
        return Attribution(None)


class Constant(ScanBlind):
    """Gives every class the same probability, or predicts the training set's mean.

    A training fold's commonest class tends to be its test fold's rarest, and would score below chance.
    """

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        if are_classes(targets):
            self.output_ = np.full(targets.max() + 1, 1 / (targets.max() + 1))
        else:
            self.output_ = np.array([targets.mean()])

    def _apply(self, study: Study) -> np.ndarray:
        outputs = np.tile(self.output_, (len(study), 1))
        return outputs if len(self.output_) > 1 else outputs[:, 0]


class Covariates(LinearHead, ScanBlind):
    """Ridge regression on label columns alone: by default, those for site and motion."""

    columns: list[str] | str | None = None

    has_fast_refit = True

    def label_columns(self) -> list[str]:
        return [self.columns] if isinstance(self.columns, str) else list(self.columns or [])

    def _read_columns(self, study: Study) -> list[str]:
        return self.label_columns() or acquisition_columns(study)

    def _learn_design(self, study: Study) -> None:
        self.columns_ = self._read_columns(study)
        if not self.columns_:
            raise InputError("No label is named like a site or head motion. Name the covariates' columns.")
        design = Design.learn(self._table(study), measured_columns(study, self.columns_))
        self.scales_, self.levels_ = design.scales, design.levels

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self._learn_design(study)
        ridge = fit_ridge(self._features(study), targets, tuning_units(study))
        self.head_ = ridge.head
        self.settings_ = {"columns": self.columns_, **ridge.settings}

    def refitter(self, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
        model, groups = clone(self), tuning_units(train)
        model._learn_design(train)
        values, new = model._features(train), model._features(test)
        return lambda y: fit_ridge(values, model._targets(y), groups).head.predict(new)

    def _features(self, study: Study) -> np.ndarray:
        return Design(self.scales_, self.levels_).matrix(self._table(study))

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self._features(study))

    def _table(self, study: Study) -> pd.DataFrame:
        labels = study.labels
        if absent := [column for column in self.columns_ if column not in labels]:
            raise InputError(f"There is no covariate '{absent[0]}'. Choose from {', '.join(labels.columns)}.")
        return labels[self.columns_]
