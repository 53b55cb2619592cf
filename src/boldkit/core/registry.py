"""Models by name: boldkit's own, and those of installed packages. None is imported until it is used."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any, get_args

from boldkit.errors import InputError, warn
from boldkit.sampling.kinds import Kind

ENTRY_POINTS = "boldkit.models"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
TASKS = ("classification", "regression")
GEOMETRIES = ("volume", "parcels")


@dataclass(frozen=True)
class ModelSpec:
    """All that boldkit knows of a model before it makes one.

    Args:
        name: What users type, and what a bundle calls the model.
        factory: Its class, or `"module:Class"` to import it only on use, or a mapping from each task to one.
        summary: What it is, as it would follow the name in a methods paragraph.
        citations: Full references, each by the words that cite it in `summary`.
        tasks: Among "classification", "regression", and None for learning without a target.
        geometries: "volume" if it takes images, "surface" if it is also checked on surface data, and
            "parcels" if it takes region series.
        needs_time: Whether it refuses samples of one frame.
        kinds: The samples that it takes, among "whole scans", "events", "3D images" and "activation maps".
        takes_connectomes: Whether it also takes connectivity matrices in place of series.
        has_map: Whether `explain` works.
        control: Whether it stands in a comparison to show what needs no brain activity.
        beside: The simplest registered model that it contains, which every comparison of it includes.
        fixed: Parameters that the name itself decides, for each of its classes that has them.
        package: What to install to have it. For an entry point, boldkit fills this in.
    """

    name: str
    factory: type | str | Mapping[str | None, type | str]
    summary: str
    citations: Mapping[str, str] = field(default_factory=dict)
    tasks: Sequence[str | None] = TASKS
    geometries: Sequence[str] = GEOMETRIES
    needs_time: bool = False
    has_map: bool = True
    control: bool = False
    beside: str | None = None
    fixed: Mapping[str, Any] = field(default_factory=dict)
    package: str | None = None
    kinds: Sequence[Kind] = get_args(Kind)
    takes_connectomes: bool = False

    @property
    def needs_images(self) -> bool:
        """Whether it refuses region series."""
        return "parcels" not in self.geometries

    def model_class(self, task: str | None) -> type:
        """The class that does this task."""
        factory = self.factory[task] if isinstance(self.factory, Mapping) else self.factory
        return resolve_name(factory) if isinstance(factory, str) else factory

    def _describes(self, model: Any) -> bool:
        factories = self.factory.values() if isinstance(self.factory, Mapping) else [self.factory]
        kind = type(model)
        # Comparing names first spares importing every other model.
        named = any(
            factory is kind or str(factory).endswith(f":{kind.__qualname__}") for factory in factories
        )
        return (
            named
            and any(self.model_class(task) is kind for task in self.tasks)
            and all(
                model.get_params(deep=False).get(key, value) == value for key, value in self.fixed.items()
            )
        )


_SPECS: dict[str, ModelSpec] = {}


def register(spec: ModelSpec) -> None:
    """Make a model known by its name in this process. A package uses an entry point instead.

    Args:
        spec: The model's `ModelSpec`. It replaces an earlier one of that name, unless that is boldkit's.
    """
    if not isinstance(spec, ModelSpec):
        raise InputError(f"This is a {type(spec).__name__}, and a model is registered by its ModelSpec.")
    if not NAME.fullmatch(spec.name):
        raise InputError(f"'{spec.name}' cannot name a model. Use up to 40 letters, digits, - and _.")
    if spec.name in _built_in():
        raise InputError(f"'{spec.name}' is one of boldkit's own models. Choose another name.")
    _SPECS[spec.name] = spec


def model_names() -> list[str]:
    return list(dict.fromkeys([*_built_in(), *_SPECS, *_offered()]))


def spec_of(name: str) -> ModelSpec:
    if not isinstance(name, str) or name not in model_names():
        raise InputError(f"There is no model '{name}'. Choose from {', '.join(model_names())}.")
    if name not in _built_in() and name not in _SPECS:
        _load(_offered()[name])
    return _built_in().get(name) or _SPECS[name]


def specs(wanted: Callable[[ModelSpec], object] = bool) -> list[ModelSpec]:
    """Every model that is `wanted`. A broken package is passed over with a warning."""
    found = []
    for name in model_names():
        try:
            found.append(spec_of(name))
        except InputError as error:
            warn(str(error))
    return list(filter(wanted, found))


def spec_for(model: Any) -> ModelSpec | None:
    """The specification under which `make_model` makes such an estimator, if there is one."""
    is_ours = type(model).__module__.startswith("boldkit.")
    fitting = [
        spec
        for spec in ([*_built_in().values(), *unnamed().values()] if is_ours else specs())
        if spec._describes(model)
    ]
    return max(fitting, key=lambda spec: len(spec.fixed), default=None)


def name_of(model: Any) -> str:
    spec = spec_for(model)
    return spec.name if spec else type(model).__name__


@cache
def _built_in() -> dict[str, ModelSpec]:
    return {spec.name: spec for spec in import_module("boldkit.models.specs").SPECS}


@cache
def members() -> dict[str, ModelSpec]:
    """What `best` tries unasked. A member's class may be features, to which `best` gives a head."""
    return {spec.name: spec for spec in import_module("boldkit.models.specs").MEMBERS}


@cache
def unnamed() -> dict[str, ModelSpec]:
    """The models that a bundle may hold, and that nobody can name."""
    return {spec.name: spec for spec in import_module("boldkit.models.specs").UNNAMED}


@cache
def _offered() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


def _load(point: EntryPoint) -> None:
    package = point.dist.name if point.dist else point.module
    try:
        spec = point.load()
    except Exception as error:  # it is someone else's code
        raise InputError(
            f"The model {point.name} of the package {package} cannot be imported "
            f"({type(error).__name__}: {error}). Mend or reinstall that package."
        ) from error
    if not isinstance(spec, ModelSpec) or spec.name != point.name:
        raise InputError(f"The entry point {point.name} of {package} must be a ModelSpec of that name.")
    register(replace(spec, package=package))
