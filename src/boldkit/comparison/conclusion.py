"""The last step of a comparison: gathering its finished jobs into scores, tables, maps and a summary."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from boldkit.comparison.confounds import added_value, confound_tests
from boldkit.comparison.explaining import FoldExplanation, reliance_over_folds
from boldkit.comparison.jobs import Fold, Job
from boldkit.comparison.lineup import ComparedModel
from boldkit.comparison.map_tests import MapTest
from boldkit.comparison.permutations import Permutations, with_p_values
from boldkit.comparison.protocol import Protocol
from boldkit.comparison.results import Tables, fold_table, gather, prediction_table, site_table
from boldkit.comparison.summary import summarise
from boldkit.comparison.within import PEOPLE_COLUMNS, people_scores
from boldkit.errors import warn
from boldkit.evaluation.description import cohort_table
from boldkit.evaluation.subgroups import subgroup_table
from boldkit.explaining import reliance
from boldkit.explaining.maps import located, over_folds, space_of
from boldkit.explaining.outline import outline
from boldkit.files import records
from boldkit.geometry import Atlas, Attribution, Space
from boldkit.models.specs import OF_REGIONS
from boldkit.scoring.tables import score_tables


@dataclass(frozen=True)
class _Explained:
    attribution: Attribution
    outline: dict[str, Any]
    reliance: list[dict[str, Any]]


def conclude(
    protocol: Protocol,
    lineup: Sequence[ComparedModel],
    work: Mapping[str, Sequence[Fold]],
    shuffled: Mapping[str, Sequence[Permutations]],
    failures: Mapping[Job, str],
    positive: int | None,
    atlas: Atlas | None,
    subgroups: Sequence[str],
) -> tuple[Tables, dict[str, Any]]:
    """A model that lacks a fold is not scored, since it has not met the same people as the others."""
    complete = {name: jobs for name, jobs in work.items() if all(job.is_scored for job in jobs)}
    if failures:
        warn(f"{len(failures)} jobs failed, of {', '.join(dict.fromkeys(job.model for job in failures))}.")
    outcomes = {name: [job.outcome() for job in jobs] for name, jobs in complete.items()}
    outputs = gather(protocol, outcomes)
    scored = protocol.scored(outputs, positive)
    scores, differences = score_tables(scored, protocol.seed)
    scores = with_p_values(scores, shuffled) if shuffled else scores
    scored_at = partial(protocol.scored, outputs, positive)
    tests: dict[str, Any] | None = next(
        (
            {"count": permutation_jobs[-1].numbers.stop, "shuffled": permutation_jobs[0].shuffler.description}
            for permutation_jobs in shuffled.values()
        ),
        None,
    )
    test = _map_tester(protocol, positive, tests["count"]) if tests else None
    explained = {
        model.name: found
        for model in lineup
        if model.name in complete and (found := _explained(protocol, model, work[model.name], atlas, test))
    }
    finished = [model for model in lineup if model.name in outputs]
    models = [model for model in finished if not model.spec.control]
    suspects = [
        column
        for model in finished
        if model.name == "covariates"
        for column in model.estimator.label_columns()
    ]
    adjusted = [model.name for model in models if model.estimator.confounds_in(protocol.study)]
    people = people_scores(protocol, outputs, positive)
    tables = Tables(
        people=people[PEOPLE_COLUMNS],
        confounds=confound_tests(protocol, {model.name: outputs[model.name] for model in models}, suspects),
        added_value=added_value(protocol, outputs, adjusted, positive, differences),
        scores=scores,
        differences=differences,
        predictions=prediction_table(protocol, outputs),
        folds=fold_table(protocol),
        cohort=cohort_table(protocol.study),
        sites=site_table(protocol, outputs, positive),
        subgroups=subgroup_table(protocol.study, subgroups, protocol.tested, scored_at, protocol.seed),
        failures=pd.DataFrame(
            [(job.model, job.repeat, job.fold, reason) for job, reason in failures.items()],
            columns=["model", "repeat", "fold", "reason"],
        ),
        reliance=pd.DataFrame(
            [{"model": name, **row} for name, found in explained.items() for row in found.reliance],
            columns=reliance.COLUMNS,
        ),
        maps={name: found.attribution for name, found in explained.items()},
    )
    return tables, summarise(protocol, lineup, outcomes, scored, tables) | {
        "people": records(people.drop(columns="participant_id").sort_values(["model", "metric", "value"])),
        "permutations": tests,
        "maps": {name: found.outline for name, found in explained.items()},
        "jobs": {name: [job.folder.name for job in jobs] for name, jobs in complete.items()},
    }


Tester = Callable[[ComparedModel, Space | None, Atlas | None, bool], MapTest]


def _map_tester(protocol: Protocol, positive: int | None, count: int) -> Tester:
    """Models that read the same places, among the same matches, share one test."""
    done: dict[object, MapTest] = {}

    def test(model: ComparedModel, space: Space | None, atlas: Atlas | None, with_edges: bool) -> MapTest:
        key = model.spec.name in OF_REGIONS, atlas and atlas.key, with_edges, protocol.matched.get(model.name)
        if key not in done:
            with warnings.catch_warnings(action="ignore"):  # the models have told of what is missing
                done[key] = MapTest.of(protocol, model, space, atlas, with_edges, positive, count)
        return done[key]

    return test


def _explained(
    protocol: Protocol, model: ComparedModel, jobs: Sequence[Fold], atlas: Atlas | None, test: Tester | None
) -> _Explained | None:
    first = [job for job in jobs if job.repeat == 1]
    if not all(job.is_explained for job in first):
        return None
    folds: list[FoldExplanation] = []

    def attributions() -> Iterator[Attribution]:
        """One at a time, since each holds a map for every class."""
        for job in first:
            fold = FoldExplanation.read(job.folder)
            folds.append(replace(fold, attribution=Attribution(None)))
            yield fold.attribution

    model_atlas = model.estimator.get_atlas()
    space = space_of(protocol.study, model_atlas or atlas)
    shared_regions = model_atlas is not None or protocol.study[0].grid is None
    mean, agreement = over_folds(attributions(), space, shared_regions)
    mean = located(mean, space, model_atlas or atlas, model_atlas)
    rows = [] if model.spec.control else reliance_over_folds(protocol, model.name, folds)
    described = outline(mean, space) | {"agreement": agreement}
    if test and not model.spec.control:
        with_edges = mean.edges is not None or protocol.samples.kind == "whole scans"
        found = test(model, space, model_atlas or atlas, with_edges)
        mean, described = found.added_to(mean), described | {"test": found.counts()}
    return _Explained(mean, described, rows)
