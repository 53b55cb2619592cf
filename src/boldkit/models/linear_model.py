"""A linear model is features and a head. Its map follows from the two."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from boldkit.confounds.adjustment import Adjustment, Confounds
from boldkit.core.supervised import Supervised
from boldkit.features.base import Features
from boldkit.features.regions import OnRegions
from boldkit.geometry import Attribution
from boldkit.linear.heads import Head, Tuned, finished
from boldkit.linear.krylov import is_large
from boldkit.linear.patterns import Pattern
from boldkit.linear.ridge import Tuner, fit_ridge, needs_weights
from boldkit.linear.tuning import calibrate, calibration_slope, rescaled, with_calibrated_slope
from boldkit.parameters import Positive
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.targets import squared_error
from boldkit.study import Study

Refit = Callable[[np.ndarray], np.ndarray]
"""From the training samples' targets to the outputs for others."""


class LinearHead:
    """Gives a model whose `head_` is linear the coefficients that scikit-learn's linear models have."""

    head_: Head

    @property
    def coef_(self) -> np.ndarray:
        """Weights of the features: (features,) for a regression, and else (classes, features) in log odds.

        Two classes have one row, for the second. For a map use `explain`: a weight may only cancel noise.
        """
        return self.head_.coefficients(self._n_features)[0]

    @property
    def intercept_(self) -> np.ndarray:
        """What is added to `features @ coef_.T`."""
        return self.head_.coefficients(self._n_features)[1]

    @property
    def _n_features(self) -> int:
        return len(self.head_.weights)


class Readout(LinearHead):
    """Fitted `features_`, the `head_` that reads them, and the activation `pattern_` of its outputs."""

    @property
    def _n_features(self) -> int:
        return len(self.pattern_.loadings)

    def _adjusted(
        self, values: np.ndarray, study: Study, confounds: Confounds | None, seed: int
    ) -> np.ndarray:
        """Learn to remove the confounds from the training samples' features."""
        self.adjustment_: Adjustment | None = None
        if confounds:
            self.adjustment_, values = Adjustment.learn(confounds, study, values, seed)
        return values

    def _keep(self, features: Features, values: np.ndarray, tuned: Tuned) -> None:
        self.features_: Any = features
        self.head_, self.settings_ = tuned.head, dict(tuned.settings)
        self.pattern_ = Pattern.learn(values, tuned.head.outputs(values))
        self._held_out: np.ndarray | None = tuned.decision_values

    def _values(self, study: Study) -> np.ndarray:
        values = self.features_._apply(study)
        return self.adjustment_.apply(study, values) if self.adjustment_ else values

    def _head_outputs(self, study: Study) -> np.ndarray:
        return self.head_.outputs(self._values(study))

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self._values(study))

    def _explain(self, study: Study) -> Attribution:
        outputs = self._head_outputs(study)
        signed = [self.features_._signed(weights, study) for weights in self.pattern_.directions(outputs)]
        found = self.features_._to_brain(self.pattern_.strength(outputs), study)
        return replace(
            found, signed={str(place): direction for place, direction in enumerate(signed) if direction}
        )


class FeatureModel(Readout, Supervised):
    """Features that see no label, and a head on them. A subclass gives `make_features` and `_fit_head`."""

    adjusts_scans = False
    has_fast_refit = True

    def make_features(self) -> Features:
        """An unfitted transformer, such as one of `boldkit.features`."""
        raise NotImplementedError(f"{type(self).__name__} must define make_features.")

    def _fit_head(self, values: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Tuned:
        raise NotImplementedError

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        features, values = self._learn_features(study)
        self._keep(features, values, self._calibrated_head(values, targets, tuning_units(study)))

    def _calibrated_head(self, values: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Tuned:
        return with_calibrated_slope(self._fit_head(values, targets, groups), targets, groups)

    def refitter(self, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
        """Features never see a label, so they are learned once."""
        if self.choices():
            return super().refitter(train, test)
        model = clone(self)
        model.features_, values = model._learn_features(train)
        refit = model._head_refitter(values, tuning_units(train), model._values(test))
        return lambda y: refit(model._targets(y))

    def _head_refitter(self, values: np.ndarray, groups: np.ndarray, new: np.ndarray) -> Refit:
        return lambda targets: self._calibrated_head(values, targets, groups).head.predict(new)

    def _learn_features(self, study: Study) -> tuple[Features, np.ndarray]:
        features = self.make_features()
        if isinstance(self, OnRegions) and isinstance(features, OnRegions):
            self._learn_regions(study)
            features.atlas = self.regions_
        values = features.fit_transform(study)
        return features, self._adjusted(values, study, self.confounds_in(study), self.random_state)

    def write_tables(self, folder: Path) -> None:
        self.features_.write_tables(folder)


class RidgeModel(FeatureModel):
    """Features and a ridge head, whose `penalty` is tuned unless it is given."""

    penalty: Positive | None = None

    def _fit_head(self, values: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Tuned:
        if needs_weights(targets) or is_large(values, targets):
            return fit_ridge(values, targets, groups, self.penalty)
        return Tuner(values, groups, self.penalty).fit(targets)

    def _choices_of_columns(self, values: np.ndarray) -> list[np.ndarray]:
        """The features, or several sets of them of which the head takes the best."""
        return [values]

    def _head_refitter(self, values: np.ndarray, groups: np.ndarray, new: np.ndarray) -> Refit:
        """One decomposition serves every shuffle of the labels."""
        choices = list(zip(self._choices_of_columns(values), self._choices_of_columns(new), strict=True))

        @cache
        def tuners() -> list[tuple[Tuner, np.ndarray]]:
            made = [(Tuner(subset, groups, self.penalty), theirs) for subset, theirs in choices]
            return [(tuner, tuner.path.in_basis(theirs)) for tuner, theirs in made]

        def refit(targets: np.ndarray) -> np.ndarray:
            if needs_weights(targets) or is_large(values, targets):
                heads = [(self._fit_head(subset, targets, groups), theirs) for subset, theirs in choices]
                fits = [(tuned.head.outputs(theirs), tuned.held_out) for tuned, theirs in heads]
            else:
                fits = [tuner.outputs(targets, theirs) for tuner, theirs in tuners()]
            outputs, held_out = min(fits, key=lambda fit: squared_error(fit[1], targets))
            outputs = rescaled(outputs, calibration_slope(held_out, targets, groups), targets)
            return finished(outputs, calibrate(held_out, targets)[0])

        return refit


class LinearModel(OnRegions, RidgeModel):
    """A base for ridge regression on your own features. A subclass gives `make_features`.

    Args:
        penalty: In units of a sample's mean squared length. By default it is tuned on left-out people.
        atlas: For features of regions: a label image or its path.
        n_regions: How many regions to learn from images that have no atlas.
        adjust, harmonize: Label columns to remove from the features: covariates, and a site.
        task: "classification" or "regression".
        preset, random_state: As for every model.
    """

    def write_tables(self, folder: Path) -> None:
        OnRegions.write_tables(self, folder)
        FeatureModel.write_tables(self, folder)
