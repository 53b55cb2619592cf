"""A linear model is features and a head. Its map follows from the two."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from boldkit.core.holdout import tuning_units
from boldkit.core.supervised import Supervised
from boldkit.features.base import Features
from boldkit.features.regions import OnRegions
from boldkit.linear.heads import Tuned
from boldkit.linear.patterns import Pattern
from boldkit.linear.ridge import fit_ridge
from boldkit.parameters import Positive
from boldkit.study import Attribution, Study


class Readout:
    """Fitted `features_`, the `head_` that reads them, and the `pattern_` that it reads."""

    def _keep(self, features: Features, values: np.ndarray, tuned: Tuned) -> None:
        self.features_, self.head_, self.settings_ = features, tuned.head, dict(tuned.settings)
        self.pattern_ = Pattern.learn(values, tuned.head.outputs(values))

    def _head_outputs(self, study: Study) -> np.ndarray:
        return self.head_.outputs(self.features_._apply(study))

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self.features_._apply(study))

    def _explain(self, study: Study) -> Attribution:
        return self.features_._to_brain(self.pattern_.strength(self._head_outputs(study)), study)


class FeatureModel(Readout, Supervised):
    def make_features(self) -> Features:
        """An unfitted transformer, such as one of `boldkit.features`."""
        raise NotImplementedError(f"{type(self).__name__} must define make_features.")

    def _fit_head(self, values: np.ndarray, targets: np.ndarray, units: np.ndarray) -> Tuned:
        raise NotImplementedError

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        features, values = self._learn_features(study)
        self._keep(features, values, self._fit_head(values, targets, tuning_units(study)))

    def _refitter(self, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
        """Features never see a label, so they are learned once."""
        if self.choices():
            return super()._refitter(train, test)
        model, units = clone(self), tuning_units(train)
        features, values = model._learn_features(train)
        new = features._apply(test)
        return lambda y: model._refitted(values, model._targets(y), units, new)

    def _refitted(
        self, values: np.ndarray, targets: np.ndarray, units: np.ndarray, new: np.ndarray
    ) -> np.ndarray:
        return self._fit_head(values, targets, units).head.predict(new)

    def _learn_features(self, study: Study) -> tuple[Features, np.ndarray]:
        features = self.make_features()
        if isinstance(self, OnRegions) and isinstance(features, OnRegions):
            self._learn_regions(study)
            features.atlas = self.regions_
        return features, features.fit_transform(study)

    def _write_tables(self, folder: Path) -> None:
        self.features_._write_tables(folder)

    def __getattr__(self, name: str) -> Any:
        # What the features learned, such as `space_`, is also the model's.
        if name.endswith("_") and "features_" in vars(self) and name in vars(self.features_):
            return vars(self.features_)[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class LinearModel(OnRegions, FeatureModel):
    """A base for ridge regression on your own features. A subclass gives `make_features`.

    Args:
        penalty: In units of a sample's mean squared length. By default it is tuned on left-out people.
        atlas: For features of regions: a label image or its path.
        n_regions: How many regions to learn from images that have no atlas.
        task: "classification" or "regression".
        preset, random_state: As for every model.
    """

    penalty: Positive | None = None

    def _fit_head(self, values: np.ndarray, targets: np.ndarray, units: np.ndarray) -> Tuned:
        return fit_ridge(values, targets, units, self.penalty)

    def _write_tables(self, folder: Path) -> None:
        OnRegions._write_tables(self, folder)
        FeatureModel._write_tables(self, folder)
