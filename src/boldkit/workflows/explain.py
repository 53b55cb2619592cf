"""From a bundle and scans to a map of what drove the predictions."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from boldkit.core.estimator import Estimator
from boldkit.core.registry import spec_for
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.explaining.maps import located, space_of
from boldkit.explaining.outline import outline
from boldkit.explaining.reliance import COLUMNS, MIN_SAMPLES, reliance_rows
from boldkit.explaining.rescoring import outputs_of, rescored
from boldkit.explaining.stored import FILES, write_attribution
from boldkit.files import PathLike, digest, records, write_table
from boldkit.geometry import Atlas, Attribution
from boldkit.loading import Data
from boldkit.models.borrowing import Borrowing
from boldkit.models.identity import model_identity, study_identity
from boldkit.outputs import output_folder
from boldkit.report.explanation import write_explanation_report
from boldkit.sampling import Samples, sample_kind
from boldkit.scoring.folds import combined
from boldkit.scoring.tables import Scored
from boldkit.study import Study
from boldkit.workflows.apply import opened, scans_for
from boldkit.workflows.samples import new_samples

_REPORT = "report.html"
_WRITTEN = (_REPORT, *FILES, "reliance.tsv")


@dataclass(frozen=True)
class Explanation(Attribution):
    reliance: pd.DataFrame | None = None
    """What the score loses without anatomy, activity or order. It needs labelled, held-out scans."""


def explain(
    bundle: Estimator | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    atlas: Any = None,
    other_people: bool = False,
    device: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Explanation:
    """Where a model's predictions for these scans come from: an image, and a table by region.

    Args:
        bundle: A fitted model, or its folder.
        data: As for `load_study`.
        out: A folder for the map, the tables and a report.
        atlas: A label image or its path, whose regions the table lists.
        other_people: Whether IDs that the model was also trained on are other people here.
        device, precision: Where a network runs.
        overwrite: Whether to replace the output of an earlier run.
        **study_options: For `load_study`. The scans are prepared as the training scans were.
    """
    model = opened(bundle, device, precision)
    name = model.summary().name
    _check_has_map(model, name)
    atlas = None if atlas is None else Atlas.read(atlas)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out
        output = stack.enter_context(output_folder(folder, _REPORT, overwrite, _WRITTEN))
        scans = scans_for(model, data, study_options, output.scratch / "study")
        output.spare(scans.sources, _WRITTEN)
        study, observed = new_samples(model, scans)
        drawn_by = atlas and digest(
            [str(atlas.grid), getattr(atlas.grid, "rows", None), atlas.volume.tobytes(), atlas.names]
        )
        is_new = output.claim(
            ["explain", model_identity(model), study_identity(study), drawn_by, other_people]
        )
        space = space_of(study, atlas or model.get_atlas())
        found = located(model.explain(study), space, atlas, model.get_atlas())
        seen = _seen(model, study, observed, other_people)
        reliance = _reliance(model, study, observed, seen, output.scratch)
        if out is not None and is_new:
            with output.staged() as stage:
                write_attribution(stage, found)
                if reliance is not None:
                    write_table(stage / "reliance.tsv", reliance)
                rows = [] if reliance is None else records(reliance)
                write_explanation_report(
                    stage / _REPORT,
                    name,
                    _lead(study, int(seen.sum())),
                    study,
                    found,
                    outline(found, space),
                    rows,
                )
    return Explanation(found.image, found.regions, found.edges, reliance, signed=found.signed)


def _check_has_map(model: Any, name: str) -> None:
    if not isinstance(model, Supervised):
        raise InputError(
            f"This {name} bundle was trained without a target, so it has no predictions to explain. "
            "Fit a model with --target."
        )
    if (spec := spec_for(model)) and not spec.has_map:
        cause = "never looks at a scan, so it " if spec.control else ""
        raise InputError(f"{name} {cause}has no map. Explain another model.")


def _reliance(
    model: Any, study: Study, observed: Any, seen: np.ndarray, scratch: Path
) -> pd.DataFrame | None:
    labels = pd.Series(observed, range(len(study)), dtype=object)  # all missing, where none were observed
    if is_classifier(model):
        targets = labels.map({str(name): code for code, name in enumerate(model.classes_)})
    else:
        targets = pd.to_numeric(labels, errors="coerce")
    known = np.flatnonzero(np.isfinite(targets.to_numpy(float)) & ~seen)
    if len(known) < MIN_SAMPLES or targets[known].nunique() < 2:
        return None
    study, values = study[known], targets[known].to_numpy(int if is_classifier(model) else float)
    dependence = Samples(study, values, model.task, "").dependence
    groups = dependence.enough_groups(MIN_SAMPLES)[1]
    outputs = rescored(model, study, outputs_of(model, study), scratch)
    segments = dependence.moments.segments if dependence.moments else None
    scored = Scored(
        values, groups, {name: predictions[None] for name, predictions in outputs.items()}, segments=segments
    )
    rows = reliance_rows(scored.averaged(combined(groups, dependence.units(values))), model.random_state)
    return pd.DataFrame(rows).assign(model=model.summary().name)[COLUMNS] if rows else None


def _seen(model: Estimator, study: Study, observed: Any, other_people: bool) -> np.ndarray:
    """For each sample, whether the model or a lender learned its label. Pre-training saw none."""
    lenders = model.lenders_ if isinstance(model, Borrowing) else []
    labelled = [part.trained_on_[0] for part in (model, *lenders)]
    is_of_events = observed and Samples(study, np.array(observed, str), "", "").dependence.changes_within_runs
    roles = () if other_people or is_of_events else ("person", "family")
    found = [record.has_scans(study) for record in labelled]
    found += [record.has_names(study, role) for record in labelled for role in roles]
    return np.asarray(np.any(found, axis=0))


def _lead(study: Study, seen: int) -> str:
    kind = "events" if sample_kind(study) == "events" else "scans"
    if not seen:
        return (
            f"This page explains the predictions for {len(study)} {kind} that the model was not trained on."
        )
    return (
        f"The model was trained on {seen} of these {len(study)} {kind}, or on their people or families, "
        "so this page may show what it memorised, and the reliance test leaves them out. Explain held-out "
        "people, or give --other-people if equal IDs are other people here."
    )
