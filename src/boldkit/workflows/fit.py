"""From data on disk to a bundle with its report."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.base import clone
from threadpoolctl import threadpool_info

from boldkit.confounds.checking import checked_confounds
from boldkit.core.bundle import DESCRIPTION, WEIGHTS, load, write_bundle
from boldkit.core.estimator import Estimator
from boldkit.core.keeping import check_tensorboard, logged_to, resumable
from boldkit.core.making import make_model
from boldkit.core.registry import spec_of
from boldkit.core.summary import Target
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.evaluation.description import cohort_table, positive_class
from boldkit.files import PathLike, write_table
from boldkit.geometry import Atlas
from boldkit.geometry.map_files import ENDINGS
from boldkit.launcher import launched_rank
from boldkit.loading import Data
from boldkit.loading.studies import load_if
from boldkit.models.borrowing import Borrowing, predicts_alike
from boldkit.models.costs import Size, announce, cost_of, refuse_early
from boldkit.models.identity import is_tracked, model_identity, study_identity
from boldkit.outputs import Output, output_folder
from boldkit.progress import console
from boldkit.report.bundle import write_bundle_report
from boldkit.sampling import Samples, labelled
from boldkit.sampling.alignment_scans import AlignOn, spelled, with_alignment_scans
from boldkit.sampling.profile import profile_of
from boldkit.study import Study
from boldkit.text import counted, some
from boldkit.workflows.apply import regions_of
from boldkit.workflows.borrowing import borrowed_samples, opened_inits

_TABLES = (
    "cohort",
    "regions",
    "members",
    "factors",
    "clusters",
    "participant_embeddings",
    "stimulus_embeddings",
)
_MAPS = ("atlas", "components", "factors", "loadings")
_WRITTEN = [
    WEIGHTS,
    "report.html",
    *(f"{name}.tsv" for name in (*_TABLES, "loadings")),
    *(name + ending for name in _MAPS for ending in ENDINGS),
]


def fit(
    model: str,
    data: Data,
    out: PathLike,
    *,
    target: str | None = None,
    task: str | None = None,
    lag: float | None = None,
    classes: Sequence[str] | None = None,
    positive: str | None = None,
    adjust: Sequence[str] | str | None = None,
    harmonize: str | None = None,
    align_on: AlignOn | None = None,
    same_stimulus: str | None = None,
    init: Any = None,
    also_train_on: Data | None = None,
    other_people: bool = False,
    parameters: dict[str, Any] | None = None,
    tensorboard: PathLike | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Estimator:
    """Train the model of that name, and write its bundle and report to `out`. Called again, it resumes.

    Args:
        model: A registered name, such as "tff".
        data: As for `load_study`.
        out: The bundle's folder.
        target, task, lag, classes: As for `samples`. Without a target, the model learns without labels.
        positive: The class to detect.
        adjust, harmonize: Covariates, and a site column, that the model learns to remove.
        align_on: Scans of a stimulus that everyone met, as in "task=movie", to align people on.
        same_stimulus: For TFF's pre-training: a column whose equal values mark scans of one stimulus.
        init, also_train_on, other_people: As for `compare`.
        parameters: The model's own, for `make_model`.
        tensorboard: A folder to log the losses to.
        overwrite: Whether to train again, and replace the bundle that is there.
        **study_options: For `load_study`.
    """
    check_tensorboard(tensorboard)
    parameters = dict(parameters or {})
    parameters |= {"same_stimulus": same_stimulus} if same_stimulus else {}
    inits = opened_inits(parameters.pop("init", None) if init is None else init, [model])
    parameters |= {"init": inits.start} if inits.start else {}
    align_on, lenders = spelled(align_on) or inits.align_on, inits.lenders
    _check_early(
        model,
        target,
        parameters,
        task=task,
        lag=lag,
        classes=classes,
        positive=positive,
        adjust=adjust,
        harmonize=harmonize,
        **{"also-train-on": also_train_on is not None, "init": lenders},
    )
    if isinstance(data, str | os.PathLike) and Path(out).resolve() == Path(data).resolve():
        raise InputError(f"{out} is the input, which is never written to. Choose another --out.")
    # Under torchrun or srun every rank runs this, and the first alone writes.
    writes = not launched_rank()
    place = (Path(out), DESCRIPTION, overwrite)
    with output_folder(*place, _WRITTEN) if writes else nullcontext(Output(*place, writes=False)) as output:
        atlas = parameters.get("atlas")
        adjusts = adjust or harmonize or parameters.get("adjust") or parameters.get("harmonize")
        regions = regions_of(atlas, [] if align_on or inits.models else [model], adjusts)
        study = load_if(
            partial(
                refuse_early, models={model: parameters}, atlas=None if atlas is None else Atlas.read(atlas)
            ),
            data,
            out=output.scratch / "study" if writes else None,
            like=inits.preparation,
            other_people=other_people,
            **regions | study_options,
        )
        output.spare(study.sources, ["cohort.tsv"])
        study, y, described, cohort = with_alignment_scans(study, align_on), None, None, None
        if target is not None:
            samples = labelled(study, target, task=task, lag=lag, classes=classes)
            named = adjust or parameters.get("adjust"), harmonize or parameters.get("harmonize")
            samples, confounds = checked_confounds(samples, *named)
            parameters |= {"adjust": list(confounds.covariates) or None, "harmonize": confounds.site}
            study, y, task = samples.X, samples.y, samples.task
            described = _target_record(samples, lag, positive)
            _check_new_to(lenders, samples)
            if also_train_on is not None:
                cohort = borrowed_samples(
                    also_train_on,
                    samples,
                    output.scratch / "borrowed" if writes else None,
                    regions | study_options,
                    lag=lag,
                    align_on=align_on,
                    atlas=None if atlas is None else Atlas.read(atlas),
                    other_people=other_people,
                )
        estimator = make_model(model, task, **parameters)
        settings = [model_identity(estimator), study_identity(study), described]
        settings += [*map(model_identity, lenders), *([study_identity(cohort.X)] if cohort else [])]
        if not output.claim(settings, is_tracked(estimator)):
            console.print(f"{out} is already fitted with these data and settings.")
            return load(out)
        if writes:
            console.print(_announcement(model, study, described))
            outputs = len(set(y)) if y is not None and task == "classification" else 1
            threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
            announce({model: [cost_of(estimator, Size.of(study, estimator, outputs), threads)]})
        with resumable(output.work), logged_to(tensorboard):
            if lenders or cohort:
                lent = [clone(estimator).fit(cohort.X, cohort.y)] if cohort else []
                are_alike = [predicts_alike(lender, samples) for lender in lenders] + [True] * len(lent)
                estimator = Borrowing.around(estimator, [*lenders, *lent], are_alike)
            estimator.fit(study, y)
        estimator.align_on_ = align_on if estimator.alignment_ else None
        if described and isinstance(estimator, Supervised):
            profile = profile_of(replace(samples, study=estimator.timed(study)))
            estimator.target_ = {**described, "heading": study.heading(samples.target), "profile": profile}
        if writes:
            with output.staged() as folder:
                write_bundle(estimator, folder)
                write_table(folder / "cohort.tsv", cohort_table(study))
                write_bundle_report(estimator, folder)
    return estimator


def _check_early(model: str, target: str | None, parameters: dict[str, Any], **of_target: Any) -> None:
    """Refuse the mistakes that show without the scans, which may take long to prepare."""
    tasks = [task for task in spec_of(model).tasks if task]
    if target is None or not tasks:
        make_model(model, None if target is None else "classification", **parameters)
        if given := [name for name, value in of_target.items() if value]:
            raise InputError(
                f"--{given[0]} applies to a target, and there is none. Drop it, or give --target."
            )
        return
    refusals = []
    for task in tasks:
        try:
            make_model(model, task, **parameters)
            return
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[-1]


def _check_new_to(lenders: Sequence[Supervised], samples: Samples) -> None:
    for record in (record for lender in lenders for record in lender.trained_on_):
        if (is_known := record.has_scans(samples.study)).any():
            names = some(sorted(set(samples.study.participant_ids[is_known])), 3)
            raise InputError(
                f"The model of --init was trained on {names}, so they cannot tell how much it should count. "
                "Leave them out."
            )


def _target_record(samples: Samples, lag: float | None, positive: str | None) -> Target:
    names = sorted(set(samples.y.tolist())) if samples.task == "classification" else []
    place = positive_class(names or None, positive)
    is_stated = place is not None and (len(names) == 2 or positive is not None)
    return {
        "column": samples.target,
        "lag": lag,
        "events": samples.kind == "events",
        "positive": names[place or 0] if is_stated else None,
    }


def _announcement(model: str, study: Study, target: Target | None) -> str:
    people = len(set(study.participant_ids))
    text = f"Fitting {model} to {counted(len(study), 'sample')} of {people:,} "
    text += "person." if people == 1 else "people."
    if target and target["positive"]:
        text += f" The positive class is {target['positive']}."
    return text + (f" cohort.tsv lists the {len(study.excluded):,} left out." if study.excluded else "")
