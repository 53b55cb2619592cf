"""Scoring a finished model on another cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.confounds.adjustment import Confounds
from boldkit.confounds.design import named_columns
from boldkit.confounds.matching import check_matched, matched_strata
from boldkit.core.estimator import Estimator
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError, recorded_warnings
from boldkit.evaluation.description import cohort_table, positive_class, stimulus_of, what_is_scored
from boldkit.evaluation.subgroups import subgroup_columns, subgroup_table
from boldkit.files import PathLike, records, write_json, write_table
from boldkit.loading import Data
from boldkit.models.identity import model_identity, study_identity
from boldkit.outputs import Output, output_folder
from boldkit.report.evaluation import EVALUATION, FORMAT_VERSION, write_evaluation_report
from boldkit.sampling import Samples, labelled
from boldkit.sampling.profile import warn_of_shifts
from boldkit.sampling.seen import Seen, check_unseen
from boldkit.scoring.curves import binned, curves
from boldkit.scoring.tables import Scored, score_tables
from boldkit.study import Study
from boldkit.text import heading, some
from boldkit.workflows.apply import opened, prediction_table, recentring, scans_for
from boldkit.workflows.recentring import Recentring
from boldkit.workflows.samples import lag_of

_FEWEST_GROUPS = 8
_TABLES = ("scores", "predictions", "subgroups", "cohort")
_WRITTEN = [EVALUATION, "report.html", *(f"{name}.tsv" for name in _TABLES)]


@dataclass(frozen=True)
class Evaluation:
    scores: pd.DataFrame
    predictions: pd.DataFrame
    subgroups: pd.DataFrame
    cohort: pd.DataFrame
    summary: dict[str, Any]


def evaluate(
    bundle: Estimator | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    target: str | None = None,
    groups: str | None = None,
    subgroups: Sequence[str] | str | None = None,
    reference: Data | None = None,
    allow_seen: bool = False,
    other_people: bool = False,
    seed: int = 0,
    device: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Evaluation:
    """Score a fitted model on new people. Returns `scores`, `predictions`, `subgroups` and `cohort`.

    Args:
        bundle: A fitted model, or its folder.
        data: As for `load_study`.
        out: The folder for the tables and the report.
        target: The column of the labels, if it is not named as the model's was.
        groups: The column whose groups the intervals resample: by default family, or else person.
        subgroups: Columns to score within, besides the site.
        reference: As for `predict`.
        allow_seen: Whether to accept people, families or moments that training had, which the report states.
        other_people: Whether IDs that the model was also trained on are other people here.
        seed: For the resamples.
        device, precision: Where a network runs.
        overwrite: Whether to replace the output of an earlier run.
        **study_options: For `load_study`. The scans are prepared as the training scans were.
    """
    model = opened(bundle, device, precision)
    if not isinstance(model, Supervised):
        raise InputError(
            "This model was trained without a target, so it has no score. Fit one with --target."
        )
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give 0 or more.")
    if out is not None:
        Output(Path(out), EVALUATION).reserve(_WRITTEN)
    scans = scans_for(model, data, study_options)
    samples = _samples(model, scans, target).grouped(groups)
    columns = subgroup_columns(samples.study, subgroups, list(filter(None, [samples.site_column])))
    seen = check_unseen(
        model.trained_on_, samples, "The model", allow_seen, other_people, accepts_other_runs=True
    )
    centre = recentring(model, reference, samples.study, study_options)
    found = _evaluated(model, samples, columns, seen, seed, centre)
    if out is not None:
        with output_folder(out, EVALUATION, overwrite) as output:
            output.spare(scans.sources, _WRITTEN)
            settings = [
                model_identity(model),
                study_identity(samples.study),
                samples.target,
                groups,
                columns,
                seed,
                other_people,
                centre and centre.shift.tolist(),
            ]
            if output.claim(settings):
                with output.staged() as folder:
                    write_json(folder / EVALUATION, found.summary)
                    for name in _TABLES:
                        write_table(folder / f"{name}.tsv", getattr(found, name))
                    write_evaluation_report(folder)
    return found


def _samples(model: Supervised, study: Study, target: str | None) -> Samples:
    """With the labels spelled as the model's classes are."""
    record: Mapping[str, Any] = model.target_ or {}
    if not (target := target or record.get("column")):
        raise InputError("This model does not record its target's column. Name it with --target.")
    if target == record.get("column") and any(scan.events and scan.onset is None for scan in study):
        target = f"{'events' if record['events'] else 'participants'}.{target}"
    samples = labelled(study, target, task=model.task, lag=lag_of(model))
    if model.task == "regression":
        return samples
    known = {heading(str(name)): str(name) for name in model.classes_}
    if strange := sorted({label for label in samples.y.tolist() if heading(label) not in known}):
        raise InputError(
            f"{study.heading(samples.target)} holds {some(strange)}, and the model knows only "
            f"{some(known.values())}. Spell the classes alike, or leave those people out with --select."
        )
    return replace(samples, y=np.array([known[heading(label)] for label in samples.y.tolist()]))


def _removed(model: Supervised, study: Study) -> Confounds | None:
    """What the model is said to be free of. A cohort from one site needs no column for it."""
    covariates = tuple(map(study.column, named_columns(model.adjust)))
    sites = [
        column for column in study.labels if model.harmonize and heading(column) == heading(model.harmonize)
    ]
    site = next(iter(sites), model.harmonize and study.role("site"))
    return Confounds(covariates, site) if covariates or site else None


def _evaluated(
    model: Supervised, samples: Samples, columns: list[str], seen: Seen, seed: int, centre: Recentring | None
) -> Evaluation:
    record: Mapping[str, Any] = model.target_ or {}
    study, name = samples.study, model.summary().name
    with recorded_warnings() as cautions:
        predictions = prediction_table(model, study, samples.y, centre)
        if "profile" in record:
            warn_of_shifts(record["profile"], replace(samples, study=model.timed(study)))
    classes = list(map(str, model.classes_)) if model.task == "classification" else None
    if classes:  # the cohort may lack some of the model's
        samples = replace(samples, known_classes=classes)
    outputs = predictions[[f"p_{label}" for label in classes] if classes else "predicted"].to_numpy(float)
    positive, confounds = positive_class(classes, record.get("positive")), _removed(model, study)
    strata = {name: matched_strata(samples, confounds)} if confounds else {}
    dependence = samples.dependence
    is_about_these = seen.other_runs or (dependence.is_timed and not dependence.groups.max())
    grouped_by, groups = dependence.enough_groups(_FEWEST_GROUPS if is_about_these else 0)
    design: dict[str, Any] = {
        "overlapping": False,
        "strata": strata,
        "groups": groups,
        "knows_people": bool(seen.other_runs),
    }

    def scored_at(rows: np.ndarray) -> Scored:
        return samples.scored({name: outputs[None]}, positive, rows, **design)

    scored = scored_at(everyone := np.arange(len(study)))
    if confounds:
        check_matched(samples, confounds, scored, name)
    scores = score_tables(scored, seed)[0].drop(columns="sd")
    subgroups = subgroup_table(study, columns, everyone, scored_at, seed).drop(columns="sd")
    drawn = curves(scored, name) if classes else binned(scored.observed, scored.outputs[name])
    described = {
        "kind": name,
        "control": False,
        "seconds": [0.0],
        "matched_on": confounds and confounds.columns,
    }
    summary = {
        "format_version": FORMAT_VERSION,
        "version": version("boldkit"),
        "target": samples.target,
        "headings": {column: study.heading(column) for column in study.labels},
        "classes": classes,
        "classes_present": len(set(samples.y)) if classes else None,
        "positive": classes[positive or 0] if classes else None,
        "scored": what_is_scored(samples, everyone, len(scored.observed)),
        "n_scored": len(scored.observed),
        "n_people": len(set(samples.dependence.people)),
        "n_groups": len(set(groups)),
        "grouped_by": grouped_by,
        "repeats": 1,
        "stimulus": stimulus_of(samples),
        "seen_people": seen.people,
        "other_runs": seen.other_runs,
        "seen_moments": seen.moments,
        "seen_unchecked": seen.is_unchecked,
        "reference": centre and {"people": centre.n_people, "assumed": centre.assumed},
        "left_out": len(study.excluded),
        "cautions": cautions,
        "models": {name: described | drawn},
        "scores": records(scores),
        "subgroups": records(subgroups),
    }
    return Evaluation(scores, predictions, subgroups, cohort_table(study), summary)
