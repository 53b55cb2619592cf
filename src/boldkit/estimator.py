"""What every model has in common: scikit-learn's protocol over scans, and saving."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from boldkit.bundle import write_bundle
from boldkit.errors import InputError
from boldkit.files import PathLike
from boldkit.parameters import Count, Natural, Preset, check_parameters
from boldkit.study import Study, as_study
from boldkit.study.provenance import Provenance


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator):
    """A model whose fields are its parameters, and whose attributes ending in `_` are what a bundle stores.

    `X` is a study, or a list of scans, paths, images or (frames, regions) arrays.
    """

    preset: Preset = "default"
    random_state: Natural = 0

    def save(self, folder: PathLike) -> None:
        """Write a bundle that `boldkit.load` opens."""
        check_is_fitted(self)
        self._write_tables(Path(folder))
        write_bundle(self, folder)

    def __sklearn_clone__(self) -> Self:
        # A model to start from must keep its weights, which `clone` would reset.
        return type(self)(
            **{
                name: value if name == "init" else clone(value, safe=False)
                for name, value in self.get_params(deep=False).items()
            }
        )

    def _write_tables(self, folder: Path) -> None:
        """Add the files that people read, as opposed to those that `load` does."""

    def _training_scans(self, X: Any) -> Study:
        """Begin a fit: check the parameters, and record how the scans were prepared and whose they are."""
        check_parameters(self)
        study = as_study(X)
        self.preparation_ = dict(study[0].preparation)
        self.repetition_times_ = sorted({scan.tr for scan in study if scan.tr is not None})
        self.trained_on_ = [Provenance.of(study)]
        return study

    def _new_scans(self, X: Any) -> Study:
        """Scans to apply the fitted model to, prepared as the training scans were."""
        check_is_fitted(self)
        return as_study(X, self.preparation_, self.repetition_times_)

    def _resolve(self, preset: dict[str, Any]) -> dict[str, Any]:
        """The preset's values, except where the user gave a parameter of that name."""
        given = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value if given.get(name) is None else given[name] for name, value in preset.items()}


@dataclass(kw_only=True, repr=False, eq=False)
class OnDevice:
    """Where a network runs. A bundle does not store these, since it may be opened on any machine."""

    device: str = field(default="auto", metadata={"stored": False})
    devices: Count = field(default=1, metadata={"stored": False})
    precision: str = field(default="auto", metadata={"stored": False})


class Classifier(ClassifierMixin):
    """Subclasses give `fit(X, y)` and `predict_proba(X)`."""

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _targets(self, y: Any, study: Study) -> np.ndarray:
        """Learn `classes_`, and return each sample's place among them."""
        self.classes_, codes = np.unique(_one_each(y, study), return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"Every training sample is of the class '{self.classes_[0]}'. Give two or more.")
        return codes


class Regressor(RegressorMixin):
    """Subclasses give `fit(X, y)` and `predict(X)`."""

    def _targets(self, y: Any, study: Study) -> np.ndarray:
        values = pd.to_numeric(_one_each(y, study), errors="coerce").astype(float)
        if not np.isfinite(values).all():
            raise InputError("A regression needs a finite number for every sample. Check the target.")
        return np.asarray(values)


@dataclass(frozen=True)
class Embedding:
    """What a model's `embed(X)` returns."""

    values: np.ndarray
    keys: pd.DataFrame
    """One row for each row of `values`, starting with `participant_id` and `scan`."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """Further arrays with the same rows, by the name of their file."""


@dataclass(frozen=True)
class Attribution:
    """What a model's `explain(X)` returns: where its predictions come from. Importance is never negative."""

    image: nib.Nifti1Image | None
    """None for region series without an atlas."""
    regions: pd.DataFrame | None = None
    """`region, importance`, where the model has regions of its own."""
    edges: pd.DataFrame | None = None
    """`region, other, importance`."""


def _one_each(y: Any, study: Study) -> np.ndarray:
    if y is None or np.shape(y) != (len(study),):
        raise InputError(f"y must hold one label for each of the {len(study)} samples, not {np.shape(y)}.")
    if pd.isna(np.asarray(y, dtype=object)).any():
        raise InputError("Some labels are missing. Leave those samples out.")
    return np.asarray(y)
