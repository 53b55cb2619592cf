"""What all features share: scikit-learn's protocol for transformers, and the way back to the brain."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from boldkit.core.estimator import Parameterised
from boldkit.errors import InputError
from boldkit.features.maps import with_signs
from boldkit.geometry import Attribution
from boldkit.loading import as_study
from boldkit.parameters import check_parameters
from boldkit.storable import storable
from boldkit.study import Study


class Features(TransformerMixin, Parameterised, auto_wrap_output_keys=None):
    """Turns each sample into a vector. `X` is a study, or a list of scans, paths, images or series."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None, **options)
        storable(cls)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the regions, the mask, or whatever else the features need. `y` is not used."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """`fit`, and then the training samples' (samples, features)."""
        check_parameters(self)
        study = as_study(X)
        self.preparation_ = dict(study[0].preparation)
        return self._learn(study)

    def transform(self, X: Any) -> np.ndarray:
        """(samples, features), each row from its own sample alone."""
        check_is_fitted(self)
        return self._apply(as_study(X, self.preparation_))

    def to_brain(self, weights: Any, X: Any) -> Attribution:
        """(features,) `weights`, by their size, as a map and tables that suit the samples `X`."""
        study, weights = as_study(X, self.preparation_), np.abs(np.asarray(weights, dtype=float))
        if weights.shape != (expected := self._apply(study[:1]).shape[1:]):
            raise InputError(f"weights has the shape {weights.shape}, and the features have {expected}.")
        return self._to_brain(weights, study)

    def _learn(self, study: Study) -> np.ndarray:
        raise NotImplementedError

    def _apply(self, study: Study) -> np.ndarray:
        raise NotImplementedError

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        raise NotImplementedError

    def _signed(self, weights: np.ndarray, study: Study) -> Attribution | None:
        """None where a weight's sign means nothing for a place in the brain."""
        return with_signs(lambda sizes: self._to_brain(sizes, study), weights)

    def write_tables(self, folder: Path) -> None:
        """Add to a bundle the files that people read."""
