"""Building the models that a comparison will run, from their names and settings.

The controls that apply are added, and a model that does not suit the data is refused before any training.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from boldkit.comparison.naming import Settings, is_registered, predictive, simpler_than
from boldkit.comparison.protocol import Protocol
from boldkit.confounds.adjustment import Confounds
from boldkit.confounds.checking import checked_confounds
from boldkit.confounds.design import named_columns
from boldkit.core.making import configured, make_model, offered
from boldkit.core.registry import ModelSpec, spec_for, spec_of
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.features.regions import OnRegions
from boldkit.files import digest
from boldkit.geometry import Parcels, learn_dense
from boldkit.models.controls import ScanBlind, acquisition_columns
from boldkit.models.costs import check_device
from boldkit.models.external import External, imported
from boldkit.models.specs import CONTROLS, PRETRAINED
from boldkit.sampling.kinds import WITHOUT_FRAMES
from boldkit.sampling.seen import Seen, check_unseen
from boldkit.study import Study

NO_CONFOUNDS = Confounds((), None)


@dataclass(frozen=True)
class Loan:
    """What the model named `of` borrows, and which `part` of it a row is: "both", "own" or "borrowed"."""

    of: str
    part: str
    people: int
    n_inits: int
    has_cohort: bool
    has_other_target: bool


@dataclass(frozen=True)
class ComparedModel:
    name: str
    spec: ModelSpec
    family: str
    """The same for models that differ only in `train_share`."""
    estimator: Supervised
    train_share: float = 1.0
    seen: Seen = field(default_factory=Seen)
    """What the model that it starts from had met of the study."""
    loan: Loan | None = None
    joint: Supervised | None = None
    joint_key: str | None = None
    """What is fitted in place of `estimator` where it borrows, and what identifies the lenders."""

    @property
    def takes_pretraining(self) -> bool:
        return self.spec.name in PRETRAINED


def make_lineup(
    sources: Mapping[str, Any],
    settings: Settings,
    shared: Mapping[str, Any],
    protocol: Protocol,
    *,
    confounds: Confounds = NO_CONFOUNDS,
    covariates: Sequence[str] | None = None,
    pretraining: Mapping[str, Any] | None = None,
    allow_seen: bool = False,
    other_people: bool = False,
    is_here: bool = True,
) -> list[ComparedModel]:
    """The models as named, then the controls. `shared` holds parameters for all of them.

    Unless the work `is_here`, this machine need not have the models' device.
    """
    study, target, task = protocol.study, protocol.samples.target, protocol.samples.task
    columns = _covariates(study, covariates or settings.get("covariates", {}).get("columns"), target)
    columns = list(dict.fromkeys([*columns, *confounds.columns]))
    removed = {"adjust": list(confounds.covariates) or None, "harmonize": confounds.site}
    # The mean of a 3D image is the image, and so no control.
    has_anatomy = all(scan.grid for scan in study) and protocol.samples.kind not in WITHOUT_FRAMES
    applies = {"mean-image": has_anatomy, "covariates": bool(columns), "constant": True}
    everyone, settings = _with_simpler_models(sources, settings)
    everyone |= {name: name for name in CONTROLS if applies[name]}
    kinds = {name: source if is_registered(source) else "" for name, source in everyone.items()}
    pretraining = {key: value for key, value in (pretraining or {}).items() if value is not None}
    if pretraining and not set(PRETRAINED) & set(kinds.values()):
        flag = f"--{next(iter(pretraining)).replace('_', '-')}"
        raise InputError(f"{flag} is for tff, which is not among the models. Add it, or drop {flag}.")
    lineup = []
    for name, kind in sorted(kinds.items(), key=lambda item: item[1] in CONTROLS):
        overrides = dict(pretraining) if kind in PRETRAINED else {}
        overrides |= {**settings.get(kind, {}), **settings.get(name, {})}
        if kind == "covariates":
            overrides["columns"] = _covariates(
                study, settings.get(name, {}).get("columns") or columns, target
            )
            if not overrides["columns"]:
                raise InputError(
                    "No column is named like a site or head motion. Name some with --covariates."
                )
        shares = _shares(name, overrides.pop("train_share", 1.0))
        if kind:
            spec, estimator = (
                spec_of(kind),
                make_model(kind, task, **{**offered(kind, task, shared), **overrides}),
            )
        else:
            spec, estimator = _outsider(name, everyone[name], overrides, shared, protocol)
        if not isinstance(estimator, ScanBlind):
            estimator.set_params(
                **{key: value for key, value in removed.items() if getattr(estimator, key) is None}
            )
            if estimator.confounds_in(study) not in (None, confounds):
                checked_confounds(protocol.samples, estimator.adjust, estimator.harmonize)
        _check_kind_of_data(name, spec, study)
        seen, subject = Seen(), f"The model that {name} starts from (--init)"
        if start := estimator.starting_model():
            seen = check_unseen(start.trained_on_, protocol.samples, subject, allow_seen, other_people)
        family = digest([kind or name, overrides])
        lineup += [
            ComparedModel(sized, spec, family, estimator, share, seen) for sized, share in shares.items()
        ]
    check_names(lineup)
    for model in lineup if is_here else ():
        check_device(model.estimator)
    people = protocol.samples.dependence.people * bool(protocol.within)
    for person in np.unique(people):  # whose own models need no common space
        _check_fit(lineup, study[people == person])
    return lineup


def check_names(lineup: Sequence[ComparedModel]) -> None:
    names = Counter(model.name.lower() for model in lineup)
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"Two models are named {twice[0]}, in upper or lower case. Rename one of them.")


def _with_simpler_models(sources: Mapping[str, Any], settings: Settings) -> tuple[dict[str, Any], Settings]:
    """A network stands beside the simplest model that it contains, trained on as many people."""
    everyone, settings = dict(sources), dict(settings)
    for name, source in sources.items():
        simpler = simpler_than(source)
        if simpler and simpler not in (*everyone, *filter(is_registered, everyone.values())):
            overrides = {
                **settings.get(source if is_registered(source) else name, {}),
                **settings.get(name, {}),
            }
            everyone[simpler] = simpler
            settings[simpler] = {
                **{
                    key: overrides[key]
                    for key in ("train_share", "init", "same_stimulus")
                    if key in overrides
                },
                **settings.get(simpler, {}),
            }
    return everyone, settings


def _outsider(
    name: str, source: Any, overrides: dict[str, Any], shared: Mapping[str, Any], protocol: Protocol
) -> tuple[ModelSpec, Supervised]:
    """One that cannot be imported still takes part, so that it fails as any other model would."""
    task, folder = protocol.samples.task, str(Path.cwd())
    labels = [column for column in protocol.study.labels if column != protocol.samples.target]
    common: dict[str, Any] = {"title": name, "task": task, "labels": labels, "folder": folder}
    common |= {key: shared[key] for key in ("atlas", "random_state")}
    spec = ModelSpec(name, External, "the user's own estimator", has_map=False)
    try:
        estimator = imported(source, folder)
    except InputError as error:
        return spec, External(problem=str(error), **common)
    spec = replace(spec, summary=f"{spec.summary} ({type(estimator).__name__})")
    if not isinstance(estimator, Supervised):
        return spec, External.around(estimator, overrides, **common)
    # What was set on the estimator itself outranks what the comparison gives to all.
    given, defaults = estimator.get_params(deep=False), type(estimator)().get_params(deep=False)
    unset = {key: value for key, value in shared.items() if key in given and given[key] == defaults[key]}
    unset |= {} if estimator.has_paper_preset else {"preset": "default"}
    model = configured(clone(estimator).set_params(task=task), name, unset | overrides)
    return spec_for(model) or replace(spec, has_map=model.has_map), model


def _shares(name: str, given: Any) -> dict[str, float]:
    """A list of shares makes a model of each, such as tff-25 beside tff."""
    shares = list(given) if isinstance(given, list | tuple) else [given]
    if not shares or any(
        isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 < float(fraction) <= 1
        for fraction in shares
    ):
        raise InputError(f"{name}.train_share is {given!r}, but must be above 0 and at most 1.")
    if len(shares) == 1:
        return {name: float(shares[0])}
    return {name if share == 1 else f"{name}-{100 * share:g}": float(share) for share in sorted(shares)}


def _covariates(study: Study, named: Sequence[str] | str | None, target: str) -> list[str]:
    if not named:
        labels = study.labels
        named = [name for name in acquisition_columns(study) if name != target and labels[name].nunique() > 1]
    columns = list(dict.fromkeys(map(study.column, named_columns(named))))
    if target in columns:
        raise InputError(f"--covariates includes the target, {study.heading(target)}. Leave it out.")
    for column in columns:
        study.check_codes(column)
    return columns


def _check_kind_of_data(name: str, spec: ModelSpec, study: Study) -> None:
    if study[0].is_connectome and not spec.control and not spec.takes_connectomes:
        raise InputError(f"{name} needs series, and these are connectivity matrices. Try tangent or best.")
    if spec.needs_images and (series := next((scan for scan in study if scan.grid is None), None)):
        fitting = ", ".join(other.name for other in predictive() if not other.needs_images)
        raise InputError(f"{name} needs images, and {series.name} is a region series. Choose from {fitting}.")
    if not {"volume", "surface"} & set(spec.geometries) and (
        image := next((scan for scan in study if scan.grid), None)
    ):
        raise InputError(f"{name} takes only region series, and {image.name} is an image. Leave it out.")
    if spec.needs_time and (single := next((scan for scan in study if scan.n_frames < 2), None)):
        fitting = ", ".join(other.name for other in predictive() if not other.needs_time)
        raise InputError(
            f"{name} needs a series, and {single.name} has a sample of one frame. Try {fitting}."
        )


def _check_fit(lineup: Sequence[ComparedModel], study: Study) -> None:
    """Meet now what every fold would meet later. Nothing that is learned here is kept."""
    on_voxels = False
    checked = set()
    for model in lineup:
        estimator = model.estimator
        if not isinstance(estimator, OnRegions):
            on_voxels |= model.spec.needs_images
        elif all(scan.grid for scan in study) and (estimator.atlas is None or study[0].whole().n_frames == 1):
            on_voxels = True
        elif id(estimator.atlas) not in checked:
            checked.add(id(estimator.atlas))
            Parcels.of(study, estimator.atlas).check(study)
    if on_voxels:
        learn_dense(study)
