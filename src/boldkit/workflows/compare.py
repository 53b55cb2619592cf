"""From data on disk to a comparison's tables and report."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from boldkit.comparison.borrowing import with_borrowing
from boldkit.comparison.conclusion import conclude
from boldkit.comparison.jobs import Job
from boldkit.comparison.lineup import make_lineup
from boldkit.comparison.naming import Models, Settings, is_registered, named_models
from boldkit.comparison.permutations import check_count, permutation_jobs
from boldkit.comparison.protocol import plan
from boldkit.comparison.results import TABLES
from boldkit.comparison.runners import Runner, runner
from boldkit.comparison.summary import SUMMARY
from boldkit.comparison.within import check_within, plan_within
from boldkit.confounds.checking import checked_confounds
from boldkit.core.keeping import check_tensorboard
from boldkit.errors import InputError
from boldkit.evaluation.description import positive_class
from boldkit.evaluation.subgroups import subgroup_columns
from boldkit.explaining.maps import check_atlas
from boldkit.explaining.stored import FILES
from boldkit.files import PathLike, digest, write_json
from boldkit.geometry import Atlas
from boldkit.launcher import launched_rank
from boldkit.loading import Data
from boldkit.loading.studies import load_if
from boldkit.models.costs import (
    announce,
    processes_that_fit,
    refuse_early,
)
from boldkit.models.identity import is_tracked
from boldkit.models.specs import CONTROLS
from boldkit.outputs import STATE, check_spares, output_folder
from boldkit.progress import console
from boldkit.report.comparison import write_comparison_report
from boldkit.report.results import Comparison
from boldkit.sampling import labelled
from boldkit.sampling.alignment_scans import AlignOn, spelled, with_alignment_scans
from boldkit.sampling.provenance import Provenance
from boldkit.sampling.seen import check_unseen
from boldkit.workflows.apply import regions_of
from boldkit.workflows.borrowing import borrowed_samples, opened_inits
from boldkit.workflows.compare_jobs import check_only_adds, costs_to_come, default_processes, plan_folds

_WRITTEN = ["report.html", *(f"{name}.tsv" for name in TABLES)]


def compare(
    data: Data,
    target: str,
    models: Models,
    out: PathLike | None = None,
    *,
    task: str | None = None,
    lag: float | None = None,
    classes: Sequence[str] | None = None,
    positive: str | None = None,
    folds: int | None = None,
    groups: str | None = None,
    leave_out: str | None = None,
    cv: Any = None,
    within: str | None = None,
    repeats: int = 1,
    covariates: Sequence[str] | str | None = None,
    adjust: Sequence[str] | str | None = None,
    harmonize: str | None = None,
    align_on: AlignOn | None = None,
    same_stimulus: str | None = None,
    permutations: int = 0,
    subgroups: Sequence[str] | str | None = None,
    settings: Settings | None = None,
    preset: str = "default",
    seed: int = 0,
    atlas: Any = None,
    init: Any = None,
    also_train_on: Data | None = None,
    allow_seen: bool = False,
    other_people: bool = False,
    explain: bool = False,
    device: str = "auto",
    devices: int = 1,
    precision: str = "auto",
    jobs: int | None = None,
    threads: int = 1,
    scheduler: str | None = None,
    tensorboard: PathLike | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Comparison:
    """Cross-validate models and controls on the same folds. Called again with the same `out`, it resumes.

    A job that fails is listed in the result's `failures`, and the other models finish.

    Args:
        data: As for `load_study`.
        target: The column of the labels, or of the events, to predict.
        models: Names, variants such as `"no-l1=tff"`, and `"mine=package.module:name"`. Or a dictionary
            from your own names to those, or to scikit-learn estimators, whose `X` is a list of samples.
        out: The folder for the tables and the report. Without one nothing is kept.
        task, lag, classes: As for `samples`.
        positive: The class to detect.
        folds, repeats: How many folds, 5 by default, and how often they are dealt.
        groups: The column whose groups are never split: by default family, or else person.
        leave_out: A column, such as site, each of whose values is one fold.
        cv: A scikit-learn splitter to make the folds, or pairs of positions among the `samples`.
        within: "participant", for a model of each person's own, cross-validated by run.
        covariates: The columns of that control: by default site and motion.
        adjust, harmonize: Covariates, and a site column, to remove inside each training fold.
        align_on: Scans of a stimulus that everyone met, as in "task=movie", to align people on.
        same_stimulus: For TFF's pre-training: a column whose equal values mark scans of one stimulus.
        permutations: How often to do the cross-validation again with shuffled labels, for a `p` in `scores`.
        subgroups: Columns, such as sex, to also score within.
        settings: Each model's parameters by its name, as in `{"tangent": {"penalty": 1}}`.
        preset, seed, atlas, device, devices, precision: For every model that takes them.
        init: A fitted model or its bundle, or a list of them. `tff` starts from a pre-trained TFF, and the
            other models borrow the predictions of models that have a target.
        also_train_on: DATA of labelled people, whom every model also learns from and is never tested on.
        allow_seen: Whether to accept an `init` that has seen test people.
        other_people: Whether equal IDs in DATA, in `also_train_on` and in `init` are different people.
        explain: Whether to add maps and the reliance test, from the held-out scans of the first repeat.
        jobs, threads: Processes, by default as many as the cores allow, and the threads of each.
        scheduler: A Dask scheduler's address, or "slurm".
        tensorboard: A folder to log every training's losses to.
        overwrite: Whether to compute everything again, and replace the results that are there.
        **study_options: For `load_study`.
    """
    check_tensorboard(tensorboard)
    check_count(permutations)
    check_within(within, cv)
    if (align_on := spelled(align_on)) and within:
        raise InputError("A person's own model needs no alignment. Drop --align-on, or --within.")
    if launched_rank() is not None:
        raise InputError("compare shares out its own work. Start one task, with --jobs or --scheduler slurm.")
    settings = dict(settings or {})
    slurm = settings.pop("slurm", {})
    kinds = named_models(models, settings)
    if threads < 1 or (jobs is not None and jobs < 1 and jobs != -1):
        raise InputError(f"--jobs is {jobs} and --threads is {threads}. Each must be 1 or more.")
    inits = opened_inits(init, [kind for kind in kinds.values() if kind not in CONTROLS])
    align_on = align_on or inits.align_on
    if within and (inits.lenders or also_train_on is not None):
        raise InputError("--within fits each person alone, so nothing is borrowed. Drop one of the two.")
    atlas = None if atlas is None else Atlas.read(atlas)
    shared = {
        "atlas": atlas,
        "preset": preset,
        "random_state": seed,
        "device": device,
        "devices": devices,
        "precision": precision,
    }
    written = _WRITTEN + ["people.tsv"] * bool(within)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out).absolute()
        check_spares(
            [Path(data)] if isinstance(data, str | Path) else [], (folder / name for name in written)
        )
        maps = [f"maps/{name}/{file}" for name in kinds for file in FILES if explain]
        output = stack.enter_context(output_folder(folder, SUMMARY, overwrite, [*written, *maps]))
        registered = {kind: settings.get(name, {}) for name, kind in kinds.items() if is_registered(kind)}
        early = partial(refuse_early, models=registered, atlas=atlas, local=not scheduler)
        keys = {key for given in settings.values() for key in given}
        readers = [kind for kind in kinds.values() if kind not in CONTROLS]
        reads_voxels = explain or align_on or inits.models or "atlas" in keys
        adjusts = adjust or harmonize or keys & {"adjust", "harmonize"}
        regions = regions_of(atlas, [] if reads_voxels else readers, adjusts)
        study = load_if(
            early,
            data,
            out=output.scratch / "study",
            like=inits.preparation,
            jobs=jobs or 1,
            other_people=other_people,
            **regions | study_options,
        )
        output.spare(study.sources, written)
        samples = labelled(with_alignment_scans(study, align_on), target, task=task, lag=lag, classes=classes)
        samples, confounds = checked_confounds(samples, adjust, harmonize)
        planner = plan_within if within else partial(plan, cv=cv)
        protocol = planner(
            samples, folds=folds, groups=groups, leave_out=leave_out, repeats=repeats, seed=seed
        )
        positive_place = positive_class(protocol.samples.classes, positive)
        columns = subgroup_columns(protocol.study, subgroups)
        if protocol.samples.classes:  # within one class there is nothing to tell apart
            columns = [column for column in columns if column != samples.target]
        lineup = make_lineup(
            kinds,
            settings,
            shared,
            protocol,
            confounds=confounds,
            covariates=covariates,
            is_here=not scheduler,
            pretraining={"init": inits.start, "same_stimulus": same_stimulus},
            allow_seen=allow_seen,
            other_people=other_people,
        )
        records = [record for lender in inits.lenders for record in lender.trained_on_]
        seen = check_unseen(records, protocol.samples, "The model of --init", allow_seen, other_people)
        cohort = None
        if also_train_on is not None:
            cohort = borrowed_samples(
                also_train_on,
                protocol.samples,
                output.scratch / "borrowed",
                regions | study_options,
                lag=lag,
                align_on=align_on,
                atlas=atlas,
                other_people=other_people,
            )
            record, subject = Provenance.of(cohort.X, cohort.y), "A model of --also-train-on"
            seen = seen.joined(check_unseen([record], protocol.samples, subject, allow_seen, True))
        for lender in inits.lenders:  # meet now what every fold would meet later
            lender.decision_values(protocol.study[:3])
        lineup, lending = with_borrowing(
            lineup, protocol.samples, cohort, inits.lenders, seen, folder / STATE / "jobs", threads
        )
        removed = {model.name: model.estimator.confounds_in(protocol.study) for model in lineup}
        removed |= {model.name: confounds for model in lineup if model.spec.control and confounds.columns}
        protocol = protocol.matching(
            {name: model_confounds for name, model_confounds in removed.items() if model_confounds}
        )
        for drawn_on in {atlas, *(model.estimator.get_atlas() for model in lineup)}:
            if explain and drawn_on:
                check_atlas(protocol.study, drawn_on)
        work = {
            model.name: plan_folds(model, protocol, threads, explain, folder, tensorboard) for model in lineup
        }
        scoring = digest([positive_place, protocol.samples.groups.tolist(), protocol.samples.target])
        output.claim_cache(
            "jobs",
            [scoring, [job.folder.name for fold_jobs in work.values() for job in fold_jobs]],
            all(is_tracked(model.estimator) for model in lineup),
            partial(check_only_adds, folder, work, scoring),
        )
        tested = [model.name for model in lineup if model.train_share == 1 and model.spec.name != "constant"]
        shuffled = permutation_jobs(
            {name: work[name] for name in tested}, protocol, positive_place, permutations
        )
        processes = jobs if jobs and jobs > 0 else default_processes(lineup, threads, scheduler)
        # The devices of other machines cannot be costed here.
        costs = {} if scheduler and device != "cpu" else costs_to_come(lineup, work, protocol)
        if not scheduler:
            processes = processes_that_fit(
                [cost for job_costs in costs.values() for cost in job_costs], processes
            )
        announce(costs, processes)
        with runner(scheduler, processes, slurm, folder / STATE / "slurm") as run:
            failures = _run(run, lending) if lending else {}
            failures |= _run(run, [job for model_jobs in work.values() for job in model_jobs])
            if finished := [name for name in shuffled if all(job.is_scored for job in work[name])]:
                failures |= _run(run, [job for name in finished for job in shuffled[name]])
        tables, summary = conclude(protocol, lineup, work, shuffled, failures, positive_place, atlas, columns)
        summary |= {"lag": lag, "align_on": align_on}
        if out is not None:
            with output.staged() as stage:
                write_json(stage / SUMMARY, summary | {"scoring": scoring})
                tables.write(stage)
                write_comparison_report(stage)
    return Comparison(**vars(tables), summary=summary)


def _run(run: Runner, jobs: Sequence[Job]) -> dict[Job, str]:
    for job in jobs:
        job.forget_if_damaged()
    waiting = [job for job in jobs if not job.is_done]
    console.print(f"{len(jobs)} jobs, of which {len(jobs) - len(waiting)} are already done.")
    failures = {}
    for count, (job, failure) in enumerate(run(waiting), start=1):
        if failure is None and not job.is_done:
            failure = f"It left nothing in {job.folder}. Every machine must share the output folder."
        if failure is not None:
            failures[job] = failure
        result = f"{job.seconds:.1f} s" if failure is None else f"failed. {failure}"
        console.print(f"[{count}/{len(waiting)}] {job}: {result}")
    return {job: failures[job] for job in jobs if job in failures}
