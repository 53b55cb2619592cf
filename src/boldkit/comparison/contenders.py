"""The models of a comparison: named variants, the controls that apply, and refusals before any training."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from boldkit.catalog import MODELS, make_model
from boldkit.catalog.controls import acquisition_columns
from boldkit.catalog.entries import CONTROLS
from boldkit.catalog.making import entry_of
from boldkit.comparison.protocol import Protocol
from boldkit.errors import InputError
from boldkit.files import digest
from boldkit.regions.atlas import Regions
from boldkit.regions.region_model import RegionModel
from boldkit.study import Space, Study
from boldkit.training import Runtime

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
Settings = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Contender:
    name: str
    kind: str
    """Its name in the catalog."""
    family: str
    """The same for models that differ only in `train_share`."""
    estimator: Any
    train_share: float = 1.0
    seen_people: int = 0
    """How many of the study's people the model that it starts from was trained on."""

    @property
    def has_map(self) -> bool:
        return self.kind not in CONTROLS or MODELS[self.kind].needs_images


def named_models(models: Sequence[str] | str, settings: Settings) -> dict[str, str]:
    """Each model's catalog name by its own, from items such as `tff` and `no-l1=tff`."""
    kinds: dict[str, str] = {}
    for name, kind in _pairs(models):
        if "classification" not in entry_of(kind).classes:
            make_model(kind, "classification")  # which says why not, and what to use instead
        if not _NAME.fullmatch(name) or (name != kind and name in (*MODELS, "slurm")):
            raise InputError(f"'{name}' cannot name a variant. Use a new name of letters, digits, - and _.")
        if kinds.setdefault(name, kind) != kind:
            raise InputError(f"'{name}' names both {kinds[name]} and {kind}. Give each variant its own name.")
    if not kinds:
        raise InputError(f"No model was named. Give --models, from {', '.join(_predictive())}.")
    known = dict.fromkeys([*kinds, *kinds.values(), *CONTROLS])
    if unknown := [name for name in settings if name not in known or not isinstance(settings[name], Mapping)]:
        raise InputError(
            f"The setting '{unknown[0]}' belongs to no model of this comparison. "
            f"Write --set MODEL.key=value, with MODEL one of {', '.join(known)}."
        )
    return kinds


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


def make_contenders(
    kinds: Mapping[str, str],
    settings: Settings,
    shared: Mapping[str, Any],
    protocol: Protocol,
    *,
    covariates: Sequence[str] | None = None,
    init: Any = None,
    allow_seen: bool = False,
) -> list[Contender]:
    """The models as named, then the controls. `shared` holds parameters for all of them."""
    study, target = protocol.study, protocol.samples.target
    columns = _covariates(study, covariates or settings.get("covariates", {}).get("columns"), target)
    applies = {"mean-image": all(scan.grid for scan in study), "covariates": bool(columns), "constant": True}
    everyone = dict(kinds) | {name: name for name in CONTROLS if applies[name]}
    if init is not None and "tff" not in kinds.values():
        raise InputError("--init is for tff, which is not among the models. Add it, or drop --init.")
    contenders = []
    for name, kind in sorted(everyone.items(), key=lambda item: item[1] in CONTROLS):
        parameters = dict(shared) | ({"init": init} if kind == "tff" and init is not None else {})
        parameters |= {**settings.get(kind, {}), **settings.get(name, {})}
        if kind == "covariates":
            parameters["columns"] = _covariates(
                study, settings.get(name, {}).get("columns") or columns, target
            )
            if not parameters["columns"]:
                raise InputError(
                    "No column is named like a site or head motion. Name some with --covariates."
                )
        shares = _shares(name, parameters.pop("train_share", 1.0))
        _check_kind_of_data(name, kind, study)
        estimator = make_model(kind, protocol.samples.task, **parameters)
        seen = _seen_people(name, estimator, study, allow_seen)
        family = digest([kind, parameters])
        contenders += [
            Contender(sized, kind, family, estimator, share, seen) for sized, share in shares.items()
        ]
    names = Counter(contender.name.lower() for contender in contenders)
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"Two models are named {twice[0]}, in upper or lower case. Rename one of them.")
    _check_fit(contenders, study)
    return contenders


def _pairs(models: Sequence[str] | str) -> list[tuple[str, str]]:
    items = (str(item).partition("=") for item in (models.split(",") if isinstance(models, str) else models))
    return [(name.strip(), (kind or name).strip()) for name, _, kind in items if (name + kind).strip()]


def _shares(name: str, given: Any) -> dict[str, float]:
    """A list of shares makes a model of each, such as tff-25 beside tff."""
    shares = list(given) if isinstance(given, list | tuple) else [given]
    if not shares or any(
        isinstance(one, bool) or not isinstance(one, Real) or not 0 < float(one) <= 1 for one in shares
    ):
        raise InputError(f"{name}.train_share is {given!r}, but must be above 0 and at most 1.")
    if len(shares) == 1:
        return {name: float(shares[0])}
    return {name if share == 1 else f"{name}-{100 * share:g}": float(share) for share in sorted(shares)}


def _predictive() -> list[str]:
    return [
        name for name, entry in MODELS.items() if "classification" in entry.classes and name not in CONTROLS
    ]


def _covariates(study: Study, named: Sequence[str] | str | None, target: str) -> list[str]:
    if not named:
        labels = study.labels
        return [name for name in acquisition_columns(labels) if name != target and labels[name].nunique() > 1]
    items = named.split(",") if isinstance(named, str) else named
    columns = list(dict.fromkeys(study.column(str(name)) for name in items))
    if target in columns:
        raise InputError(f"--covariates includes the target, {target}. Leave it out.")
    return columns


def _check_kind_of_data(name: str, kind: str, study: Study) -> None:
    entry = MODELS[kind]
    if entry.needs_images and (series := next((scan for scan in study if scan.grid is None), None)):
        fitting = ", ".join(other for other in _predictive() if not MODELS[other].needs_images)
        raise InputError(f"{name} needs images, and {series.name} is a region series. Choose from {fitting}.")
    if entry.needs_time and (single := next((scan for scan in study if scan.n_frames < 2), None)):
        fitting = ", ".join(other for other in _predictive() if not MODELS[other].needs_time)
        raise InputError(
            f"{name} needs a series, and {single.name} has a sample of one frame. Try {fitting}."
        )


def _seen_people(name: str, estimator: Any, study: Study, allowed: bool) -> int:
    seen = {
        person
        for provenance in getattr(getattr(estimator, "init", None), "trained_on_", [])
        for person in study.participant_ids[provenance.has_people(study)]
    }
    if seen and not allowed:
        raise InputError(
            f"{name} starts from a model (--init) that was trained on {len(seen)} of the test people, "
            f"such as {min(seen)}, which would flatter its score. Drop --init to pre-train inside each fold, "
            "pre-train on other people, or give --allow-seen, which the report will state."
        )
    return len(seen)


def _check_fit(contenders: Sequence[Contender], study: Study) -> None:
    """Meet now what every fold would meet later. Nothing that is learned here is kept."""
    on_voxels = False
    checked = set()
    for contender in contenders:
        estimator = contender.estimator
        if hasattr(estimator, "device"):
            Runtime.of(estimator)
        if not isinstance(estimator, RegionModel):
            on_voxels |= MODELS[contender.kind].needs_images
        elif all(scan.grid for scan in study) and (estimator.atlas is None or study[0].whole().n_frames == 1):
            on_voxels = True
        elif id(estimator.atlas) not in checked:
            checked.add(id(estimator.atlas))
            Regions.of(study, estimator.atlas).check(study)
    if on_voxels:
        Space.learn(study)
