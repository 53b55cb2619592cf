"""Types for settings, and the check of a dataclass's values against them."""

import os
from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import numpy as np
from annotated_types import Ge, Gt, Interval

from boldkit.errors import InputError

Count = Annotated[int, Ge(1), "a whole number of 1 or more"]
Natural = Annotated[int, Ge(0), "a whole number of 0 or more"]
Positive = Annotated[float, Gt(0), "a number above 0"]
NonNegative = Annotated[float, Ge(0), "a number of 0 or more"]
Share = Annotated[float, Interval(ge=0, lt=1), "a number from 0 to below 1"]
Preset = Literal["default", "paper"]

_LISTS = tuple | list | np.ndarray
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Settings:
    """A base for dataclasses of resolved settings, whose defaults are the default preset."""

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
        name: _plain(value)
        for name, value in given.items()
        if isinstance(value, _LISTS) and len(value) and not _fits(value, hints[name])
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
    """Strictly, but NumPy's numbers count as Python's, a path as text, and any sequence as any other."""
    forms = [value, _plain(value)]
    if isinstance(forms[1], list):
        forms.append(tuple(forms[1]))
    return any(map(_validator(hint).isinstance_python, forms))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@cache
def _validator(hint: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter  # slow to import

    config = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(Annotated[hint, None], config=config).validator


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_describe(option) for option in arguments if option is not NoneType)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is Annotated:
        return next((note for note in arguments if isinstance(note, str)), _describe(arguments[0]))
    if origin in (tuple, list):
        return f"a list (each item {_describe(arguments[0])})"
    return _WORDS.get(hint) or f"a {(origin or hint).__name__}"
