"""Turning models into JSON and arrays, and back, with no pickle.

Only classes marked `@storable` can be rebuilt, so opening a bundle runs nobody else's code. Their names,
their fields and their fitted attributes (`name_`) are part of the bundle format.
"""

import math
import os
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T", bound=type)

_CLASSES: dict[str, type] = {}


def storable(cls: T) -> T:
    """Let a dataclass be saved in a bundle."""
    _CLASSES[cls.__name__] = cls
    return cls


def encode(value: Any, arrays: dict[str, np.ndarray], name: str = "") -> Any:
    """Return `value` as JSON, moving its numeric arrays into `arrays` under their dotted paths."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":
            return {"$labels": value.tolist()}
        while name in arrays:  # keys with dots in them can spell another's path
            name += "'"
        arrays[name] = np.asarray(value, order="C")
        return {"$array": name}

    def each(items: Any) -> dict[str, Any]:
        return {key: encode(item, arrays, f"{name}.{key}".lstrip(".")) for key, item in items}

    if isinstance(value, list | tuple):
        items = list(each(enumerate(value)).values())
        return {"$tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        plain = all(isinstance(key, str) and not key.startswith("$") for key in value)
        return each(value.items()) if plain else {"$pairs": encode(list(value.items()), arrays, name)}
    if is_dataclass(value) and _CLASSES.get(type(value).__name__) is type(value):
        fitted = [(key, item) for key, item in vars(value).items() if key[-1] == "_" and key[0] != "_"]
        stored = [field.name for field in fields(value) if field.metadata.get("stored", True)]
        return {
            "$class": type(value).__name__,
            "parameters": each((key, getattr(value, key)) for key in stored),
            "fitted": each(fitted),
        }
    raise TypeError(f"{name}: a {type(value).__name__} cannot be stored in a bundle")


def decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    match value:
        case list():
            return [decode(item, arrays) for item in value]
        case {"$float": text}:
            return float(text)
        case {"$labels": labels}:
            return np.array(labels)
        case {"$array": name}:
            return arrays[name]
        case {"$tuple": items}:
            return tuple(decode(items, arrays))
        case {"$pairs": pairs}:
            return dict(decode(pairs, arrays))
        case {"$class": name, "parameters": parameters, "fitted": fitted}:
            instance = _CLASSES[name](**decode(parameters, arrays))
            vars(instance).update(decode(fitted, arrays))
            return instance
        case dict():
            return {key: decode(item, arrays) for key, item in value.items()}
    return value
