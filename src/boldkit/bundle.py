"""A fitted model on disk: `model.json` and `weights.safetensors`."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from boldkit.errors import InputError
from boldkit.files import PathLike, check_format, read_json, write_bytes, write_json
from boldkit.storable import decode, encode

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
_LIBRARIES = ("boldkit", "torch", "numpy", "scikit-learn", "nilearn")


def write_bundle(model: Any, folder: PathLike) -> None:
    arrays: dict[str, np.ndarray] = {}
    description = encode(model, arrays)
    weights = safetensors.numpy.save(arrays)
    write_bytes(Path(folder, WEIGHTS), weights)
    write_json(
        Path(folder, DESCRIPTION),
        {
            "format_version": FORMAT_VERSION,
            "versions": {library: version(library) for library in _LIBRARIES},
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "model": description,
        },
    )


def read_bundle(folder: PathLike) -> Any:
    """Rebuild a saved model, whose class must have been imported."""
    description_path, weights_path = Path(folder, DESCRIPTION), Path(folder, WEIGHTS)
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
        raise InputError(f"{weights_path} is damaged, or belongs to another model. Copy or fit it again.")
    try:
        return decode(description["model"], safetensors.numpy.load(weights))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{description_path} names something that this boldkit does not know ({error}). "
            "Upgrade boldkit, or restore the file."
        ) from error
