"""Fingerprints of the models and the data that decide a run's result.

With them, a command that finds earlier output can tell whether it resumes that run or would replace it.
"""

import hashlib
from typing import Any

import numpy as np

from boldkit.core.bundle import model_tag
from boldkit.core.estimator import Estimator
from boldkit.core.fingerprint import fingerprint
from boldkit.files import digest
from boldkit.models.external import External
from boldkit.storable import encode
from boldkit.study import Scan, Study

_INCIDENTAL = ("device", "devices", "precision", "atlas", "init", "pickled", "folder")


def is_tracked(model: Estimator) -> bool:
    """Whether its identity holds all that its results depend on. A user's code may read any file."""
    return not isinstance(model, External) and type(model).__module__.startswith("boldkit.")


def model_identity(model: Estimator) -> Any:
    """The model's parameters, and the weights of any that it starts from, but not the hardware."""
    arrays: dict[str, np.ndarray] = {}
    parts: list[Any] = [model, model.starting_model(), model.get_atlas()]
    if not is_tracked(model):
        # Their parameters may be anything, and not only what a bundle can hold.
        settings = {
            key: value for key, value in model.get_params(deep=False).items() if key not in _INCIDENTAL
        }
        fitted = {key: value for key, value in vars(model).items() if key.endswith("_")}
        parts[0] = fingerprint([type(model), settings, fitted])
    description = encode(parts, arrays, model_tag)
    return [
        description,
        {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()},
    ]


def mesh_key(scan: Scan) -> str | None:
    mesh = getattr(scan.grid, "given_mesh", None)
    return mesh.key if mesh else None


def study_identity(study: Study) -> Any:
    # The events of a run share one list, which must not be written out for each of them.
    lists = {id(scan.events): scan.events for scan in study}
    events = {key: digest(run_events) for key, run_events in lists.items()}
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
            events[id(scan.events)],
            mesh_key(scan),
            *(run.folder.name for run in scan.alignment),
        ]
        for scan in study
    ]
