"""Checks of the interface that every model must keep, which a package can run on the models it adds."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from boldkit.core.bundle import load
from boldkit.core.making import make_model
from boldkit.core.registry import ModelSpec, register, spec_of
from boldkit.errors import BoldkitWarning
from boldkit.loading import load_study
from boldkit.sampling import labelled
from boldkit.simulate import simulate_study
from boldkit.study import Study

_PEOPLE, _TRAIN, _TEST = 12, slice(0, 10), slice(10, 12)
_TARGETS = {"classification": "group", "regression": "age"}


def check_model(model: str | ModelSpec, parameters: Mapping[str, Any] | None = None) -> None:
    """Fit a model to small simulated studies, for each task and geometry that it claims.

    Raises an `AssertionError` that names the first promise that it breaks: outputs that fit the task, clones,
    seeds, bundles, predictions that depend on no other scan, and maps.

    Args:
        model: A registered name, or a `ModelSpec`, which this registers.
        parameters: The model's own, such as few epochs. Each goes to the tasks that know it.
    """
    if isinstance(model, ModelSpec):
        register(model)
    spec = model if isinstance(model, ModelSpec) else spec_of(model)
    known = {task: make_model(spec.name, task).get_params() for task in spec.tasks}
    with tempfile.TemporaryDirectory(prefix="boldkit-", ignore_cleanup_errors=True) as scratch:
        for geometry in spec.geometries:
            manifest = simulate_study(
                Path(scratch, geometry),
                n_people=_PEOPLE,
                n_frames=24,
                voxel_size=24,
                series=geometry == "parcels",
                surface="cifti" if geometry == "surface" else None,
            )
            study = load_study(manifest)
            for task in spec.tasks:
                overrides = {
                    key: value
                    for key, value in (parameters or {}).items()
                    if key in known[task] or not any(key in keys for keys in known.values())
                }
                if geometry == "parcels":  # series have regions of their own
                    overrides.pop("n_regions", None)
                y = labelled(study, _TARGETS[task], task=task).y[_TRAIN] if task else None
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", BoldkitWarning)
                    broken = _broken_promise(
                        spec, make_model(spec.name, task, **overrides), study, y, Path(scratch)
                    )
                if broken:
                    raise AssertionError(f"{spec.name} ({task or 'no target'}, {geometry}): {broken}.")


def _broken_promise(spec: ModelSpec, model: Any, study: Study, y: Any, scratch: Path) -> str | None:
    before = repr(model.get_params())
    values = _outputs(model.fit(study[_TRAIN], y), study[_TEST], y)
    if repr(model.get_params()) != before:
        return "fit changes its parameters"
    if len(values) != 2 or not np.isfinite(values).all():
        return "it must give finite outputs for each sample"
    if y is not None and model.task == "regression" and values.shape != (2,):
        return "predict must give one value for each sample"
    if y is not None and model.task == "classification" and not _are_probabilities(values):
        return "predict_proba must give each class a probability, and they must sum to 1"
    twin = clone(model)
    try:
        _outputs(twin, study[_TEST], y)
        return "a clone is still fitted"
    except NotFittedError:
        if not np.array_equal(_outputs(twin.fit(study[_TRAIN], y), study[_TEST], y), values):
            return "the same random_state gives other outputs"
    model.save(scratch / "bundle")
    if not np.allclose(_outputs(load(scratch / "bundle"), study[_TEST], y), values, rtol=1e-6):
        return "its bundle gives other outputs, so keep all that it learns in attributes that end in _"
    if not np.allclose(_outputs(model, study[[11, 0, 1]], y)[0], values[1], rtol=1e-3, atol=1e-4):
        return "a sample's output depends on the samples beside it"
    if y is not None and spec.has_map:
        found = model.explain(study[_TEST])
        importance = found.regions["importance"] if found.image is None else found.image.get_fdata()
        if not np.all(np.asarray(importance) >= 0):
            return "its map must be finite, and nowhere negative"
    return None


def _are_probabilities(values: np.ndarray) -> bool:
    return bool(values.shape == (2, 2) and values.min() >= 0 and np.allclose(values.sum(axis=1), 1))


def _outputs(model: Any, study: Study, y: Any) -> np.ndarray:
    return np.asarray(model.transform(study) if y is None else model.outputs(study))
