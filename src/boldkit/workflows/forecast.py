"""Forecasting new scans with a fitted DMFA."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from boldkit.core.estimator import Estimator
from boldkit.core.registry import name_of
from boldkit.errors import InputError, warn
from boldkit.files import PathLike, write_image, write_table
from boldkit.models.factors import DMFA, Forecast
from boldkit.outputs import output_folder
from boldkit.report.factors import write_forecast_report
from boldkit.study import Study, load_study
from boldkit.workflows.apply import opened
from boldkit.workflows.identity import model_identity, study_identity


def forecast(
    bundle: Estimator | PathLike,
    data: Study | PathLike,
    out: PathLike,
    *,
    images: bool = False,
    overwrite: bool = False,
    **study_options: Any,
) -> Forecast:
    """Write each frame's error under each predictor, their summary, a report, and the forecasts if asked.

    Args:
        bundle: A fitted DMFA, or its folder.
        data: A study, or the path of one.
        out: The folder to write.
        images: Whether to write each scan's forecasts as a 4D image.
        overwrite: Whether to replace output that was made from other data.
        **study_options: For `load_study`.
    """
    model = opened(bundle, None, None)
    if not isinstance(model, DMFA):
        raise InputError(
            f"This is a {name_of(model)} bundle, and only dmfa forecasts. Run `boldkit fit dmfa`."
        )
    with output_folder(out, "forecast.tsv", overwrite) as output:
        study = load_study(data, like=model.preparation_, **study_options)
        is_new = output.claim(
            [model_identity(model), study_identity(study), images],
            also=["report.html", "scans.tsv", "summary.tsv"],
        )
        seen = int(model.trained_on_[0].has_scans(study).sum())
        if seen:
            warn(f"The model was trained on {seen} of these {len(study)} scans, so they are no test of it.")
        if not (images and is_new):
            result = model.forecast(study)
        if is_new:
            for earlier in output.folder.glob("forecast-[0-9]*.nii.gz"):
                earlier.unlink()
            if images:
                result = _with_images(model, study, output.folder)
            write_table(output.folder / "summary.tsv", result.summary)
            write_table(output.folder / "scans.tsv", result.scores)
            write_forecast_report(result, output.folder, seen)
            write_table(output.folder / "forecast.tsv", result.table)
    return result


def _with_images(model: DMFA, study: Study, folder: Path) -> Forecast:
    """One scan at a time, so that only one image is in memory."""
    parts = []
    for number in range(len(study)):
        part, name = model.forecast(study[[number]], images=True), f"forecast-{number + 1:03}.nii.gz"
        write_image(folder / name, part.images[0])
        parts.append(replace(part, scores=part.scores.assign(image=name), images=[]))
    return Forecast.joined(parts)
