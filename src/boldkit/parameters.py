"""Types for settings, and the check of a dataclass's values against them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import numpy as np

from boldkit.errors import InputError


@dataclass(frozen=True)
class Range:
    wording: str
    low: float
    high: float = math.inf


Count = Annotated[int, Range("a whole number of 1 or more", 1)]
Natural = Annotated[int, Range("a whole number of 0 or more", 0)]
Positive = Annotated[float, Range("a number above 0", math.ulp(0))]
NonNegative = Annotated[float, Range("a number of 0 or more", 0)]
Share = Annotated[float, Range("a number from 0 to below 1", 0, 1)]
Preset = Literal["default", "paper"]

_KINDS: dict[Any, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool | np.bool_, "true or false"),
    str: (str | os.PathLike, "text"),
    tuple: (tuple | list | np.ndarray, "a list"),
    list: (tuple | list | np.ndarray, "a list"),
    NoneType: (NoneType, "none"),
}


class Settings:
    """A base for frozen dataclasses of resolved settings, whose defaults are the default preset."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From those of `values` that it has a field for, and that are not None."""
        names = [field.name for field in fields(cls)]  # type: ignore[arg-type]
        return cls(**{name: values[name] for name in names if values.get(name) is not None})


def check_parameters(settings: Any) -> None:
    """Refuse any field of the dataclass `settings` whose value does not fit its annotation."""
    _check(settings, {})


def choices_of(settings: Any) -> dict[str, list[Any]]:
    """The fields that take one value and were given a list of them. Refuses what fits in neither way."""
    hints = get_type_hints(type(settings), include_extras=True)
    given = {field.name: getattr(settings, field.name) for field in fields(settings)}
    choices = {
        name: [item.item() if isinstance(item, np.generic) else item for item in value]
        for name, value in given.items()
        if isinstance(value, _KINDS[list][0]) and len(value) and not _fits(value, hints[name])
    }
    _check(settings, choices)
    return choices


def _check(settings: Any, choices: dict[str, list[Any]]) -> None:
    hints = get_type_hints(type(settings), include_extras=True)
    for field in fields(settings):
        value, hint = getattr(settings, field.name), hints[field.name]
        if not all(_fits(one, hint) for one in choices.get(field.name, [value])):
            raise InputError(f"{field.name} is {value!r}, but must be {_describe(hint)}.")


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is Literal:
        return isinstance(value, str | int) and value in arguments
    if origin is Annotated:
        return _fits(value, arguments[0]) and arguments[1].low <= value < arguments[1].high
    if hint is Any:
        return True
    if hint in (int, float) and isinstance(value, bool):
        return False
    kind = origin or hint
    if not isinstance(value, _KINDS[kind][0] if kind in _KINDS else kind):
        return False
    return kind not in (tuple, list) or not arguments or all(_fits(item, arguments[0]) for item in value)


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_describe(option) for option in arguments if option is not NoneType)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is Annotated:
        return str(arguments[1].wording)
    if origin in (tuple, list):
        return f"a list (each item {_describe(arguments[0])})"
    kind = origin or hint
    return _KINDS[kind][1] if kind in _KINDS else f"a {kind.__name__}"
