"""From a name to an unfitted estimator."""

import os
from collections.abc import Container, Mapping
from inspect import signature
from typing import Any

from boldkit.core.bundle import load
from boldkit.core.registry import TASKS, spec_of, specs
from boldkit.errors import InputError
from boldkit.geometry import Atlas

# One command line gives these to every model, and not every model has a use for them.
SHARED = ("device", "devices", "precision", "atlas")


def make_model(name: str, task: str | None = None, **parameters: Any) -> Any:
    """An unfitted scikit-learn estimator.

    Args:
        name: A registered model, such as "tangent".
        task: "classification", "regression", or None for no target.
        **parameters: The model's own. A list in place of one value is searched when it is fitted.
    """
    spec = spec_of(name)
    if task not in spec.tasks:
        raise InputError(_wrong_task(name, task))
    kind = spec.model_class(task)
    fixed = {key: value for key, value in spec.fixed.items() if key in signature(kind).parameters}
    fixed |= {"task": task} if task else {}
    return configured(kind(**fixed), name, parameters, fixed)


def offered(name: str, task: str | None, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Of the parameters that a command gives to all its models, those that this one can take."""
    has_paper = make_model(name, task).has_paper_preset
    return {key: value for key, value in shared.items() if (key, value) != ("preset", "paper") or has_paper}


def configured(model: Any, name: str, parameters: dict[str, Any], fixed: Container[str] = ()) -> Any:
    """The model with these parameters, which are checked."""
    valid = [key for key in model.get_params(deep=False) if key not in fixed]
    if unknown := [key for key in parameters if key not in (*valid, *SHARED)]:
        raise InputError(f"{name} has no parameter '{unknown[0]}'. Choose from {', '.join(valid)}.")
    given = {key: value for key, value in parameters.items() if key in valid}
    if isinstance(given.get("init"), str | os.PathLike):
        given["init"] = load(given["init"])
    if given.get("atlas") is not None:
        given["atlas"] = Atlas.read(given["atlas"])
    vars(model).update(given)
    model.choices()
    return model


def _wrong_task(name: str, task: str | None) -> str:
    if task is None:
        return f"{name} learns to predict a target. Give --target, or give make_model a task."
    if task not in TASKS:
        return f"There is no task '{task}'. Choose classification or regression."
    others = ", ".join(spec.name for spec in specs(lambda spec: task in spec.tasks))
    if any(spec_of(name).tasks):
        return f"{name} does no {task}. Choose from {others}."
    return f"{name} describes scans and predicts no target. To predict one, choose from {others}."
