"""A model of a lab's own people, added to models that other people trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from boldkit.core.bundle import load
from boldkit.core.estimator import OnDevice
from boldkit.core.registry import name_of
from boldkit.core.summary import FitSummary
from boldkit.core.supervised import Supervised
from boldkit.features.maps import blended
from boldkit.geometry import Attribution
from boldkit.linear.heads import Head, finished
from boldkit.linear.pooling import BORROWED, expected_weights, uncalibrated
from boldkit.linear.ridge import fit_ridge
from boldkit.loading import as_study
from boldkit.sampling import Samples
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.targets import are_classes, balancing_weights
from boldkit.storable import storable
from boldkit.study import Study
from boldkit.text import counted, heading, number

_SAY_NOTHING = {"yes", "no", "true", "false"}


@storable
@dataclass(frozen=True, eq=False)
class Sum:
    """From the decision values of a lab's own model and of the lenders, side by side, to the joint ones."""

    head: Head
    shares: list[float]
    """How much of the result's spread each of those models gives."""


class Borrowing(Supervised):
    """The decision values of `model` and of the lenders are added, with weights from the training samples.

    A lender of another target gives features to a ridge regression, as in meta-matching (He et al. 2022).

    Args:
        model: What to fit to the lab's people.
        init: The lenders: fitted models, or their bundles.
        are_alike: For each, whether it predicts this very target.
        uses_own: False for the lenders alone, which learn from the lab only what the other targets mean.
    """

    model: Any = field(default=None, metadata={"stored": False})
    init: Any = field(default=(), metadata={"stored": False})
    are_alike: tuple[bool, ...] = ()
    uses_own: bool = True

    adjusts_scans = False
    has_fast_refit = True

    @classmethod
    def around(cls, model: Supervised, lenders: Sequence[Any], are_alike: Sequence[bool]) -> "Borrowing":
        shared = {
            key: getattr(model, key) for key in ("task", "adjust", "harmonize", "preset", "random_state")
        }
        return cls(model=model, init=tuple(lenders), are_alike=tuple(are_alike), **shared)

    def summary(self) -> FitSummary:
        """That of the lab's own model, with each part's share."""
        own = self.own_.summary() if self.own_ else FitSummary(name_of(self))
        shares = self.sum_.shares[bool(self.own_) :]
        notes = [
            f"A borrowed {lender.summary().name} model of {'the same' if is_alike else 'another'} target, "
            f"from {counted(len(lender.trained_on_[0].scans), 'scan')}, gives {share:.0%} of the predictions."
            for lender, is_alike, share in zip(self.lenders_, self.are_alike, shares, strict=True)
        ]
        settings = own.settings | {"borrowed_share": round(sum(shares), 2)}
        return replace(own, settings=settings, notes=[*notes, *own.notes])

    def refitter(self, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
        """The lenders' labels are not shuffled, so their outputs are computed once."""
        lenders, groups = self._lenders(), tuning_units(train)
        known, new = ([lender.decision_values(part) for lender in lenders] for part in (train, test))
        own = self._own(lenders).held_out_refitter(train, test) if self.uses_own else None

        def refit(y: np.ndarray) -> np.ndarray:
            values, held_out = own(y) if own else (None, None)
            columns = self._columns(lenders, np.unique(y))
            head = _fit_sum(held_out, known, columns, self._targets(y), groups).head
            return head.predict(np.hstack(new if values is None else [values, *new]))

        return refit

    def timed(self, study: Study) -> Study:
        """As the lab's own model cuts events."""
        return self._parts[0].timed(study)

    def label_columns(self) -> list[str]:
        """Those of the lab's own model."""
        return list((self._parts[0] if self.is_fitted else self.model).label_columns())

    def write_tables(self, folder: Path) -> None:
        """Those of the lab's own model."""
        self._parts[0].write_tables(folder)

    def networks(self) -> list[OnDevice]:
        """Those of all parts."""
        return [network for part in self._parts for network in part.networks()]

    def learn_alignment(self, study: Study) -> None:
        """None, since each part aligns people by itself."""

    def timing_search(self, study: Study) -> None:
        """None, since each part times events by itself."""

    @property
    def has_map(self) -> bool:
        """Whether every part has one."""
        return all(part.has_map for part in self._parts)

    @property
    def _parts(self) -> list[Supervised]:
        return [self.own_, *self.lenders_] if self.own_ else self.lenders_

    def _own(self, lenders: Sequence[Supervised]) -> Supervised:
        own: Supervised = clone(self.model).set_params(random_state=self.random_state)
        for lender in compress(lenders, self.are_alike):
            tuned = lender.tuned_parameters() if type(lender) is type(own) else {}
            own.set_params(**{key: value for key, value in tuned.items() if getattr(own, key) is None})
        return own

    def _lenders(self) -> list[Supervised]:
        return [lender if isinstance(lender, Supervised) else load(lender) for lender in self.init]

    def _columns(self, lenders: Sequence[Supervised], classes: np.ndarray) -> list[list[int] | None]:
        """For each lender of this target, where its outputs for the lab's classes are."""
        return [
            None if not is_alike else [0] if self.task == "regression" else _places(lender, classes)
            for lender, is_alike in zip(lenders, self.are_alike, strict=True)
        ]

    def _choices(self) -> dict[str, list[Any]]:
        return {}

    def _fit(self, study: Study, y: np.ndarray) -> None:
        targets, self.lenders_, self.scan_adjustment_ = self._targets(y), self._lenders(), None
        if self.task == "classification":
            self.classes_ = np.unique(y)
        lent = [lender.decision_values(study) for lender in self.lenders_]
        self.own_ = self._own(self.lenders_) if self.uses_own else None
        held_out = self.own_.fit_held_out(study, y) if self.own_ else None
        columns = self._columns(self.lenders_, np.unique(y))
        self.sum_ = _fit_sum(held_out, lent, columns, targets, tuning_units(study))
        self._record_groups(study, targets, self.confounds_in(study))
        self.smallest_group_ = min(tuple(part.smallest_group_) for part in [self, *self.lenders_])  # type: ignore[assignment]
        self.trained_on_ += [record for lender in self.lenders_ for record in lender.trained_on_]
        self.trained_on_ += self.own_.trained_on_[1:] if self.own_ else []  # its pre-training
        self.timing_, self.alignment_ = self._parts[0].timing_, self._parts[0].alignment_
        self._held_out = None if held_out is None else self._decided(np.hstack([held_out, *lent]))
        self._record_usual_outputs(targets)

    def _new_scans(self, X: Any) -> Study:
        return as_study(X, self.preparation_, self.repetition_times_)

    def _decided(self, values: np.ndarray) -> np.ndarray:
        return self.sum_.head.outputs(values)

    def _apply(self, study: Study) -> np.ndarray:
        values = np.hstack([part.decision_values(study) for part in self._parts])
        return finished(self._decided(values), self.sum_.head.inverse_temperature)

    def _explain(self, study: Study) -> Attribution:
        names = list(map(str, self.classes_)) if self.task == "classification" else ["prediction"]
        maps = []
        for part, is_alike in zip(self._parts, [True] * bool(self.own_) + list(self.are_alike), strict=True):
            found = part.explain(study)
            signed = {heading(name): side for name, side in found.signed.items()}
            kept = {name: signed[heading(name)] for name in names} if is_alike and signed else {}
            maps.append(replace(found, signed=kept))
        if len({None if found.regions is None else tuple(found.regions["region"]) for found in maps}) > 1:
            maps = [Attribution(found.image) for found in maps]  # each part has regions of its own
        return blended(maps, self.sum_.shares)


def predicts_alike(lender: Supervised, samples: Samples) -> bool:
    """Whether its target is this one: by the classes' names, or by the column's where those say nothing."""
    is_named_alike = not lender.target_ or heading(lender.target_["column"]) == heading(samples.target)
    if lender.task != samples.task or not samples.classes:
        return lender.task == samples.task and is_named_alike
    names = set(map(heading, samples.classes))
    are_codes = all(number(name) is not None or name in _SAY_NOTHING for name in names)
    return names <= {heading(str(name)) for name in lender.classes_} and (is_named_alike or not are_codes)


def _places(lender: Supervised, classes: np.ndarray) -> list[int]:
    known = [heading(str(name)) for name in lender.classes_]
    return [known.index(heading(str(name))) for name in classes]


def _fit_sum(
    held_out: np.ndarray | None,
    lent: Sequence[np.ndarray],
    columns: Sequence[list[int] | None],
    targets: np.ndarray,
    groups: np.ndarray,
) -> Sum:
    """`held_out` is the own model's. `columns` is None for a lender whose outputs are only features."""
    parts, is_class = [*([] if held_out is None else [held_out]), *lent], are_classes(targets)
    values, count = np.hstack(parts), int(targets.max()) + 1 if is_class else 1
    blocks = np.split(np.arange(values.shape[1]), np.cumsum([part.shape[1] for part in parts])[:-1])
    pairs, identity = list(zip(blocks[-len(lent) :], columns, strict=True)), np.eye(values.shape[1])
    level = np.eye(count) - is_class / count  # log odds are only known up to a constant
    # Centring on the lab's people takes away the shift that its scanner gives a borrowed model.
    centre = np.average(values, axis=0, weights=balancing_weights(targets))
    values = values - centre
    maps = [identity[:, block[places]] @ level for block, places in pairs if places is not None]
    if held_out is None and maps:
        return _sum(np.mean(maps, axis=0), 0 * centre, 0.0, values, blocks, is_class)
    outputs, priors = [values @ weights for weights in maps], [BORROWED] * len(maps)
    if others := [column for block, places in pairs if places is None for column in block]:
        scaling = identity[:, others] / (values[:, others].std(axis=0) + 1e-12)
        tuned = fit_ridge(values @ scaling, targets, groups)
        maps.append(scaling @ tuned.head.as_layer()[0] @ level)
        outputs.append(tuned.decision_values @ level)
        outputs[-1] -= np.average(outputs[-1], axis=0, weights=balancing_weights(targets))
        priors.append(uncalibrated(outputs[-1], targets) if held_out is None else BORROWED)
    if held_out is not None:
        maps.append(identity[:, blocks[0]] @ level)
        outputs.append(values @ maps[-1])
        priors.append(uncalibrated(outputs[-1], targets))
    weights = np.tensordot(expected_weights(outputs, priors, targets, len(set(groups))), maps, 1)
    return _sum(weights, centre, 0.0 if is_class else targets.mean(), values, blocks, is_class)


def _sum(
    weights: np.ndarray,
    centre: np.ndarray,
    mean: float,
    values: np.ndarray,
    blocks: Sequence[np.ndarray],
    is_class: bool,
) -> Sum:
    spreads = np.array([(values[:, block] @ weights[block]).std() for block in blocks]) + 1e-12
    intercept, factor = np.full(weights.shape[1], mean), 1.0 if is_class else None
    head = Head(centre=centre, weights=weights, intercept=intercept, inverse_temperature=factor)
    return Sum(head, (spreads / spreads.sum()).tolist())
