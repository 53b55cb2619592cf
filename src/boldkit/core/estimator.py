"""What every model has in common: scikit-learn's protocol over scans, searching lists, and saving."""

import copy
import math
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from boldkit.checks.reference import Reference
from boldkit.core.bundle import save_bundle
from boldkit.core.influence import Influence
from boldkit.core.registry import name_of, spec_for
from boldkit.core.summary import FitSummary, History, Target
from boldkit.errors import InputError, MissingField
from boldkit.files import PathLike
from boldkit.geometry import Atlas, Parcels
from boldkit.geometry.alignment import Alignment
from boldkit.loading import as_study
from boldkit.parameters import Count, Natural, Preset, choices_of
from boldkit.sampling.holdout import Split, hold_out
from boldkit.sampling.kinds import sample_kind
from boldkit.sampling.provenance import Provenance
from boldkit.storable import parts_of
from boldkit.study import Study

MAX_CANDIDATES = 200
SEARCH_SHARE = 0.15
_NEVER_SEARCHED = ("random_state", "task", "device", "devices", "precision")
# Named as the registry names models, so that nothing here depends on how reports are drawn.
_NOTEBOOK_VIEW = "boldkit.report.bundle:model_html"


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Parameterised(BaseEstimator):
    """A subclass's annotated attributes are its parameters. A bundle stores them, and those ending in `_`."""

    def __init_subclass__(cls, **options: Any) -> None:
        dataclass(kw_only=True, repr=False, eq=False)(cls)
        super().__init_subclass__(**options)

    if not TYPE_CHECKING:  # a type checker would take any misspelt attribute for this

        def __getattr__(self, name):
            if isinstance(known := getattr(type(self), name, None), property):
                return known.fget(self)  # to raise its own error
            if name.endswith("_") and not name.startswith("_") and "preparation_" in vars(self):
                raise MissingField(
                    f"This {type(self).__name__} has no {name}. If its bundle should, restore it."
                )
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_clone__(self) -> Self:
        # A model to start from must keep its weights, which `clone` would reset.
        return type(self)(
            **{
                name: value if name == "init" else clone(value, safe=False)
                for name, value in self.get_params(deep=False).items()
            }
        )


class OnDevice(Parameterised):
    """Where a network runs. A bundle does not store these, since it may be opened on any machine."""

    device: str = field(default="auto", metadata={"stored": False})
    devices: Count = field(default=1, metadata={"stored": False})
    precision: str = field(default="auto", metadata={"stored": False})


class WithAtlas(Parameterised):
    """Takes an `atlas`: a label image or its path. A bundle keeps the regions themselves, and no path."""

    atlas: Any = field(default=None, metadata={"stored": False})

    def _given_atlas(self) -> Atlas | None:
        return None if self.atlas is None else Atlas.read(self.atlas)


class Estimator(Parameterised):
    """A model of scans. `X` is a study, or a list of scans, paths, images or (frames, regions) arrays.

    The public methods and attributes of this class and of `Supervised` are all that workflows, comparisons
    and reports use of a model. A subclass gives `_fit`, and overrides the others where it has more to say.
    """

    preset: Preset = "default"
    random_state: Natural = 0
    has_paper_preset: ClassVar[bool] = True
    """False for a model that has only one form, and so refuses `preset="paper"`."""
    reads_scans: ClassVar[bool] = True
    """False for a control that reads only labels."""
    reads_events: ClassVar[bool] = True
    """False for a control to which the course of the signal is nothing."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the samples `X`, with a label each in `y` if the model has a target.

        Where a parameter that takes one value holds a list, the value is chosen on people set apart from `X`.
        """
        choices = self.choices()
        study = as_study(X)
        spec = spec_for(self)
        if spec and (kind := sample_kind(study)) not in spec.kinds:
            raise InputError(f"{spec.name} takes {' or '.join(spec.kinds)}, and these are {kind}.")
        self.search_ = self._search(choices, study, y)
        self.preparation_ = dict(study[0].preparation)
        self.repetition_times_ = sorted({scan.tr for scan in study if scan.tr is not None})
        self.trained_on_ = [Provenance.of(study, self._as_targets(y))]
        self.reference_ = Reference.learn(study) if self.reads_scans else None
        self.settings_: dict[str, Any] = {}
        self.history_: dict[str, History] = {}
        self.target_: Target | None = None
        self.alignment_: Alignment | None = None
        self.align_on_: str | None = None
        self.influences_: list[Influence] = []
        settled = self._settled()
        try:
            settled.alignment_ = alignment = self.learn_alignment(study)
            settled._fit(alignment.apply(study) if alignment else study, y)
        except BaseException:
            for name in _fitted(self):
                delattr(self, name)
            raise
        self.__dict__.update({name: vars(settled)[name] for name in _fitted(settled)})
        self.settings_ |= self._chosen() | (
            {"aligned_components": len(alignment.patterns)} if alignment else {}
        )
        return self

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has run, or the model came from a bundle."""
        return hasattr(self, "trained_on_")

    def save(self, folder: PathLike) -> None:
        """Write a bundle that `boldkit.load` opens."""
        check_is_fitted(self)
        save_bundle(self, folder)

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        check_is_fitted(self)
        return FitSummary(name_of(self), dict(self.settings_), dict(self.history_), self.search_)

    def choices(self) -> dict[str, list[Any]]:
        """The values that `fit` will search, by parameter. Refuses any value that a parameter cannot take."""
        choices = self._choices()
        if self.preset != "default" and not self.has_paper_preset:
            raise InputError(f"{name_of(self)} has only one form, and no paper preset. Drop --preset.")
        if fixed := [name for name in choices if name in _NEVER_SEARCHED]:
            raise InputError(f"{fixed[0]} is {choices[fixed[0]]}, and is never searched. Give one value.")
        if (count := math.prod(map(len, choices.values()))) > MAX_CANDIDATES:
            raise InputError(f"The lists of settings make {count} candidates. Give up to {MAX_CANDIDATES}.")
        return choices

    def starting_model(self) -> "Estimator | None":
        """The fitted model that training begins from, if there is one."""
        return None

    def networks(self) -> list[OnDevice]:
        """The parts that run on the device that a command names."""
        return [self] if isinstance(self, OnDevice) else []

    def learn_alignment(self, study: Study) -> Alignment | None:
        """What `fit` would learn, with no label, from any scans that these samples bring to align on."""
        if (start := self.starting_model()) and start.alignment_:
            return start.alignment_
        if not (self.reads_scans and self.reads_events and study[0].alignment):
            return None
        return Alignment.learn(study, self._given_atlas() if isinstance(self, WithAtlas) else None)

    def get_atlas(self) -> Atlas | None:
        """The atlas that the model has learned or stored, or else the one that it was given."""
        learned = parts_of([getattr(self, name) for name in _fitted(self)])
        regions = next((part for part in learned if isinstance(part, Parcels)), None)
        given = self._given_atlas if isinstance(self, WithAtlas) else lambda: None
        return (regions.atlas if regions else None) or given()

    def label_columns(self) -> list[str]:
        """The columns of the labels that the model was told to read, besides its target and confounds."""
        return []

    def write_tables(self, folder: Path) -> None:
        """Add to a bundle the files that people read, as opposed to those that `load` does."""

    def forget_people(self) -> None:
        """For an export: drop whatever is one participant's, or refuse if the model needs it."""
        self.trained_on_ = [record.without_people() for record in self.trained_on_]

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": resolve_name(_NOTEBOOK_VIEW)(self)}

    def _repr_html_(self) -> str:
        return self._repr_mimebundle_()["text/html"]

    def _fit(self, study: Study, y: Any) -> None:
        raise NotImplementedError

    def _as_targets(self, y: Any) -> np.ndarray | None:
        """Labels as `Samples` holds them: text for classes, and numbers for a regression."""
        return None if y is None else np.asarray(y, str)

    def _held_out_loss(self, study: Study, y: Any) -> float:
        """What a search minimises."""
        raise NotImplementedError

    def _new_scans(self, X: Any) -> Study:
        """Scans to apply the fitted model to, prepared as the training scans were."""
        check_is_fitted(self)
        study = as_study(X, self.preparation_, self.repetition_times_)
        if self.reference_:
            self.reference_.warn_of_misfits(study)
        return self.alignment_.apply(study) if self.alignment_ else study

    def _resolve(self, preset: dict[str, Any]) -> dict[str, Any]:
        """The preset's values, except where the user gave a parameter of that name."""
        given = self.get_params(deep=False)
        return {name: value if given.get(name) is None else given[name] for name, value in preset.items()}

    def _choices(self) -> dict[str, list[Any]]:
        return choices_of(self)

    def _search(self, choices: dict[str, list[Any]], study: Study, y: Any) -> list[dict[str, Any]]:
        candidates = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
        if len(candidates) == 1:
            return [candidates[0] | {"validation_loss": math.nan}] if choices else []
        splits = [split for split in self._search_splits(study, y) if len(split[1])]
        if not splits:
            raise InputError(
                f"Too few people to set some apart for a search. Give one {next(iter(choices))}."
            )

        def held_out_loss(values: dict[str, Any], train: np.ndarray, held: np.ndarray) -> float:
            known, unknown = (None if y is None else np.asarray(y)[part] for part in (train, held))
            return clone(self)._with(values).fit(study[train], known)._held_out_loss(study[held], unknown)

        return [
            values | {"validation_loss": float(np.mean([held_out_loss(values, *split) for split in splits]))}
            for values in candidates
        ]

    def _search_splits(self, study: Study, y: Any) -> list[Split]:
        return [hold_out(study, None, SEARCH_SHARE, self.random_state)]

    def _chosen(self) -> dict[str, Any]:
        best = min(self.search_, key=lambda tried: tried["validation_loss"], default={})
        return {name: value for name, value in best.items() if name != "validation_loss"}

    def _with(self, values: dict[str, Any]) -> Self:
        return self.set_params(**values)

    def _settled(self) -> Self:
        """This model, with the chosen value in place of each list. The parameters stay as they were given."""
        return copy.copy(self)._with(self._chosen()) if self.search_ else self


def _fitted(model: Estimator) -> list[str]:
    return [name for name in vars(model) if name.endswith("_") and not name.startswith("_")]
