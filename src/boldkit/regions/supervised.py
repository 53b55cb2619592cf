"""What lets one model serve as both a classifier and a regressor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from boldkit.estimator import Attribution, Classifier, Estimator, Regressor
from boldkit.study import Study


@dataclass(kw_only=True, repr=False, eq=False)
class Supervised(Estimator):
    """Combine a subclass with `AsClassifier` or `AsRegressor`."""

    def fit(self, X: Any, y: Any) -> Self:
        study = self._training_scans(X)
        self._learn(study, self._targets(y, study))
        return self

    def explain(self, X: Any) -> Attribution:
        """Where the predictions for these samples come from."""
        return self._explain(self._new_scans(X))

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        """`targets` are integers for classes, and floats for a regression."""
        raise NotImplementedError

    def _apply(self, study: Study) -> np.ndarray:
        """(samples, classes) probabilities, or (samples,) values."""
        raise NotImplementedError

    def _explain(self, study: Study) -> Attribution:
        raise NotImplementedError


class AsClassifier(Classifier):
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._apply(self._new_scans(X))


class AsRegressor(Regressor):
    def predict(self, X: Any) -> np.ndarray:
        return self._apply(self._new_scans(X))


def are_classes(targets: np.ndarray) -> bool:
    return targets.dtype.kind != "f"


def balancing_weights(targets: np.ndarray) -> np.ndarray:
    """Weights of mean 1 that give every class the same total."""
    if not are_classes(targets):
        return np.ones(len(targets))
    weights = 1 / np.bincount(targets)[targets]
    return weights / weights.mean()
