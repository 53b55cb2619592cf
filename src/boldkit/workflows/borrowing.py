"""What `compare` and `fit` borrow: another cohort's labelled people, or models that were trained on such."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.core.estimator import Estimator
from boldkit.core.registry import name_of
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError, warn
from boldkit.geometry import Atlas, Parcels
from boldkit.loading import Data, load_study
from boldkit.loading.cohorts import check_apart
from boldkit.models.specs import PRETRAINED
from boldkit.sampling import Samples, labelled
from boldkit.sampling.alignment_scans import with_alignment_scans
from boldkit.text import heading, some
from boldkit.workflows.apply import fitted_model

_NETWORKS = ("tff", "tff-vanilla", "tff-0.1")
# The others choose or describe the lab's own scans.
_SHARED_OPTIONS = ("mask", "mesh", "space", "skip_bad", "jobs", "n_regions", "averaged_in")


@dataclass(frozen=True)
class Inits:
    """The fitted models of --init."""

    models: list[Estimator]
    start: Estimator | None
    """The TFF that `tff` starts from."""
    lenders: list[Supervised]
    """Those whose predictions the other models borrow."""

    @property
    def preparation(self) -> dict[str, Any] | None:
        return self.models[0].preparation_ if self.models else None

    @property
    def align_on(self) -> str | None:
        return next(filter(None, (model.align_on_ for model in self.models)), None)


def opened_inits(init: Any, models: Sequence[Any]) -> Inits:
    """For a run of these models."""
    items = [] if init is None else init if isinstance(init, list | tuple) else [init]
    inits: list[Any] = [
        fitted_model(os.fspath(item) if isinstance(item, Path) else item, "init") for item in items
    ]
    kinds = {kind if isinstance(kind, str) else "" for kind in models}
    starts = [init for init in inits if name_of(init) in _NETWORKS and kinds & {*PRETRAINED, *_NETWORKS}]
    lenders = [init for init in inits if init not in starts]
    if len(starts) > 1:
        raise InputError(f"tff starts from one model, and --init gives {len(starts)}. Choose one.")
    if idle := next((init for init in lenders if not isinstance(init, Supervised)), None):
        raise InputError(
            f"--init is a {name_of(idle)} model without a target, so it has no predictions to borrow. Only "
            "tff starts from such a model: from what `boldkit pretrain` wrote."
        )
    if lenders and kinds <= set(PRETRAINED):
        raise InputError(
            f"--init is a {name_of(lenders[0])} model, and not a fitted TFF. Give what `boldkit pretrain` "
            "wrote, or borrow it for tangent or best."
        )
    return Inits(inits, next(iter(starts), None), lenders)


def borrowed_samples(
    data: Data,
    lab: Samples,
    out: Path | None,
    options: Mapping[str, Any],
    *,
    lag: float | None,
    align_on: str | None,
    atlas: Atlas | None,
    other_people: bool,
) -> Samples:
    """Prepared, cut and labelled as the lab's are, and without anyone whose scan the lab has too."""
    shared = {key: value for key, value in options.items() if key in _SHARED_OPTIONS}
    try:
        study = load_study(data, out=out, like=lab.study[0].preparation, other_people=other_people, **shared)
        target = f"{'events' if lab.kind == 'events' else 'participants'}.{lab.target}"
        found = labelled(
            with_alignment_scans(study, align_on), target, task=lab.task, lag=lag, classes=lab.classes
        )
        if found.kind != lab.kind:
            raise InputError(f"Its samples are {found.kind}, and those of DATA are {lab.kind}.")
        if lab.study[0].regions and study[0].regions:
            Parcels.of(study, atlas).check([*study[:3], *lab.study[:3]])
    except InputError as error:
        raise InputError(f"--also-train-on cannot be used as DATA is. {error}") from error
    if lab.classes:
        spelled = {heading(name): name for name in lab.classes}
        found = replace(found, y=np.array([spelled[heading(label)] for label in found.y.tolist()]))
    if not other_people:
        check_apart(lab.study, found.study, "DATA and --also-train-on")
    ours, family = {scan.fingerprint for scan in lab.study}, found.study.role("family")
    is_ours = np.array([scan.fingerprint in ours for scan in found.study])
    if family and (own_family := lab.study.role("family")) and not other_people:
        known = {(scan.labels.get(own_family), scan.cohort) for scan in lab.study}
        pairs = [(scan.labels.get(family), scan.cohort) for scan in found.study]
        is_ours |= [bool(pair[0]) and (pair in known or (pair[0], "") in known) for pair in pairs]
    if not (is_ours := np.isin(found.groups, found.groups[is_ours])).any():
        return found
    names, kept = (
        some(sorted(set(found.study.participant_ids[is_ours])), 3),
        found.at(np.flatnonzero(~is_ours)),
    )
    if len(set(kept.y)) < len(lab.classes or "ab"):
        raise InputError(
            f"DATA has the scans or the families of {names} too, which leaves too few to borrow."
        )
    warn(f"DATA has the scans or the families of {names} too, so they are left out of --also-train-on.")
    return kept
