"""Applying a fitted model to new scans."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from boldkit.catalog import load, name_of
from boldkit.errors import InputError, warn
from boldkit.estimator import Embedding, Estimator, OnDevice
from boldkit.files import PathLike, write_array, write_table
from boldkit.outputs import output_folder
from boldkit.study import Study, load_study
from boldkit.workflows.identity import model_identity, study_identity
from boldkit.workflows.samples import new_samples


def predict(
    bundle: Estimator | PathLike,
    data: Study | PathLike,
    out: PathLike | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> pd.DataFrame:
    """One row for each scan or event, with its label beside the prediction where the data have one."""
    model = opened(bundle, device, precision)
    if not hasattr(model, "predict"):
        raise InputError(
            f"This {name_of(model)} bundle was trained without a target, so it predicts nothing. "
            "Use `boldkit embed`, or fit a model with --target."
        )
    if out is not None and Path(out).is_dir():
        raise InputError(f"{out} is a folder. Name a file, as in --out predictions.tsv.")
    study, observed = new_samples(model, load_study(data, like=model.preparation_, **study_options))
    table = prediction_table(model, study, observed)
    _warn_if_seen(model, study)
    if out is not None:
        write_table(out, table, replace=overwrite)
    return table


def _warn_if_seen(model: Any, study: Study) -> None:
    scans = np.any([record.has_scans(study) for record in model.trained_on_], axis=0).sum()
    people = np.any([record.has_people(study) for record in model.trained_on_], axis=0).sum()
    if scans:
        warn(f"The model was trained on {scans} of these {len(study)} samples, so they are no test of it.")
    elif people and study[0].onset is None:  # events are usually decoded within a person
        warn(f"{people} of these {len(study)} scans are of people whom the model was trained on.")


def embed(
    bundle: Estimator | PathLike,
    data: Study | PathLike,
    out: PathLike | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Embedding:
    """TFF's vectors, or a factor model's weights and states, with a key row for each row."""
    model = opened(bundle, device, precision)
    if not hasattr(model, "embed"):
        raise InputError(f"{name_of(model)} has no embedding. Use a bundle of tff or of a factor model.")
    study, _ = new_samples(model, load_study(data, like=model.preparation_, **study_options))
    if out is None:
        return model.embed(study)
    with output_folder(out, "embeddings.tsv", overwrite) as output:
        is_new = output.claim([model_identity(model), study_identity(study)])
        embedding = model.embed(study)
        if is_new:
            with output.staged() as folder:
                for name, values in {"embeddings": embedding.values, **embedding.extras}.items():
                    write_array((folder / name).with_suffix(".npy"), values)
                write_table(folder / "embeddings.tsv", embedding.keys)
    return embedding


def opened(bundle: Estimator | PathLike, device: str | None, precision: str | None) -> Any:
    """The model, loaded if need be, and set to run where the user asked."""
    model = load(bundle) if isinstance(bundle, str | os.PathLike) else bundle
    if isinstance(model, OnDevice):
        model.device, model.precision = device or model.device, precision or model.precision
    return model


def prediction_table(model: Any, study: Study, observed: Any = None) -> pd.DataFrame:
    table = study.keys.assign(observed=observed)
    if hasattr(model, "predict_with_spread"):
        outputs, spread = model.predict_with_spread(study)
    else:
        outputs, spread = (model.predict_proba if is_classifier(model) else model.predict)(study), None
    if is_classifier(model):
        table["predicted"] = model.classes_[outputs.argmax(axis=1)]
        table[[f"p_{name}" for name in model.classes_]] = outputs
    else:
        table["predicted"] = outputs
    return table if spread is None else table.assign(spread=spread)
