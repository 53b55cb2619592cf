"""One class serves as a model's classifier and its regressor, as its `task` says."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from boldkit.confounds.adjustment import Confounds, large_sites
from boldkit.confounds.design import Design, is_measure, named_columns
from boldkit.confounds.scans import ScanAdjustment
from boldkit.core.estimator import SEARCH_SHARE, Estimator, OnDevice
from boldkit.core.influence import leverage
from boldkit.core.registry import name_of
from boldkit.errors import InputError
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.holdout import Split, hold_out, inner_splits
from boldkit.sampling.targets import as_columns, loss
from boldkit.study import Attribution, Study, as_study

_SMALLEST_PROBABILITY = 1e-6


class Supervised(Estimator):
    """A model with a target. A subclass gives `_learn` and `_apply`, and for a map `_explain`."""

    task: Literal["classification", "regression"] = "classification"
    adjust: list[str] | str | None = None
    harmonize: str | None = None
    _adjusts_scans: ClassVar[bool] = True
    """False for a model that removes confounds from its features, or never looks at a scan."""

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Learn to predict the labels `y`, one for each of the samples `X`.

        Where a parameter that takes one value holds a list, the value is chosen on people set apart from `X`.
        """
        self.choices()  # before the scans, which may take long to prepare
        study = as_study(X)
        if y is None or np.shape(y) != (len(study),):
            raise InputError(
                f"y must hold one label for each of the {len(study)} samples, not {np.shape(y)}."
            )
        if pd.isna(np.asarray(y, dtype=object)).any():
            raise InputError("Some labels are missing. Leave those samples out.")
        return super().fit(study, np.asarray(y))

    def predict(self, X: Any) -> np.ndarray:
        """(samples,) classes or values."""
        outputs = self._outputs(X)
        return self.classes_[outputs.argmax(axis=1)] if self.task == "classification" else outputs

    @available_if(lambda self: self.task == "classification")
    def predict_proba(self, X: Any) -> np.ndarray:
        """(samples, classes) probabilities, in the order of `classes_`."""
        return self._outputs(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        metric = accuracy_score if self.task == "classification" else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def explain(self, X: Any) -> Attribution:
        """Where the predictions for these samples come from. Importance is never negative."""
        study = self._new_scans(X)
        found = self._settled()._explain(study)
        return replace(found, signed=self._named(list(found.signed.values())))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self.task == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        """`targets` are places in `classes_`, or floats for a regression."""
        raise NotImplementedError

    def _apply(self, study: Study) -> np.ndarray:
        """(samples, classes) probabilities, or (samples,) values."""
        raise NotImplementedError

    def _explain(self, study: Study) -> Attribution:
        raise InputError(f"{name_of(self)} has no map. Explain another model.")

    def _outputs(self, X: Any) -> np.ndarray:
        study = self._new_scans(X)
        return self._settled()._apply(study)

    def _named(self, signed: Sequence[Attribution]) -> dict[str, Attribution]:
        """One map for each output, by its class."""
        names = list(map(str, self.classes_)) if self.task == "classification" else ["prediction"]
        return dict(zip(names, signed, strict=True)) if signed else {}

    def _refitter(self, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
        """From any labels of `train` to the outputs for `test` of a model that is fitted to them."""
        return lambda y: clone(self).fit(train, y)._outputs(test)

    def _outputs_with_spread(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """With the standard deviation between each sample's windows, where the model reports one."""
        return self._outputs(X), None

    @property
    def _n_outputs(self) -> int:
        return len(self.classes_) if self.task == "classification" else 1

    def _fit(self, study: Study, y: np.ndarray) -> None:
        targets = self._targets(y)
        if self.task == "classification":
            self.classes_ = np.unique(y)
        confounds = self._confounds(study)
        self._record_groups(study, targets, confounds)
        self.scan_adjustment_ = None
        if confounds and self._adjusts_scans:
            self.scan_adjustment_, study = ScanAdjustment.learn(
                confounds, study, self._atlas(), self.random_state
            )
        self._learn(study, targets)
        self.settings_ |= {key: value for key in ("adjust", "harmonize") if (value := getattr(self, key))}

    def _record_groups(self, study: Study, targets: np.ndarray, confounds: Confounds | None) -> None:
        """For an export: the fewest people behind a class or a level, and the most that one person weighs."""
        named = [*self._read_columns(study), *(confounds.covariates if confounds else ())]
        labels, people = study.labels if named or confounds else {}, pd.Series(study.people)
        columns = {name: labels[name] for name in named if name in labels}
        if site := confounds and confounds.site:
            columns[site] = large_sites(labels[site], tuning_units(study))
        groups = {
            name: own
            for name, own in columns.items()
            if name == site or not is_measure(own) or own.nunique() == 2
        }
        groups["the target"] = targets if self.task == "classification" else np.zeros(len(targets))
        self.smallest_group_ = min(
            (int(size), name) for name, own in groups.items() for size in people.groupby(own).nunique()
        )
        terms = {}
        for name, own in columns.items():
            terms[name] = Design.learn(own.to_frame(), [site] if site else []).matrix(own.to_frame())
        wanted = as_columns(targets)
        terms["the target"] = (wanted - wanted.mean(axis=0)) / (wanted.std() or 1.0)
        self.influences_ = [leverage(terms, people.to_numpy())]

    def _read_columns(self, study: Study) -> list[str]:
        """`_columns`, with any that the model finds by itself."""
        return self._columns()

    def _confounds(self, study: Study) -> Confounds | None:
        covariates = tuple(map(study.column, named_columns(self.adjust)))
        site = study.column(self.harmonize) if self.harmonize else None
        return Confounds(covariates, site) if covariates or site else None

    def _new_scans(self, X: Any) -> Study:
        study, adjustment = super()._new_scans(X), vars(self).get("scan_adjustment_")
        return adjustment.apply(study) if adjustment else study

    def _targets(self, y: np.ndarray) -> np.ndarray:
        if self.task == "regression":
            values = np.asarray(pd.to_numeric(y, errors="coerce"), dtype=float)
            if not np.isfinite(values).all():
                raise InputError("A regression needs a finite number for every sample. Check the target.")
            return values
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"Every training sample is of the class '{classes[0]}'. Give two or more.")
        return codes

    def _search_splits(self, study: Study, y: np.ndarray) -> list[Split]:
        if isinstance(self, OnDevice):  # a network costs too much to train five times for each candidate
            return [hold_out(study, self._targets(y), SEARCH_SHARE, self.random_state)]
        return inner_splits(self._targets(y), tuning_units(study), self.random_state)

    def _held_out_loss(self, study: Study, y: np.ndarray) -> float:
        outputs = self._outputs(study)
        if self.task == "regression":
            return loss(outputs[:, None], self._targets(y))
        return loss(np.log(outputs + _SMALLEST_PROBABILITY), np.searchsorted(self.classes_, y))
