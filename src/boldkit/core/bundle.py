"""A fitted model on disk: `model.json` and `weights.safetensors`."""

import hashlib
import os
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from sklearn.base import BaseEstimator

from boldkit.core.hub import download, is_on_hub
from boldkit.core.migrations import FORMAT_VERSION, migrated
from boldkit.core.registry import model_names, spec_for, spec_of, unnamed
from boldkit.errors import InputError
from boldkit.files import PathLike, check_format, digest, read_json, write_bytes, write_json
from boldkit.outputs import amended
from boldkit.storable import decode, encode

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
_LIBRARIES = ("boldkit", "torch", "numpy", "scikit-learn", "nilearn")


def encoded(model: Any) -> tuple[Any, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}
    try:
        return encode(model, arrays, model_tag), arrays
    except TypeError as error:
        raise InputError(
            f"This model cannot be saved ({error}). A bundle holds registered models, and of those only "
            "numbers, text, arrays, and lists and dictionaries of them."
        ) from error


def stored_copy(model: Any) -> Any:
    """What saving and loading would give. It shares the model's arrays."""
    return decode(*encoded(model), partial(_model_class, "This model"))


def save_bundle(model: Any, folder: PathLike) -> None:
    """It takes the place of a bundle that boldkit wrote there, and of no other file."""
    with amended(folder, DESCRIPTION, recorded=False) as (output, stage):
        write_bundle(model, stage)
        # The report and the cohort of this very model stay true.
        is_same = _checksums(output.folder) == _checksums(stage)
        output.move_in(stage, outdated=[] if is_same else output.files, settings_hold=is_same)


def _checksums(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError, KeyError):
        description = read_json(folder / DESCRIPTION)
        return [description["model_sha256"], description["weights_sha256"]]
    return []


def write_bundle(model: Any, folder: Path) -> None:
    """Into an empty folder."""
    description, arrays = encoded(model)
    weights = safetensors.numpy.save(arrays)
    model.write_tables(folder)
    tables = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    write_bytes(Path(folder, WEIGHTS), weights)
    write_json(
        Path(folder, DESCRIPTION),
        {
            "format_version": FORMAT_VERSION,
            "versions": {library: version(library) for library in _LIBRARIES},
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "model_sha256": digest(description),
            "model": description,
            "tables": tables,
        },
    )


def model_tag(model: Any) -> dict[str, Any] | None:
    if not isinstance(model, BaseEstimator) or (spec := spec_for(model)) is None:
        return None
    return {"$model": spec.name, "package": spec.package} if spec.package else {"$model": spec.name}


def load(folder: PathLike) -> Any:
    """Open a fitted model. Nothing in a bundle is run: a model from another package needs it installed.

    Args:
        folder: A bundle, as `save` or `boldkit fit` wrote it, or `hf:owner/name[@revision]`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"A bundle is a folder's path, and this is a {type(folder).__name__}.")
    locate = download if is_on_hub(folder) else Path
    description_path, weights_path = locate(folder, DESCRIPTION), locate(folder, WEIGHTS)
    for path in (description_path, weights_path):
        if not path.is_file():
            raise InputError(
                f"{folder} is not a bundle: it has no {path.name}. Give the folder that `boldkit fit` wrote."
            )
    description = read_json(description_path)
    found = description.get("format_version") if isinstance(description, dict) else None
    check_format(description_path, found, FORMAT_VERSION)
    weights = weights_path.read_bytes()
    if hashlib.sha256(weights).hexdigest() != description.get("weights_sha256"):
        raise InputError(
            f"{weights_path} is damaged: cut short, altered or another model's. Copy or fit it again."
        )
    try:
        arrays = safetensors.numpy.load(weights)
        model = migrated(description["model"], arrays, description["format_version"])
        fitted = decode(model, arrays, partial(_model_class, folder))
        if found != 1 and digest(description["model"]) != description["model_sha256"]:
            raise InputError(
                f"{description_path} was altered since it was written. Restore it, or fit it again."
            )
        if absent := {"preparation_", "repetition_times_", "trained_on_"} - set(vars(fitted)):
            raise KeyError(min(absent))
        return fitted
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(
            f"{description_path} lacks a field, or names something that this boldkit does not know "
            f"({error}). Upgrade boldkit, or restore the file."
        ) from error


def _model_class(folder: PathLike, tag: dict[str, Any]) -> type:
    name, package = tag["$model"], tag.get("package")
    if name not in (*model_names(), *unnamed()):
        remedy = f"Install the package {package}." if package else "Upgrade boldkit, or register that model."
        raise InputError(f"{folder} holds the model '{name}', which is not installed. {remedy}")
    return (unnamed().get(name) or spec_of(name)).model_class(tag["parameters"].get("task"))
