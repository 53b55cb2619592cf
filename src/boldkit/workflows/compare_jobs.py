"""The fold jobs of a comparison: what identifies each, which are still to do, and what they will cost."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from joblib import cpu_count
from sklearn.base import clone

import boldkit
from boldkit.comparison.jobs import Fold, Job
from boldkit.comparison.lineup import ComparedModel
from boldkit.comparison.protocol import Protocol
from boldkit.comparison.resources import gpu_count
from boldkit.comparison.summary import SUMMARY, read_summary
from boldkit.core.estimator import OnDevice
from boldkit.errors import InputError
from boldkit.files import PathLike, digest
from boldkit.models.costs import (
    Cost,
    Size,
    cost_of,
    is_accelerated,
)
from boldkit.models.identity import mesh_key, model_identity
from boldkit.outputs import STATE


def plan_folds(
    model: ComparedModel,
    protocol: Protocol,
    threads: int,
    explain: bool,
    folder: Path,
    board: PathLike | None,
) -> list[Fold]:
    study, y, estimator = protocol.study, protocol.samples.y, model.estimator
    confounds = estimator.confounds_in(study)
    columns = [*estimator.label_columns(), *(confounds.columns if confounds else [])]
    columns += [study.column(name) for name in [estimator.get_params().get("same_stimulus")] if name]
    runs = {scan.name: scan for scan in study}
    designs = {
        name: digest([run.start_time, [[event.onset, event.duration] for event in run.events]])
        for name, run in runs.items()
    }
    # A scan's folder is named after its source and preparation.
    samples = [
        [
            scan.folder.name,
            scan.participant_id,
            scan.start,
            scan.stop,
            scan.tr,
            scan.unit,
            [run.folder.name for run in scan.alignment],
            scan.timing and scan.timing.is_modelled and [scan.event_number, designs[scan.name]],
            mesh_key(scan),
            *map(scan.labels.get, columns),
        ]
        for scan in study
    ]
    common = digest(
        [boldkit.__version__, model_identity(estimator), samples, protocol.samples.kind, model.joint_key]
    )
    jobs = []
    for split in protocol.splits:
        train = protocol.training_part(split, model.train_share)
        key = digest([common, split.repeat, train.tolist(), y[train].tolist(), split.test.tolist()])
        seeded = clone(model.joint or estimator).set_params(
            random_state=estimator.random_state + split.repeat - 1
        )
        where = folder / STATE / "jobs" / f"{model.name}-{key}"
        explains = explain and model.spec.has_map and split.repeat == 1
        logs = None if board is None else Path(board, model.name, f"{split.repeat}-{split.fold}").absolute()
        jobs.append(
            Fold(
                model=model.name,
                repeat=split.repeat,
                fold=split.fold,
                estimator=seeded,
                train=study[train],
                y=y[train],
                test=study[split.test],
                threads=threads,
                folder=where,
                explains=explains,
                tensorboard=logs,
            )
        )
    return jobs


def check_only_adds(folder: Path, work: Mapping[str, Sequence[Job]], scoring: str) -> None:
    """More models or more repeats lose nothing that is finished, and so need no --overwrite."""
    remedy = "Choose another --out, or replace it with --overwrite."
    if not (folder / SUMMARY).exists():
        return
    earlier = read_summary(folder)
    for name, keys in earlier["jobs"].items():
        if name not in work:
            raise InputError(
                f"{folder} holds a comparison with {name}. To keep it, name it in --models. {remedy}"
            )
        if earlier["scoring"] != scoring or not set(keys) <= {job.folder.name for job in work[name]}:
            raise InputError(f"{folder} holds results for {name} made from other data or settings. {remedy}")


def costs_to_come(
    lineup: Sequence[ComparedModel], work: Mapping[str, Sequence[Fold]], protocol: Protocol
) -> dict[str, list[Cost | None]]:
    """Of the jobs that are still to do. The controls take next to nothing."""
    costs = {}
    for model in (
        model
        for model in lineup
        if not model.spec.control and not (model.loan and model.loan.part == "borrowed")
    ):
        size = Size.of(protocol.study, model.estimator, len(protocol.samples.classes or [0]))
        costs[model.name] = [
            cost_of(model.estimator, size.times(len(job.train) / size.samples), job.threads)
            for job in work[model.name]
            if not job.is_done
        ]
    return costs


def default_processes(lineup: Sequence[ComparedModel], threads: int, scheduler: str | None) -> int:
    networks = [entry.estimator for entry in lineup if isinstance(entry.estimator, OnDevice)]
    if scheduler or any(model.devices > 1 for model in networks):
        return 1
    if any(map(is_accelerated, networks)):
        return max(gpu_count(), 1) if all(":" not in model.device for model in networks) else 1
    return max(1, cpu_count(only_physical_cores=False) // threads)
