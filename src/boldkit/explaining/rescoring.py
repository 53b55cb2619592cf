"""A fitted model's outputs for held-out scans, as they are and altered."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.errors import BoldkitWarning, InputError, TrainingError
from boldkit.explaining.altered import altered_outputs
from boldkit.explaining.reliance import centred
from boldkit.study import Study


def outputs_of(model: Any, study: Study) -> np.ndarray:
    """(samples, classes) probabilities, or (samples,) values."""
    outputs = np.asarray(model.outputs(study), dtype=float)
    if not np.isfinite(outputs).all():
        raise TrainingError("Some predictions are not finite. Lower the learning rate with --set.")
    return outputs


def rescored(model: Any, study: Study, intact: np.ndarray, scratch: Path) -> dict[str, np.ndarray]:
    """Centred outputs for the scans as they are, and under each alteration."""

    def predict(scans: Study) -> np.ndarray:
        try:
            return outputs_of(model, scans)
        except InputError:
            if any(scan.std.any() for scan in scans):
                raise
            return np.ones((len(scans), *intact.shape[1:]))  # it refuses still scans, so tells none apart

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BoldkitWarning)  # such as that every region is constant
        altered = altered_outputs(predict, model.timed(study), model.random_state, scratch)
    return {name: centred(outputs) for name, outputs in {"intact": intact, **altered}.items()}
