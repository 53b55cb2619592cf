"""The controls that never look at a scan: `constant` and `covariates`."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from boldkit.core.holdout import tuning_units
from boldkit.core.supervised import Supervised
from boldkit.core.targets import are_classes
from boldkit.errors import InputError
from boldkit.linear.ridge import fit_ridge
from boldkit.study import Attribution, Study

SITE = re.compile(r"(site|scanner|centre|center)(_?(id|name))?", re.IGNORECASE)
MOTION = re.compile(
    r"(func_)?(mean|max|perc|num)?_?(fd|framewise_displacement|dvars|(head_)?motion)(_?(mean|max))?",
    re.IGNORECASE,
)


def acquisition_columns(columns: Iterable[str]) -> list[str]:
    """Those whose names say that they hold the site, the scanner or head motion."""
    return [column for column in columns if SITE.fullmatch(column) or MOTION.fullmatch(column)]


class ScanBlind(Supervised):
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


class Covariates(ScanBlind):
    """Ridge regression on label columns alone: by default, those for site and motion."""

    columns: list[str] | str | None = None

    def _columns(self) -> list[str]:
        return [self.columns] if isinstance(self.columns, str) else list(self.columns or [])

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.columns_ = list(self._columns() or acquisition_columns(study.labels.columns))
        if not self.columns_:
            raise InputError("No label is named like a site or head motion. Name the covariates' columns.")
        self.levels_: dict[str, dict[str, float]] = {}
        self.scales_: dict[str, list[float]] = {}
        for column, text in self._table(study).items():
            numbers = pd.to_numeric(text.dropna(), errors="coerce")
            # Sites are often numbered, and their numbers are only names.
            if len(numbers) and np.isfinite(numbers).all() and not SITE.fullmatch(column):
                self.scales_[column] = [float(numbers.mean()), float(numbers.std(ddof=0)) or 1.0]
            else:
                self.levels_[column] = text.value_counts(normalize=True).sort_index().to_dict()
        ridge = fit_ridge(self._features(study), targets, tuning_units(study))
        self.head_ = ridge.head
        self.settings_ = {"columns": self.columns_, **ridge.settings}

    def _features(self, study: Study) -> np.ndarray:
        """A missing value, like a level that training never met, counts as average."""
        table = self._table(study)
        features = [np.zeros(len(study))]
        for column, (mean, spread) in self.scales_.items():
            numbers = pd.to_numeric(table[column], errors="coerce").to_numpy(float)
            features.append(np.nan_to_num((numbers - mean) / spread, posinf=0, neginf=0))
        for column, shares in self.levels_.items():
            known = table[column].isin(list(shares))
            features += [known * ((table[column] == level) - share) for level, share in shares.items()]
        return np.column_stack(features)

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self._features(study))

    def _table(self, study: Study) -> pd.DataFrame:
        labels = study.labels
        if absent := [column for column in self.columns_ if column not in labels]:
            raise InputError(f"There is no covariate '{absent[0]}'. Choose from {', '.join(labels.columns)}.")
        return labels[self.columns_]
