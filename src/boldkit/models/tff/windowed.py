"""Predicting a sample from the outputs for its windows, as `tff` and `tff-linear` do."""

from dataclasses import field
from typing import Any

import numpy as np
from scipy.special import softmax

from boldkit.core.bundle import load
from boldkit.core.estimator import Estimator
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.models.tff.base import TFFBase
from boldkit.nn.tff.examples import Examples
from boldkit.sampling.dependence import tuning_units
from boldkit.study import Study


class WindowedModel(Supervised):
    """A subclass gives `_window_outputs`, and may start from `init`, a fitted TFF or its bundle."""

    init: Estimator | str | None = field(default=None, metadata={"stored": False})

    def starting_model(self) -> TFFBase | None:
        """`init`, loaded if need be."""
        start = self.init if self.init is None or isinstance(self.init, Estimator) else load(self.init)
        if start is not None and not (isinstance(start, TFFBase) and start.is_fitted):
            raise InputError(f"init ({self.init}) is not a fitted TFF. Give what `boldkit pretrain` wrote.")
        return start

    def predict_with_spread(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities or values, and their standard deviation between each sample's windows."""
        return self._with_spread(self._new_scans(X))

    def decision_values(self, X: Any) -> np.ndarray:
        """(samples, classes) log odds, or (samples, 1) values."""
        return self._mean_outputs(self._new_scans(X))

    def _held_out_values(self) -> np.ndarray | None:
        """From closed-form heads, whose targets are standardised."""
        return None if self._held_out is None else self._in_units(self._held_out)

    def _window_outputs(self, study: Study) -> list[np.ndarray]:
        """For each sample, the (windows, outputs) log odds or values of all its windows."""
        raise NotImplementedError

    def _examples(self, study: Study, targets: np.ndarray) -> Examples:
        """Learn the targets' scale, and give the samples with standardised ones."""
        self.target_mean_, self.target_scale_ = 0.0, 1.0
        if self.task == "regression":
            self.target_mean_, self.target_scale_ = float(targets.mean()), float(targets.std()) or 1.0
            targets = ((targets - self.target_mean_) / self.target_scale_).astype(np.float32)
        offsets = np.zeros((len(study), self._n_outputs), np.float32)
        return Examples(study, targets, offsets, tuning_units(study))

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(float) * self.target_scale_ + self.target_mean_

    def _mean_outputs(self, study: Study) -> np.ndarray:
        return np.array([outputs.mean(axis=0) for outputs in self._window_outputs(study)])

    def _apply(self, study: Study) -> np.ndarray:
        return self._with_spread(study)[0]

    def _with_spread(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._window_outputs(study)
        if self.task == "regression":
            return np.array([values.mean() for values in outputs]), np.array(
                [values.std() for values in outputs]
            )
        probabilities = softmax([logits.mean(axis=0) for logits in outputs], axis=1)
        chosen = zip(outputs, probabilities.argmax(axis=1), strict=True)
        return probabilities, np.array([softmax(logits, axis=1)[:, best].std() for logits, best in chosen])
