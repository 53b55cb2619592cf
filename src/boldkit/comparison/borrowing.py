"""Borrowing in a comparison: each model with the borrowed ones, beside its own people alone and theirs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from boldkit import __version__
from boldkit.comparison.jobs import Job
from boldkit.comparison.lineup import ComparedModel, Loan, check_names
from boldkit.core.bundle import load, save_bundle
from boldkit.core.keeping import resumable
from boldkit.core.supervised import Supervised
from boldkit.files import digest, write_json
from boldkit.models.borrowing import Borrowing, predicts_alike
from boldkit.models.external import External
from boldkit.models.identity import model_identity, study_identity
from boldkit.sampling import Samples
from boldkit.sampling.seen import Seen
from boldkit.study import Study


@dataclass(frozen=True, eq=False, kw_only=True)
class Lending(Job):
    """The one fit to the borrowed people, which every fold, repeat and shuffle then uses."""

    train: Study
    y: np.ndarray

    def __str__(self) -> str:
        return f"{self.model}, the borrowed people"

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    def _read(self) -> object:
        return self.seconds, load(self.bundle)

    def _work(self) -> None:
        started = time.perf_counter()
        with resumable(self.folder / "checkpoints"):
            save_bundle(clone(self.estimator).fit(self.train, self.y), self.bundle)
        write_json(self.folder / "outcome.json", {"seconds": time.perf_counter() - started})


def with_borrowing(
    lineup: Sequence[ComparedModel],
    lab: Samples,
    cohort: Samples | None,
    inits: Sequence[Supervised],
    seen: Seen,
    folder: Path,
    threads: int,
) -> tuple[list[ComparedModel], list[Lending]]:
    """Three rows for each model that borrows, and the jobs that must be done before theirs."""
    rows = []
    jobs: dict[str, Lending] = {}
    for model in lineup:
        lenders: list[Any] = [] if model.takes_pretraining else list(inits)
        if model.spec.control or not (cohort or lenders):
            rows.append(model)
            continue
        are_alike, keys = [predicts_alike(init, lab) for init in lenders], list(map(model_identity, lenders))
        n_inits, people = len(lenders), sum(init.trained_on_[0].n_people for init in lenders)
        if cohort:
            people += len(set(cohort.dependence.people))
            fitted_to = [
                __version__,
                model_identity(model.estimator),
                study_identity(cohort.X),
                cohort.y.tolist(),
            ]
            keys.append(key := digest(fitted_to))
            if isinstance(model.estimator, External):  # which no bundle can hold
                lenders.append(clone(model.estimator).fit(cohort.X, cohort.y))
            else:
                job = Lending(
                    model=model.name,
                    estimator=model.estimator,
                    train=cohort.X,
                    y=cohort.y,
                    threads=threads,
                    folder=folder / f"borrowed-{key}",
                )
                lenders.append(jobs.setdefault(key, job).bundle)
            are_alike.append(True)
        both = Borrowing.around(model.estimator, lenders, are_alike)
        parts = {"both": both, "own": None, "borrowed": clone(both).set_params(uses_own=False)}
        for part, joint in parts.items():
            rows.append(
                replace(
                    model,
                    name=model.name if part == "both" else f"{model.name}-{part}",
                    family=digest([model.family, part]),
                    loan=Loan(model.name, part, people, n_inits, bool(cohort), not all(are_alike)),
                    joint=joint,
                    joint_key=joint and digest([keys, are_alike, part]),
                    seen=model.seen.joined(seen) if joint else model.seen,
                )
            )
    check_names(rows)
    return rows, list(jobs.values())
