"""Turning models into JSON and arrays, and back, with no pickle.

A model is stored under its registered name, and each of its parts under the name that `@storable` gave it.
Neither says where a class lives, so opening a bundle imports nothing that the bundle names. Fields and fitted
attributes (`name_`) are part of the bundle format.
"""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T", bound=type)

_PARTS: dict[str, type] = {}


def storable(cls: T) -> T:
    """Let a dataclass be saved in a bundle, as a part of a model."""
    _PARTS[_part_name(cls)] = cls
    return cls


def _part_name(cls: type) -> str:
    package = cls.__module__.partition(".")[0]
    return cls.__name__ if package == "boldkit" else f"{package}:{cls.__name__}"


def _unnamed(value: Any) -> dict[str, Any] | None:
    return None


def encode(
    value: Any,
    arrays: dict[str, np.ndarray],
    model_tag: Callable[[Any], dict[str, Any] | None] = _unnamed,
    path: str = "",
) -> Any:
    """Return `value` as JSON, moving its numeric arrays into `arrays` under their dotted paths.

    `model_tag` gives the keys that name a model, `$model` among them, or None for what is no model.
    """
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
        if shared := [known for known, array in arrays.items() if array is value]:
            return {"$array": shared[0]}
        while path in arrays:  # keys with dots in them can spell another's path
            path += "'"
        arrays[path] = np.asarray(value, order="C")
        return {"$array": path}

    def each(items: Any) -> dict[str, Any]:
        return {key: encode(item, arrays, model_tag, f"{path}.{key}".lstrip(".")) for key, item in items}

    if isinstance(value, list | tuple):
        items = list(each(enumerate(value)).values())
        return {"$tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return each(value.items())
        return {"$pairs": encode(list(value.items()), arrays, model_tag, path)}
    name = _part_name(type(value))
    tag = {"$part": name} if _PARTS.get(name) is type(value) else model_tag(value)
    if tag is None or not is_dataclass(value):
        raise TypeError(f"{path}: a {type(value).__name__} cannot be stored in a bundle")
    fitted = [(key, item) for key, item in vars(value).items() if key[-1] == "_" and key[0] != "_"]
    stored = [field.name for field in fields(value) if field.metadata.get("stored", True)]
    return tag | {"parameters": each((key, getattr(value, key)) for key in stored), "fitted": each(fitted)}


def decode(
    value: Any, arrays: dict[str, np.ndarray], model_class: Callable[[dict[str, Any]], type] | None = None
) -> Any:
    """`model_class` finds a model's class from its tag, and so loads the module that defines its parts."""

    def inner(item: Any) -> Any:
        return decode(item, arrays, model_class)

    match value:
        case list():
            return list(map(inner, value))
        case {"$float": text}:
            return float(text)
        case {"$labels": labels}:
            return np.array(labels)
        case {"$array": name}:
            return arrays[name]
        case {"$tuple": items}:
            return tuple(inner(items))
        case {"$pairs": pairs}:
            return dict(inner(pairs))
        case {"$part": _} | {"$model": _}:
            kind = model_class(value) if model_class and "$model" in value else _PARTS[value["$part"]]
            instance = kind(**inner(value["parameters"]))
            vars(instance).update(inner(value["fitted"]))
            return instance
        case dict():
            return {key: inner(item) for key, item in value.items()}
    return value


def parts_of(value: Any) -> Iterator[Any]:
    """Every model and part that a bundle of `value` would hold, each before those inside it."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts_of(item)
    elif is_dataclass(value):
        yield value
        yield from parts_of([item for name, item in vars(value).items() if not name.startswith("_")])
