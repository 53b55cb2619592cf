"""All that decides a run's result, so that running it again can tell resuming from replacing."""

import hashlib
from typing import Any

import numpy as np

from boldkit.estimator import Estimator
from boldkit.storable import encode
from boldkit.study import Study


def model_identity(model: Estimator) -> Any:
    """The model's parameters, and the weights of any that it starts from, but not the hardware."""
    arrays: dict[str, np.ndarray] = {}
    description = encode([model, getattr(model, "init", None), getattr(model, "atlas", None)], arrays)
    return [
        description,
        {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()},
    ]


def study_identity(study: Study) -> Any:
    # A scan's folder is named after its source and preparation.
    return [
        [
            scan.folder.name,
            scan.participant_id,
            scan.name,
            scan.start,
            scan.stop,
            scan.tr,
            scan.labels,
            scan.events,
        ]
        for scan in study
    ]
