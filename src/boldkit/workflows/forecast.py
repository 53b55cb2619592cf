"""Forecasting new scans with a fitted DMFA."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from boldkit.core.estimator import Estimator
from boldkit.core.registry import name_of
from boldkit.errors import BoldkitWarning, InputError, recorded_warnings, warn
from boldkit.files import PathLike, write_table
from boldkit.geometry.map_files import ENDINGS, write_map
from boldkit.loading import Data
from boldkit.models.factors import DMFA, Forecast
from boldkit.models.identity import model_identity, study_identity
from boldkit.outputs import output_folder
from boldkit.report.forecast import write_forecast_report
from boldkit.study import Study
from boldkit.workflows.apply import opened, scans_for

_WRITTEN = ["report.html", "scans.tsv", "summary.tsv"]


def forecast(
    bundle: Estimator | PathLike,
    data: Data,
    out: PathLike,
    *,
    images: bool = False,
    overwrite: bool = False,
    **study_options: Any,
) -> Forecast:
    """Write each frame's error under each predictor, their summary, a report, and the forecasts if asked.

    Args:
        bundle: A fitted DMFA, or its folder.
        data: As for `load_study`.
        out: The folder to write.
        images: Whether to write each scan's forecasts as a 4D image.
        overwrite: Whether to replace the output of an earlier run.
        **study_options: For `load_study`.
    """
    model = opened(bundle, None, None)
    if not isinstance(model, DMFA):
        raise InputError(
            f"This is a {name_of(model)} bundle, and only dmfa forecasts. Run `boldkit fit dmfa`."
        )
    with output_folder(out, "forecast.tsv", overwrite, _WRITTEN) as output:
        study = scans_for(model, data, study_options)
        output.spare(study.sources, _WRITTEN)
        numbers = range(1, len(study) + 1) if images else ()
        output.reserve(f"forecast-{n:03}{ending}" for n in numbers for ending in (".tsv", *ENDINGS))
        is_new = output.claim([model_identity(model), study_identity(study), images])
        with recorded_warnings() as cautions:
            if seen := int(model.trained_on_[0].has_scans(study).sum()):
                warn(
                    f"The model was trained on {seen} of these {len(study)} scans, so they are no test of it."
                )
            result = model.forecast(study)
        if is_new:
            with output.staged() as stage:
                result = _with_images(model, study, stage) if images else result
                write_table(stage / "summary.tsv", result.summary)
                write_table(stage / "scans.tsv", result.scores)
                write_table(stage / "forecast.tsv", result.table)
                write_forecast_report(result, stage, cautions, study)
    return result


def _with_images(model: DMFA, study: Study, folder: Path) -> Forecast:
    """One scan at a time, so that only one image is in memory."""
    parts = []
    with warnings.catch_warnings(action="ignore", category=BoldkitWarning):  # they have been given
        for number in range(len(study)):
            part = model.forecast(study[[number]], images=True)
            name = write_map(folder / f"forecast-{number + 1:03}", part.images[0])
            parts.append(replace(part, scores=part.scores.assign(image=name), images=[]))
    return Forecast.joined(parts)
