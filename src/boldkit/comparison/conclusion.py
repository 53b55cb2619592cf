"""From the jobs that have ended to a comparison's tables, maps and summary."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from boldkit.comparison.confounds import added_value, confound_tests
from boldkit.comparison.explaining import FoldExplanation, reliance_over_folds
from boldkit.comparison.jobs import Fold, Job
from boldkit.comparison.lineup import ComparedModel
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
from boldkit.geometry import Atlas, Attribution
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
    tests = next(
        (
            {"count": own[-1].numbers.stop, "shuffled": own[0].shuffler.description}
            for own in shuffled.values()
        ),
        None,
    )
    explained = {
        compared.name: found
        for compared in lineup
        if compared.name in complete and (found := _explained(protocol, compared, work[compared.name], atlas))
    }
    finished = [compared for compared in lineup if compared.name in outputs]
    models = [compared for compared in finished if not compared.spec.control]
    suspects = [
        column for one in finished if one.name == "covariates" for column in one.estimator.label_columns()
    ]
    adjusted = [one.name for one in models if one.estimator.confounds_in(protocol.study)]
    people = people_scores(protocol, outputs, positive)
    tables = Tables(
        people=people[PEOPLE_COLUMNS],
        confounds=confound_tests(protocol, {one.name: outputs[one.name] for one in models}, suspects),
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


def _explained(
    protocol: Protocol, compared: ComparedModel, jobs: Sequence[Fold], atlas: Atlas | None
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

    own = compared.estimator.get_atlas()
    space = space_of(protocol.study, own or atlas)
    shared_regions = own is not None or protocol.study[0].grid is None
    mean, agreement = over_folds(attributions(), space, shared_regions)
    mean = located(mean, space, own or atlas, own)
    rows = [] if compared.spec.control else reliance_over_folds(protocol, compared.name, folds)
    return _Explained(mean, outline(mean, space) | {"agreement": agreement}, rows)
