"""Permutation tests: the first repeat's cross-validation, done again with shuffled labels."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from boldkit.comparison.jobs import Fold, Job
from boldkit.comparison.protocol import Protocol, lacking
from boldkit.core.estimator import OnDevice
from boldkit.core.supervised import Supervised
from boldkit.errors import BoldkitWarning, InputError, warn
from boldkit.files import digest, read_json, write_json
from boldkit.sampling.shuffling import Shuffler, shuffler_of
from boldkit.scoring.metrics import ERRORS
from boldkit.study import Study

MAX_PERMUTATIONS = 100_000
_TIE = 1e-9
_ATTEMPTS = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Permutations(Job):
    """Some of one model's permutations, over all folds. It keeps their scores, and no predictions."""

    protocol: Protocol
    shuffler: Shuffler
    positive: int | None
    numbers: range

    def __str__(self) -> str:
        return f"{self.model}, permutations {self.numbers[0] + 1} to {self.numbers[-1] + 1}"

    def scores(self) -> pd.DataFrame:
        return pd.DataFrame(read_json(self.folder / "outcome.json")["scores"], dtype=float)

    def _work(self) -> None:
        started = time.perf_counter()
        orders = [trainable_order(self.protocol, self.shuffler, number) for number in self.numbers]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BoldkitWarning)  # the real labels' fits have given them
            scores = null_scores(self.model, self.estimator, self.protocol, orders, self.positive)
        write_json(self.folder / "outcome.json", {"seconds": time.perf_counter() - started, "scores": scores})


def shuffler_for(protocol: Protocol, model: str, positive: int | None) -> Shuffler:
    """Folds that are too small to score within, as of one person each, are too small to shuffle within."""
    folds, is_within = protocol.folds[0], protocol.scored({}, positive).folds_of(0) is not None
    return shuffler_of(
        protocol.samples.dependence, folds if is_within else folds.clip(max=1), protocol.strata.get(model)
    )


def trainable_order(protocol: Protocol, shuffler: Shuffler, number: int) -> np.ndarray:
    """A shuffle that, as the real labels do, leaves every class in every training set."""
    samples = protocol.samples
    for attempt in range(_ATTEMPTS):
        order = shuffler.order([protocol.seed, 2, number, attempt])
        if not any(lacking(samples, order[split.train]) for split in protocol.splits):
            return order
    return np.arange(len(samples))


def null_scores(
    name: str, estimator: Supervised, protocol: Protocol, orders: Sequence[np.ndarray], positive: int | None
) -> list[dict[str, float | None]]:
    """The metrics of a cross-validation for each order of the labels."""
    outputs = np.zeros((len(orders), *protocol.output_shape))
    for split in protocol.splits:
        refit = _refitter(estimator, protocol.study[split.train], protocol.study[split.test])
        for predictions, order in zip(outputs, orders, strict=True):
            predictions[split.test] = refit(protocol.samples.y[order][split.train])
    scores = []
    for predictions, order in zip(outputs, orders, strict=True):
        scored = protocol.scored({name: predictions[None]}, positive, order=order)
        metrics = scored.metrics(name, np.ones((1, len(scored.observed))))
        scores.append({key: None if np.isnan(value) else value.item() for key, value in metrics.items()})
    return scores


def _refitter(estimator: Supervised, train: Study, test: Study) -> Callable[[np.ndarray], np.ndarray]:
    """The timing of events is chosen from the labels, and so anew for each shuffle."""
    if alignment := estimator.learn_alignment(train):
        train, test = alignment.apply(train), alignment.apply(test)
    if (search := estimator.timing_search(train)) is None:
        return estimator.refitter(train, test)
    at = cache(lambda timing: estimator.refitter(estimator.cut(train, timing), estimator.cut(test, timing)))
    return lambda y: at(search(y))(y)


def check_count(count: int) -> None:
    if not isinstance(count, int | np.integer) or not 0 <= count <= MAX_PERMUTATIONS:
        raise InputError(f"--permutations is {count!r}. Give a whole number from 0 to {MAX_PERMUTATIONS:,}.")


def permutation_jobs(
    work: Mapping[str, Sequence[Fold]], protocol: Protocol, positive: int | None, count: int
) -> dict[str, list[Permutations]]:
    """For each of these models. More permutations later keep the whole blocks that are done."""
    if not count:
        return {}
    if count < 19:
        warn(f"With {count} permutations no p can reach 0.05. Give 19 or more, and for a paper 1,000.")
    first = replace(protocol, splits=[split for split in protocol.splits if split.repeat == 1])
    samples, jobs = first.samples, {}
    for model, folds in work.items():
        strata, shuffler = first.strata.get(model), shuffler_for(first, model, positive)
        if all(
            (samples.y[trainable_order(first, shuffler, trial)] == samples.y).all() for trial in range(20)
        ):
            raise InputError(
                f"Shuffling labels {shuffler.description} changes none, so a permutation test could find "
                "nothing. Give fewer --folds, or drop --permutations."
            )
        like, size = folds[0], _block_size(folds[0].estimator, first)
        common = [[job.folder.name for job in folds if job.repeat == 1], samples.groups.tolist(), positive]
        common.append(None if strata is None else strata.tolist())
        jobs[model] = [
            Permutations(
                model=model,
                estimator=like.estimator,
                threads=like.threads,
                folder=like.folder.with_name(f"{model}-shuffled-{digest([common, numbers])}"),
                protocol=first,
                shuffler=shuffler,
                positive=positive,
                numbers=numbers,
            )
            for numbers in (range(start, min(start + size, count)) for start in range(0, count, size))
        ]
    return jobs


def with_p_values(scores: pd.DataFrame, jobs: Mapping[str, Sequence[Permutations]]) -> pd.DataFrame:
    """The share of permutations, the real labels among them, that score at least as well."""
    nulls = {
        model: pd.concat(job.scores() for job in model_jobs)
        for model, model_jobs in jobs.items()
        if all(job.is_done for job in model_jobs)
    }

    def p(model: str, metric: str, value: float) -> float:
        if model not in nulls or np.isnan(value):
            return np.nan
        lead = (value - nulls[model][metric]) * (-1 if metric in ERRORS else 1)
        return float((1 + np.sum(~(lead > _TIE * abs(value)))) / (1 + len(lead)))

    return scores.assign(p=[p(*row) for row in scores[["model", "metric", "value"]].itertuples(index=False)])


def _block_size(estimator: Supervised, protocol: Protocol) -> int:
    """Large where a block learns its features only once, as long as its outputs stay small."""
    if not estimator.has_fast_refit:
        return 1 if isinstance(estimator, OnDevice) else 10
    return int(np.clip(20_000_000 // np.prod(protocol.output_shape), 1, 500))
