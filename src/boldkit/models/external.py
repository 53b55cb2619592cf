"""Anyone's scikit-learn estimator, made to behave as one of our models."""

import pickle
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from pkgutil import resolve_name
from typing import Any, Self

import cloudpickle
import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone

from boldkit.core.estimator import WithAtlas
from boldkit.core.fingerprint import fingerprint
from boldkit.core.summary import FitSummary
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.geometry import learn_geometry
from boldkit.study import Scan, Study


class External(WithAtlas, Supervised):
    """The estimator travels as bytes, so that a worker that cannot import it fails only that job."""

    title: str = ""
    pickled: Any = field(default=b"", metadata={"stored": False})
    code: str = ""
    """The estimator's fingerprint."""
    problem: str | None = None
    """Why there is no estimator."""
    folder: str = field(default="", metadata={"stored": False})
    """Where the user's modules were found."""
    settings: Any = None
    """The estimator's parameters that the comparison sets."""
    lists: Any = None
    """Those that it searches."""
    labels: Any = ()
    """The columns that the estimator may see, which never include the target."""

    @classmethod
    def around(cls, estimator: Any, settings: dict[str, Any], **parameters: Any) -> "External":
        known = estimator.get_params() if isinstance(estimator, BaseEstimator) else {}
        if unknown := [key for key in settings if key not in known]:
            raise InputError(
                f"{parameters['title']} has no parameter '{unknown[0]}'. "
                f"Choose from {', '.join([*known, 'train_share'])}."
            )
        lists = {
            key: list(values)
            for key, values in settings.items()
            if isinstance(values, list) and values and not isinstance(known[key], list | tuple)
        }
        fixed = {key: value for key, value in settings.items() if key not in lists}
        model = cls(settings=fixed, lists=lists, **parameters)
        try:
            with _users_code("cannot be sent to a job", model.folder):
                model.pickled = cloudpickle.dumps(estimator)
            model.code = fingerprint(estimator)
        except InputError as error:
            model.problem = str(error)
        return model

    def summary(self) -> FitSummary:
        return replace(super().summary(), name=self.title)

    def label_columns(self) -> list[str]:
        return list(self.labels)

    def _choices(self) -> dict[str, list[Any]]:
        return dict(self.lists or {})

    def _with(self, values: dict[str, Any]) -> Self:
        return self.set_params(settings={**self.settings, **values}, lists={})

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        if self.problem:
            raise InputError(self.problem)
        self.geometry_ = learn_geometry(study, self.atlas)
        samples = self._samples(study)
        with _users_code("cannot be imported", self.folder):
            estimator = pickle.loads(self.pickled)
        with _users_code("failed in fit", self.folder):
            if isinstance(estimator, BaseEstimator):
                estimator = clone(estimator).set_params(**self.settings)
                unseeded = [key for key, value in estimator.get_params().items() if value is None]
                seeds = [key for key in unseeded if key.rpartition("__")[2] == "random_state"]
                estimator.set_params(**dict.fromkeys(seeds, self.random_state))
            estimator.fit(samples, self.classes_[targets] if self.task == "classification" else targets)
        self.estimator_, self.settings_ = estimator, dict(self.settings)

    def _apply(self, study: Study) -> np.ndarray:
        samples = self._samples(study)
        ways = ["predict_proba", "decision_function"] if self.task == "classification" else []
        method = next((name for name in ways if hasattr(self.estimator_, name)), "predict")
        with _users_code(f"failed in {method}", self.folder):
            values = np.asarray(getattr(self.estimator_, method)(samples))
        if method == "predict" and ways:
            return self._as_indicators(self._shaped(values, method, (len(study),)))
        if method == "decision_function" and self._n_outputs == 2 and values.shape == (len(study),):
            values = np.column_stack([-values, values]) / 2
        values = self._shaped(values, method, (len(study), self._n_outputs) if ways else (len(study),))
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise InputError(f"The estimator's {method} returned values that are not finite numbers.")
        if not ways:
            return values.astype(float)
        if method == "decision_function":
            values = softmax(values.astype(float), axis=1)
        elif values.min() < 0 or not np.allclose(values.sum(axis=1), 1, atol=1e-3):
            raise InputError("The estimator's predict_proba returned rows that are not probabilities.")
        theirs = np.asarray(getattr(self.estimator_, "classes_", self.classes_))
        # An estimator that numbers the classes itself has them in our sorted order.
        is_named = sorted(map(str, theirs)) == sorted(map(str, self.classes_))
        return values @ self._as_indicators(theirs) if is_named else values.astype(float)

    def _shaped(self, values: np.ndarray, method: str, shape: tuple[int, ...]) -> np.ndarray:
        if values.shape not in (shape, (*shape, 1)):
            raise InputError(f"The estimator's {method} returned the shape {values.shape}, and not {shape}.")
        return values.reshape(shape)

    def _as_indicators(self, labels: np.ndarray) -> np.ndarray:
        indicators = labels.astype(str)[:, None] == self.classes_.astype(str)
        if len(strange := labels[~indicators.any(axis=1)]):
            raise InputError(f"The estimator predicted '{strange[0]}', which is not one of the classes.")
        return indicators.astype(float)

    def _samples(self, study: Study) -> list[Scan]:
        self.geometry_.check(study)
        shown = set(self.labels)
        # Their times are needed to model the response, and their labels would give the target away.
        lists = {id(scan.events): scan.events for scan in study}
        unnamed = {key: tuple(replace(event, labels={}) for event in events) for key, events in lists.items()}
        return [
            replace(
                scan,
                geometry=self.geometry_,
                labels={key: value for key, value in scan.labels.items() if key in shown},
                events=unnamed[id(scan.events)],
            )
            for scan in study
        ]


def imported(source: Any, folder: str) -> Any:
    """The estimator that `source` is, makes, or names as `package.module:name`."""
    if isinstance(source, str):
        with _users_code(f"{source} cannot be imported", folder):
            source = resolve_name(source)
    if isinstance(source, type) or (callable(source) and not hasattr(source, "fit")):
        with _users_code("could not be made", folder):
            source = source()
    if not hasattr(source, "fit"):
        raise InputError(f"A {type(source).__name__} is no estimator, as it has no fit method.")
    return source


def _is_at_a_signal(stop: SystemExit) -> bool:
    """Our own stop, or submitit's when it requeues a job. Both are raised inside whatever is running."""
    *_, (frame, _) = traceback.walk_tb(stop.__traceback__)
    return stop.code in (130, 143) or frame.f_globals.get("__name__", "").startswith("submitit.")


@contextmanager
def _users_code(failure: str, folder: str) -> Iterator[None]:
    """Whatever it raises is that model's failure alone, be it a missing file or a call of `exit`."""
    if folder and folder not in sys.path:
        sys.path.append(folder)
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and _is_at_a_signal(error):
            raise
        raise InputError(f"The estimator {failure} ({type(error).__name__}: {error}).") from error
