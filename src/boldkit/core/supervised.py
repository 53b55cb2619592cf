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
from boldkit.confounds.design import Design, measured_columns, named_columns
from boldkit.confounds.scans import ScanAdjustment
from boldkit.core.estimator import SEARCH_SHARE, Estimator, OnDevice, WithAtlas
from boldkit.core.influence import leverage
from boldkit.core.registry import name_of, spec_for
from boldkit.errors import InputError
from boldkit.geometry import Attribution
from boldkit.loading import as_study
from boldkit.sampling.delay import DelaySearch
from boldkit.sampling.dependence import people_of, people_or_runs, tuning_units
from boldkit.sampling.holdout import Split, hold_out, inner_splits
from boldkit.sampling.targets import as_columns, loss
from boldkit.sampling.trials import is_open, retimed
from boldkit.study import Study
from boldkit.study.timing import Timing

_SMALLEST_PROBABILITY = 1e-6


class Supervised(Estimator):
    """A model with a target. A subclass gives `_learn` and `_apply`, and for a map `_explain`."""

    task: Literal["classification", "regression"] = "classification"
    adjust: list[str] | str | None = None
    harmonize: str | None = None
    adjusts_scans: ClassVar[bool] = True
    """False for a model that removes confounds from its features, or never looks at a scan."""
    has_fast_refit: ClassVar[bool] = False
    """Whether `refitter` learns only once what needs no labels."""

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
        outputs = self.outputs(X)
        return self.classes_[outputs.argmax(axis=1)] if self.task == "classification" else outputs

    @available_if(lambda self: self.task == "classification")
    def predict_proba(self, X: Any) -> np.ndarray:
        """(samples, classes) probabilities, in the order of `classes_`."""
        return self.outputs(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        metric = accuracy_score if self.task == "classification" else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def explain(self, X: Any) -> Attribution:
        """Where the predictions for these samples come from. Importance is never negative."""
        study = self._new_scans(X)
        found = self._settled()._explain(study)
        return replace(found, signed=self._named(list(found.signed.values())))

    def outputs(self, X: Any) -> np.ndarray:
        """(samples, classes) probabilities, or (samples,) values, whichever suits the task."""
        study = self._new_scans(X)
        return self._settled()._apply(study)

    def predict_with_spread(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """`outputs`, and their standard deviation between each sample's windows if the model reports it."""
        return self.outputs(X), None

    def decision_values(self, X: Any) -> np.ndarray:
        """(samples, classes) log odds, or (samples, 1) values: the scale on which `best` adds models."""
        outputs = self.outputs(X)
        if self.task == "regression":
            return outputs[:, None]
        logs = np.log(outputs + _SMALLEST_PROBABILITY)
        return logs - logs.mean(axis=1, keepdims=True)

    def fit_held_out(self, study: Study, y: np.ndarray) -> np.ndarray:
        """`fit`, and return each sample's `decision_values` from a fit that left its group out."""
        self._held_out: np.ndarray | None = None
        targets = self.fit(study, y)._targets(y)
        if (held_out := self._held_out_values()) is not None:
            return held_out
        neutral = targets.mean() if self.task == "regression" else 0.0
        held_out = np.full((len(study), self._n_outputs), neutral)
        for train, held in inner_splits(targets, tuning_units(study), self.random_state):
            held_out[held] = clone(self).fit(study[train], y[train]).decision_values(study[held])
        return held_out

    def held_out_refitter(
        self, train: Study, test: Study
    ) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """From any labels of `train` to the `decision_values` for `test`, and what `fit_held_out` returns."""

        def refit(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            held_out = (model := clone(self)).fit_held_out(train, y)
            return model.decision_values(test), held_out

        return refit

    def refitter(self, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
        """For permutations: from any labels of `train` to the `outputs` for `test` of a fit to them."""
        return lambda y: clone(self).fit(train, y).outputs(test)

    def timing_search(self, study: Study) -> Callable[[np.ndarray], Timing] | None:
        """From any labels of these samples to the timing that `fit` would choose, if it has a choice."""
        if not (self.reads_scans and self.reads_events and is_open(study)):
            return None
        search = DelaySearch(study, self._given_atlas() if isinstance(self, WithAtlas) else None)
        return lambda y: search.best(self._targets(y))

    def timed(self, study: Study) -> Study:
        """Events cut as the training events were, unless both were given a lag."""
        if self.timing_ and (self.timing_.is_modelled or is_open(study)):
            return self.cut(study, self.timing_)
        return study

    def cut(self, study: Study, timing: Timing) -> Study:
        """Events under that timing, with as many frames as the model needs."""
        return retimed(study, timing, 2 if (spec := spec_for(self)) and spec.needs_time else 1)

    def tuned_parameters(self) -> dict[str, Any]:
        """What this fit chose that would also suit a small study, which could not choose as well."""
        return {}

    def confounds_in(self, study: Study) -> Confounds | None:
        """The columns of this study that `adjust` and `harmonize` name, if they name any."""
        covariates = tuple(map(study.column, named_columns(self.adjust)))
        site = study.column(self.harmonize) if self.harmonize else None
        return Confounds(covariates, site) if covariates or site else None

    @property
    def has_map(self) -> bool:
        """Whether `explain` works."""
        spec = spec_for(self)
        return spec.has_map if spec else type(self)._explain is not Supervised._explain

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

    def _held_out_values(self) -> np.ndarray | None:
        """What `fit_held_out` returns, where `_learn` had it anyway and left it in `_held_out`."""
        return self._held_out

    def _apply(self, study: Study) -> np.ndarray:
        """(samples, classes) probabilities, or (samples,) values."""
        raise NotImplementedError

    def _explain(self, study: Study) -> Attribution:
        raise InputError(f"{name_of(self)} has no map. Explain another model.")

    def _named(self, signed: Sequence[Attribution]) -> dict[str, Attribution]:
        """One map for each output, by its class."""
        names = list(map(str, self.classes_)) if self.task == "classification" else ["prediction"]
        return dict(zip(names, signed, strict=True)) if signed else {}

    @property
    def _n_outputs(self) -> int:
        return len(self.classes_) if self.task == "classification" else 1

    def _fit(self, study: Study, y: np.ndarray) -> None:
        targets = self._targets(y)
        if self.task == "classification":
            self.classes_ = np.unique(y)
        search = self.timing_search(study)
        self.timing_: Timing | None = search(y) if search else study[0].timing
        study = self.timed(study)
        confounds = self.confounds_in(study)
        self._record_groups(study, targets, confounds)
        self.scan_adjustment_: ScanAdjustment | None = None
        if confounds and self.adjusts_scans:
            atlas = self._given_atlas() if isinstance(self, WithAtlas) else None
            self.scan_adjustment_, study = ScanAdjustment.learn(confounds, study, atlas, self.random_state)
        self._held_out = None
        self._learn(study, targets)
        self._record_usual_outputs(targets)
        self.settings_ |= {key: value for key in ("adjust", "harmonize") if (value := getattr(self, key))}
        if search and self.timing_:
            self.settings_["response_peak" if self.timing_.is_modelled else "lag"] = self.timing_.delay

    def _record_usual_outputs(self, targets: np.ndarray) -> None:
        """For a new site: the intercept and slopes of the held-out decision values on the targets."""
        self.usual_outputs_: np.ndarray | None = None
        if (held_out := self._held_out_values()) is not None:
            terms = np.column_stack([np.ones(len(targets)), as_columns(targets)])
            self.usual_outputs_ = np.linalg.lstsq(terms, held_out, rcond=None)[0]

    def _record_groups(self, study: Study, targets: np.ndarray, confounds: Confounds | None) -> None:
        """For an export: the fewest people behind a class or a level, and the most that one person weighs."""
        named = [*self._read_columns(study), *(confounds.covariates if confounds else ())]
        labels, people = study.labels if named or confounds else {}, pd.Series(people_of(study))
        columns = {name: labels[name] for name in named if name in labels}
        if site := confounds and confounds.site:
            columns[site] = large_sites(labels[site], people_or_runs(study))
        measures = measured_columns(study, [name for name in columns if name != site]) if columns else []
        # A measure with two values is two groups.
        levels = {name: text for name, text in columns.items() if name not in measures or text.nunique() == 2}
        levels["the target"] = targets if self.task == "classification" else np.zeros(len(targets))
        self.smallest_group_ = min(
            (int(size), name) for name, text in levels.items() for size in people.groupby(text).nunique()
        )
        tables = {name: text.to_frame() for name, text in columns.items()}
        terms = {name: Design.learn(table, measures).matrix(table) for name, table in tables.items()}
        wanted = as_columns(targets)
        terms["the target"] = (wanted - wanted.mean(axis=0)) / (wanted.std() or 1.0)
        self.influences_ = [leverage(terms, people.to_numpy())]

    def _read_columns(self, study: Study) -> list[str]:
        """`label_columns`, with any that the model finds by itself."""
        return self.label_columns()

    def _new_scans(self, X: Any) -> Study:
        study = self.timed(super()._new_scans(X))
        return self.scan_adjustment_.apply(study) if self.scan_adjustment_ else study

    def _as_targets(self, y: Any) -> np.ndarray | None:
        return self._targets(y) if self.task == "regression" else super()._as_targets(y)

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
        targets = self._targets(y) if self.task == "regression" else np.searchsorted(self.classes_, y)
        return loss(self.decision_values(study), targets)
