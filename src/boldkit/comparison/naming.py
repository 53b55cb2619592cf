"""Which models a comparison was asked for, and what each is called."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from boldkit.core.estimator import Estimator
from boldkit.core.making import make_model
from boldkit.core.registry import NAME, ModelSpec, model_names, spec_for, spec_of, specs
from boldkit.errors import InputError
from boldkit.models.specs import CONTROLS

Settings = Mapping[str, Mapping[str, Any]]
Models = Sequence[str] | str | Mapping[str, Any]


def is_registered(source: Any) -> bool:
    """As opposed to an estimator, a function that makes one, or `package.module:name`."""
    return isinstance(source, str) and ":" not in source


def simpler_than(source: Any) -> str | None:
    if is_registered(source):
        return spec_of(source).beside
    spec = spec_for(source) if isinstance(source, Estimator) else None
    return spec.beside if spec else None


def predictive() -> list[ModelSpec]:
    return specs(lambda spec: any(spec.tasks) and not spec.control)


def named_models(models: Models, settings: Settings) -> dict[str, Any]:
    """Each model's source by its own name, from items such as `tff`, `no-l1=tff` and `mine=lab.svm:make`."""
    sources: dict[str, Any] = {}
    for name, source in _pairs(models):
        if is_registered(source) and not any(spec_of(source).tasks):
            make_model(source, "classification")  # which says why not, and what to use instead
        is_own_name = is_registered(source) and name in (source, simpler_than(source))
        if not NAME.fullmatch(name) or (not is_own_name and name in (*model_names(), "slurm")):
            example = f", as in mine={source}" if name == source else ""
            raise InputError(
                f"'{name}' cannot name a variant. Use a new name of letters, digits, - and _{example}."
            )
        if name in sources and sources[name] != source:
            raise InputError(f"'{name}' names both {sources[name]} and {source}. Give each its own name.")
        sources[name] = source
    if not sources:
        names = ", ".join(spec.name for spec in predictive())
        raise InputError(f"No model was named. Give --models, from {names}.")
    beside = filter(None, map(simpler_than, sources.values()))
    known = dict.fromkeys([*sources, *filter(is_registered, sources.values()), *beside, *CONTROLS])
    if unknown := [name for name in settings if name not in known or not isinstance(settings[name], Mapping)]:
        raise InputError(
            f"The setting '{unknown[0]}' belongs to no model of this comparison. "
            f"Write --set MODEL.key=value, with MODEL one of {', '.join(known)}."
        )
    return sources


def chosen_from(
    configured: Sequence[str] | str, asked: str, settings: Settings
) -> tuple[list[str], Settings]:
    """A config's models, or those `asked` for instead, which may name its variants, with their settings."""
    offered = dict(_pairs(configured))
    pairs = [
        (name, offered.get(name, kind) if name == kind else kind)
        for name, kind in _pairs(asked or configured)
    ]
    unused = {*offered, *offered.values()} - {word for pair in pairs for word in pair}
    kept = {name: values for name, values in settings.items() if name not in unused}
    return [f"{name}={kind}" for name, kind in pairs], kept


def _pairs(models: Models) -> list[tuple[str, Any]]:
    if isinstance(models, Mapping):
        return [(str(name), source) for name, source in models.items()]
    items: Any = models.split(",") if isinstance(models, str) else models
    items = list(items) if isinstance(items, Iterable) else [items]
    if unnamed := [item for item in items if not isinstance(item, str)]:
        raise InputError(
            f"models holds a {type(unnamed[0]).__name__}, which needs a name. "
            'Give a dictionary, as in {"mine": estimator, "tangent": "tangent"}.'
        )
    parts = (item.partition("=") for item in items)
    return [(name.strip(), (kind or name).strip()) for name, _, kind in parts if (name + kind).strip()]
