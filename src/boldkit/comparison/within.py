"""A model for each person, cross-validated between that person's runs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from boldkit.comparison.protocol import DEFAULT_FOLDS, Protocol, Split, check_counts, plan
from boldkit.errors import InputError, warn
from boldkit.sampling import Samples
from boldkit.sampling.dependence import PERSON, RUNS
from boldkit.sampling.kinds import run_of_map
from boldkit.scoring.tables import score_tables
from boldkit.study import Exclusion, Study
from boldkit.text import heading, some

PEOPLE_COLUMNS = ["participant_id", "model", "metric", "value"]


def check_within(within: str | None, cv: Any) -> None:
    if within is not None and heading(within) not in ("participant", PERSON):
        raise InputError(f"--within is '{within}', but can only be participant.")
    if within and cv is not None:
        raise InputError("cv splits the whole study, so --within cannot apply. Give only one of them.")


def plan_within(
    samples: Samples, *, folds: int | None, groups: str | None, leave_out: str | None, repeats: int, seed: int
) -> Protocol:
    """Each person's own folds, numbered one after the other. Whoever cannot have any is left out."""
    check_counts(folds, None, repeats, seed)
    study, shown = samples.study, samples.study.heading(samples.target)
    if not samples.dependence.changes_within_people:
        raise InputError(
            f"Most people have one value of {shown}, so their own scans teach nothing. Drop --within."
        )
    if groups and leave_out:
        raise InputError(
            "With --within, --groups and --leave-out each say what a fold holds. Give one of them."
        )
    if leave_out:
        study = (samples := samples.with_value_of(study.column(leave_out))).study
    column = study.column(named) if (named := groups or leave_out) else RUNS
    if column == RUNS and samples.dependence.are_maps and not all(map(run_of_map, study)):
        raise InputError("Maps of one run share its noise. Give each map's run in the manifest's column run.")
    rows_of = pd.Series(samples.y).groupby(samples.dependence.people).indices.values()
    people = [(rows, replace(samples.at(rows), grouped_by=column)) for rows in rows_of]
    # A few short runs often agree by chance. A design that repeats its order does so for most people.
    if np.mean([person_samples.dependence.moments is not None for _, person_samples in people]) < 0.5:
        people = [(rows, replace(person_samples, may_share_course=False)) for rows, person_samples in people]
    planned = []
    lost: dict[str, Exclusion] = {}
    for rows, person_samples in people:
        try:
            planned.append((rows, _plan_of(person_samples, folds, bool(leave_out), repeats, seed)))
        except InputError as error:
            lost |= {
                scan.name: Exclusion(scan.participant_id, scan.name, str(error))
                for scan in person_samples.study
            }
    reasons = list({f"{exclusion.participant_id} {exclusion.reason}": None for exclusion in lost.values()})
    if not planned:
        raise InputError(f"Nobody can have a model of their own: {some(reasons, 3)}.")
    if reasons:
        warn(f"Left out of --within: {some(reasons, 5)}.")
    kept = samples.at(np.concatenate([rows for rows, _ in planned]))
    kept = replace(kept, study=Study(kept.study, [*study.excluded, *lost.values()]))
    _mention_missing_classes(kept)
    return _joined(kept, [protocol for _, protocol in planned], column)


def _plan_of(samples: Samples, folds: int | None, leaves_one_out: bool, repeats: int, seed: int) -> Protocol:
    """The errors complete a sentence about the person."""
    count, what = (
        samples.groups.max() + 1,
        "run" if samples.grouped_by == RUNS else samples.study.heading(samples.dependence.grouped_by),
    )
    if count < 2:
        raise InputError(f"has one {what}, and needs another to test on")
    spread = pd.Series(samples.groups).groupby(samples.y).nunique().reindex(samples.classes, fill_value=0)
    if samples.classes and spread.min() < 2:
        raise InputError(
            f"has '{spread.idxmin()}' in {'only one' if spread.min() else 'no'} {what}, and needs it in two"
        )
    try:
        return plan(
            samples,
            folds=count if leaves_one_out else min(folds or DEFAULT_FOLDS, count),
            repeats=repeats,
            seed=seed,
        )
    except InputError as error:
        raise InputError(f"cannot be split ({error})") from None


def _mention_missing_classes(samples: Samples) -> None:
    by_run = pd.Series(samples.y).groupby(samples.dependence.runs)
    if samples.classes and by_run.nunique().median() == len(samples.classes):
        lacks = [
            f"{samples.study[int(rows[0])].name} has no '{absent[0]}'"
            for rows in by_run.indices.values()
            if (absent := sorted(set(samples.classes) - set(samples.y[rows])))
        ]
        if lacks:
            warn(f"{some(lacks, 3)}. That class is learned and scored in the person's other runs.")


def _joined(samples: Samples, protocols: list[Protocol], column: str) -> Protocol:
    if len(protocols) == 1:  # with no people to resample, the intervals are those of the runs
        return replace(
            protocols[0], samples=replace(protocols[0].samples, study=samples.study), within=column
        )
    firsts, splits = np.cumsum([0, *(len(protocol.samples) for protocol in protocols)]), []
    for repeat in range(1, protocols[0].repeats + 1):
        parts = [
            (first + split.train, first + split.test)
            for first, protocol in zip(firsts, protocols, strict=False)
            for split in protocol.splits
            if split.repeat == repeat
        ]
        splits += [Split(repeat, fold, *part) for fold, part in enumerate(parts, start=1)]
    most, is_crossed = (
        max(protocol.n_group_folds for protocol in protocols),
        any(protocol.is_crossed for protocol in protocols),
    )
    return Protocol(
        samples, None, splits, protocols[0].seed, most, False, is_crossed=is_crossed, within=column
    )


def people_scores(
    protocol: Protocol, outputs: Mapping[str, np.ndarray], positive: int | None
) -> pd.DataFrame:
    """Each person's scores. Runs are too few to resample, so `low` comes from their blocks of trials."""
    dependence, tables = protocol.samples.dependence, []
    parts = dependence.blocks if dependence.is_timed else np.arange(len(protocol.study))
    for rows in pd.Series(parts).groupby(dependence.people).indices.values() if protocol.within else ():
        scored = protocol.scored(outputs, positive, rows, groups=parts, is_by_person=False)
        table = score_tables(replace(scored, segments=None), protocol.seed, paired=False)[0]
        tables.append(table.assign(participant_id=protocol.study[int(rows[0])].participant_id))
    columns = [*PEOPLE_COLUMNS, "low"]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
