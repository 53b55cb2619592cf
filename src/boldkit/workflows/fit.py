"""From data on disk to a bundle with its report."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from boldkit.bundle import DESCRIPTION
from boldkit.catalog import load, make_model
from boldkit.catalog.making import entry_of
from boldkit.estimator import Estimator
from boldkit.files import PathLike, write_table
from boldkit.launcher import launched_rank
from boldkit.outputs import Output, output_folder
from boldkit.progress import console
from boldkit.report.bundle import write_bundle_report
from boldkit.study import Study, labelled, load_study
from boldkit.training import resumable
from boldkit.workflows.identity import model_identity, study_identity


def fit(
    model: str,
    data: Study | PathLike,
    out: PathLike,
    *,
    target: str | None = None,
    task: str | None = None,
    lag: float = 0.0,
    classes: list[str] | None = None,
    parameters: dict[str, Any] | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Estimator:
    """Train the model of that name, and write its bundle and report to `out`. Called again, it resumes.

    `parameters` go to `make_model`, and `study_options` to `load_study`.
    """
    parameters = dict(parameters or {})
    if isinstance(parameters.get("init"), str | os.PathLike):
        parameters["init"] = load(parameters["init"])
    if target is None or not any(entry_of(model).classes):
        make_model(model, target and "classification", **parameters)  # a mistake should not wait for the scans
    like = getattr(parameters.get("init"), "preparation_", None)
    # Under torchrun or srun every rank runs this, and the first alone writes.
    writes = not launched_rank()
    place = (Path(out), DESCRIPTION, overwrite)
    with output_folder(*place) if writes else nullcontext(Output(*place)) as output:
        study = load_study(data, out=output.scratch / "study" if writes else None, like=like, **study_options)
        y = None
        if target is not None:
            samples = labelled(study, target, task=task, lag=lag, classes=classes)
            study, y, task, target = samples.study, samples.y, samples.task, samples.target
        estimator = make_model(model, target and task, **parameters)
        if not output.claim([model_identity(estimator), study_identity(study), target, task, lag]):
            console.print(f"{out} is already fitted with these data and settings.")
            return load(out)
        people = len(set(study.participant_ids))
        console.print(f"Fitting {model}. Samples: {len(study)}, people: {people}, left out: {len(study.excluded)}.")
        with resumable(output.work):
            estimator.fit(study, y)
        estimator.target_ = {"column": target, "lag": lag, "events": study[0].onset is not None} if target else None
        if writes:
            excluded = pd.DataFrame([(lost.participant_id, lost.scan, lost.reason) for lost in study.excluded], columns=["participant_id", "scan", "reason"])
            write_table(output.folder / "excluded.tsv", excluded)
            estimator.save(output.folder)
            write_bundle_report(estimator, output.folder)
    return estimator
