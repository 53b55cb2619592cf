"""`comparison.json`: what the report needs beside the scores, which names no person."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.comparison.jobs import Outcome
from boldkit.comparison.lineup import ComparedModel
from boldkit.comparison.protocol import Protocol
from boldkit.comparison.results import Tables
from boldkit.core.registry import spec_of
from boldkit.errors import InputError
from boldkit.evaluation.demographics import demographics
from boldkit.evaluation.description import stimulus_of, what_is_scored
from boldkit.features.regions import OnRegions
from boldkit.files import PathLike, read_stored, records
from boldkit.models.controls import acquisition_columns
from boldkit.readers.records import kind_of_reason
from boldkit.sampling.kinds import WITHOUT_FRAMES, timeless
from boldkit.scoring.curves import binned, curves
from boldkit.scoring.tables import Scored

SUMMARY = "comparison.json"
FORMAT_VERSION = 3
_REPORTED = (
    "scores",
    "differences",
    "sites",
    "subgroups",
    "confounds",
    "added_value",
    "failures",
    "reliance",
)


def read_summary(folder: PathLike) -> dict[str, Any]:
    path = Path(folder, SUMMARY)
    if not path.is_file():
        raise InputError(f"{folder} has no {SUMMARY}. Give a folder that `boldkit compare` wrote.")
    summary = read_stored(path, FORMAT_VERSION)
    for migrate in (_from_format_1, _from_format_2)[summary["format_version"] - 1 :]:
        migrate(summary)
    summary["format_version"] = FORMAT_VERSION
    return summary


def _from_format_1(summary: dict[str, Any]) -> None:
    """It knew only boldkit's own models, and told in how many folds linear parts stood in for `tff`."""
    for model in summary["models"].values():
        spec, folds = spec_of(model["kind"]), len(model["seconds"])
        details = [spec.summary]
        if count := model.pop("folds_not_finetuned"):
            details.append(
                f"with a linear head on the encoded frames in its place in {count} of {folds} folds"
            )
        if count := model.pop("folds_with_maps"):
            details.append(
                f"beside a linear model of the mean image or amplitude in {count} of {folds} folds"
            )
        model |= {"description": ", ".join(details), "citations": dict(spec.citations), "made_by": spec.name}
        model |= {"beside": None, "removed": None}
    added: dict[str, Any] = {
        "splitter": None,
        "permutations": None,
        "subgroups": [],
        "confounds": [],
        "added_value": [],
        "headings": {},
        "within_folds": False,
        "within_sites": False,
    }
    summary.update(added)


def _from_format_2(summary: dict[str, Any]) -> None:
    """It held no moments out, and scored adjusted models among everybody."""
    for model in summary["models"].values():
        model |= {"matched_on": None, "seen_moments": False, "seen_unchecked": False, "loan": None}
    if summary["permutations"]:
        summary["permutations"]["shuffled"] += " within each fold"
    summary.update(
        stimulus=None,
        splits_runs=False,
        lacks_motion=False,
        within=None,
        align_on=None,
        within_people=False,
        crossed=False,
        people=[],
        demographics=[],
        timeless="",
    )


def summarise(
    protocol: Protocol,
    lineup: Sequence[ComparedModel],
    outcomes: Mapping[str, Sequence[Outcome]],
    scored: Scored,
    tables: Tables,
) -> dict[str, Any]:
    study, samples, classes = protocol.study, protocol.samples, protocol.samples.classes
    dependence = samples.dependence
    return {
        "format_version": FORMAT_VERSION,
        "versions": {name: version(name) for name in ("boldkit", "torch", "scikit-learn", "nilearn")},
        "target": protocol.samples.target,
        "headings": {
            column: study.heading(column) for column in study.labels if study.heading(column) != column
        },
        "task": protocol.samples.task,
        "classes": classes,
        "positive": classes[scored.positive] if classes and scored.positive is not None else None,
        "class_counts": np.bincount(scored.observed).tolist() if classes else None,
        "scored": what_is_scored(samples, protocol.tested, len(scored.observed)),
        "n_scored": len(scored.observed),
        "n_people": len(set(dependence.people)),
        "n_scans": len(set(dependence.runs)),
        "n_groups": len(set(samples.groups)),
        "grouped_by": dependence.grouped_by,
        "people_split": dependence.splits_people,
        "splits_runs": dependence.splits_runs,
        "stimulus": stimulus_of(samples),
        "lacks_motion": samples.kind not in WITHOUT_FRAMES
        and set(acquisition_columns(study)) <= {study.role("site")},
        "within": protocol.within,
        "within_people": scored.knows_people and scored.people is not None,
        "crossed": protocol.is_crossed,
        "leave_out": protocol.leave_out,
        "splitter": protocol.splitter,
        "within_folds": scored.folds_of(0) is not None,
        "within_sites": scored.left_out and scored.folds_of(0) is not None,
        "site_column": protocol.site_column,
        "folds": protocol.n_group_folds,
        "repeats": protocol.repeats,
        "seed": protocol.seed,
        "preparation": dict(study[0].preparation),
        "timeless": timeless(study),
        "demographics": demographics(samples, acquisition_columns(study)),
        "excluded": dict(Counter(map(kind_of_reason, tables.cohort["reason"]))),
        "models": {
            model.name: _model(model, outcomes.get(model.name, []), scored, protocol) for model in lineup
        },
        **{name: records(getattr(tables, name)) for name in _REPORTED},
    }


def _model(
    model: ComparedModel, outcomes: Sequence[Outcome], scored: Scored, protocol: Protocol
) -> dict[str, Any]:
    estimator, images = model.estimator, protocol.study[0].grid is not None
    units = protocol.samples.dependence.units(protocol.samples.y)
    parts = [protocol.training_part(split, model.train_share) for split in protocol.splits]
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.settings)
    described = {
        "kind": model.spec.name,
        "made_by": model.spec.name,
        "beside": model.spec.beside,
        "description": model.spec.summary,
        "citations": dict(model.spec.citations),
        "family": model.family,
        "control": model.spec.control,
        "preset": estimator.preset,
        "train_share": model.train_share,
        "n_trained": float(np.mean([len(set(units[part])) for part in parts])),
        "convergence": _convergence([outcome.validation_losses for outcome in outcomes]),
        "init": estimator.starting_model() is not None,
        "loan": model.loan and asdict(model.loan),
        "seen_people": model.seen.people,
        "seen_moments": model.seen.moments,
        "seen_unchecked": model.seen.is_unchecked,
        "matched_on": matched.columns if (matched := protocol.matched.get(model.name)) else None,
        "columns": estimator.label_columns() if model.spec.control else None,
        "regions": None,
        "removed": asdict(confounds) if (confounds := estimator.confounds_in(protocol.study)) else None,
        "adjusts_scans": estimator.adjusts_scans,
        "seconds": [outcome.seconds for outcome in outcomes],
        "settings": {key: sorted({outcome.settings.get(key, "n/a") for outcome in outcomes}) for key in keys},
        "warnings": sorted({message for outcome in outcomes for message in outcome.warnings}),
    }
    if isinstance(estimator, OnRegions):
        described["regions"] = "series" if not images else "learned" if estimator.atlas is None else "atlas"
    if outcomes:
        outputs = scored.outputs[model.name]
        described |= (
            binned(scored.observed, outputs) if scored.positive is None else curves(scored, model.name)
        )
    return described


def _convergence(folds: Sequence[list[float]]) -> list[list[float]]:
    """For each epoch, the quartiles of the folds' losses."""
    epochs = max(map(len, folds), default=0)
    padded = [np.pad(losses, (0, epochs - len(losses)), "edge") for losses in folds if losses]
    return np.quantile(padded, [0.25, 0.5, 0.75], axis=0).T.tolist() if padded else []
