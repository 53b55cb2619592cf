"""From a name or a bundle to an estimator, and back."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from boldkit.bundle import DESCRIPTION, read_bundle
from boldkit.catalog.entries import MODELS, Entry
from boldkit.errors import InputError
from boldkit.files import PathLike, read_json
from boldkit.parameters import check_parameters

# One command line gives these to every model, and not every model has a use for them.
SHARED = ("device", "devices", "precision", "atlas")


def make_model(name: str, task: str | None = None, **parameters: Any) -> Any:
    """An unfitted estimator. `task` is "classification", "regression", or None for no target."""
    entry = entry_of(name)
    if task not in entry.classes:
        raise InputError(_wrong_task(name, task))
    kind = getattr(import_module(f"boldkit.{entry.module}"), entry.classes[task])
    valid = [key for key in kind().get_params(deep=False) if key not in entry.fixed]
    if unknown := [key for key in parameters if key not in (*valid, *SHARED)]:
        raise InputError(f"{name} has no parameter '{unknown[0]}'. Choose from {', '.join(valid)}.")
    given = {key: value for key, value in parameters.items() if key in valid}
    if isinstance(given.get("init"), str | os.PathLike):
        given["init"] = load(given["init"])
    if given.get("atlas") is not None:
        given["atlas"] = import_module("boldkit.regions.atlas").Atlas.read(given["atlas"])
    model = kind(**given, **entry.fixed)
    check_parameters(model)
    return model


def load(folder: PathLike) -> Any:
    """Open a bundle that `save` or `boldkit fit` wrote."""
    path = Path(folder, DESCRIPTION)
    match read_json(path) if path.is_file() else None:
        case {"model": {"$class": stored}}:
            for entry in MODELS.values():
                if stored in entry.classes.values():
                    import_module(f"boldkit.{entry.module}")
    return read_bundle(folder)


def name_of(model: Any) -> str:
    """The name under which `make_model` makes such an estimator."""
    names = [
        name
        for name, entry in MODELS.items()
        if type(model).__name__ in entry.classes.values()
        and all(getattr(model, key) == value for key, value in entry.fixed.items())
    ]
    return max(names, key=lambda name: len(MODELS[name].fixed), default=type(model).__name__)


def entry_of(name: str) -> Entry:
    if name not in MODELS:
        raise InputError(f"There is no model '{name}'. Choose from {', '.join(MODELS)}.")
    return MODELS[name]


def _wrong_task(name: str, task: str | None) -> str:
    if task is None:
        return f"{name} learns to predict a target. Name its column with --target."
    if task not in ("classification", "regression"):
        return f"There is no task '{task}'. Choose classification or regression."
    predictive = ", ".join(other for other, entry in MODELS.items() if task in entry.classes)
    return f"{name} describes scans and predicts no target. To predict one, choose from {predictive}."
