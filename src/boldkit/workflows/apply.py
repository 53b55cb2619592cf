"""Applying a fitted model to new scans."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.confounds.design import named_columns
from boldkit.core.bundle import DESCRIPTION, WEIGHTS, load
from boldkit.core.estimator import Estimator
from boldkit.core.registry import name_of
from boldkit.core.summary import Embedding, Embeds
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError, warn
from boldkit.files import PathLike, write_array, write_table
from boldkit.geometry import Atlas
from boldkit.geometry.atlas import SoftAtlas
from boldkit.loading import Data, load_study
from boldkit.models.identity import model_identity, study_identity
from boldkit.models.specs import OF_REGIONS
from boldkit.outputs import check_spares, output_folder
from boldkit.sampling.alignment_scans import with_alignment_scans
from boldkit.sampling.kinds import are_timed
from boldkit.study import Study
from boldkit.text import heading
from boldkit.workflows.recentring import Recentring
from boldkit.workflows.samples import new_samples


def predict(
    bundle: Estimator | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    reference: Data | None = None,
    device: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> pd.DataFrame:
    """One row for each scan or event, with its label beside the prediction where the data have one.

    Args:
        bundle: A fitted model, or its folder.
        data: As for `load_study`.
        out: A TSV file to write the table to.
        reference: DATA of other people of this site, by default known controls, to re-centre the model on.
        device, precision: Where a network runs.
        overwrite: Whether to replace output that was made from other data.
        **study_options: For `load_study`. The scans are prepared as the training scans were.
    """
    model = opened(bundle, device, precision)
    if not isinstance(model, Supervised):
        raise InputError(
            f"This {name_of(model)} bundle was trained without a target, so it predicts nothing. "
            "Use `boldkit embed`, or fit a model with --target."
        )
    if out is not None and Path(out).is_dir():
        raise InputError(f"{out} is a folder. Name a file, as in --out predictions.tsv.")
    scans = scans_for(model, data, study_options)
    bundle_files = [
        Path(bundle, name) for name in (DESCRIPTION, WEIGHTS) if isinstance(bundle, str | os.PathLike)
    ]
    check_spares([*scans.sources, *bundle_files], filter(None, [out]))
    study, observed = new_samples(model, scans)
    table = prediction_table(model, study, observed, recentring(model, reference, study, study_options))
    _warn_if_seen(model, study)
    if out is not None:
        write_table(out, table, replace=overwrite)
    return table


def _warn_if_seen(model: Estimator, study: Study) -> None:
    scans = np.any([record.has_scans(study) for record in model.trained_on_], axis=0).sum()
    people = np.any([record.has_names(study, "person") for record in model.trained_on_], axis=0).sum()
    if scans:
        warn(f"The model was trained on {scans} of these {len(study)} samples, so they are no test of it.")
    elif people and not are_timed(study):  # events are usually decoded within a person
        warn(f"{people} of these {len(study)} scans have the IDs of people whom the model was trained on.")


def embed(
    bundle: Estimator | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Embedding:
    """TFF's vectors, or a factor model's weights and states, with a key row for each row.

    Args:
        bundle: A fitted model, or its folder.
        data: As for `load_study`.
        out: A folder to write them to.
        device, precision: Where a network runs.
        overwrite: Whether to replace the output of an earlier run.
        **study_options: For `load_study`. The scans are prepared as the training scans were.
    """
    model = opened(bundle, device, precision)
    if not issubclass(type(model), Embeds):
        raise InputError(f"{name_of(model)} has no embedding. Use a bundle of tff or of a factor model.")
    scans = scans_for(model, data, study_options)
    study, _ = new_samples(model, scans)
    if out is None:
        return model.embed(study)
    with output_folder(out, "embeddings.tsv", overwrite, ["embeddings.npy"]) as output:
        output.spare(scans.sources)
        is_new = output.claim([model_identity(model), study_identity(study)])
        embedding = model.embed(study)
        if is_new:
            with output.staged() as folder:
                for name, values in {"embeddings": embedding.values, **embedding.extras}.items():
                    write_array((folder / name).with_suffix(".npy"), values)
                write_table(folder / "embeddings.tsv", embedding.keys)
    return embedding


def scans_for(model: Estimator, data: Data, options: dict[str, Any], out: Path | None = None) -> Study:
    """New scans, prepared as the model's training scans were."""
    defaults = {"like": model.preparation_, "n_regions": model.reference_ and model.reference_.n_regions}
    study = load_study(data, out=out, **defaults | options)
    return with_alignment_scans(study, model.align_on_)


def recentring(
    model: Supervised, reference: Data | None, scored: Study, options: dict[str, Any]
) -> Recentring | None:
    """The site's scans are read alike, but what chooses and labels the scored people does not apply."""
    if reference is None:
        return None
    own = ("labels", "participant_label", "select", "missing", "real")
    shared = {key: value for key, value in options.items() if key not in own and not key.endswith("_column")}
    return Recentring.on(model, scans_for(model, reference, shared), scored)


def regions_of(atlas: Any, models: Sequence[Any] = (), adjusts: Any = None) -> dict[str, Any]:
    """What loading can make of an atlas. It keeps no voxels if these `models` alone will read the scans."""
    if atlas is None:
        return {}
    atlas = Atlas.read(atlas)
    # Networks are adjusted through the scans' voxels.
    allowed = OF_REGIONS[:2] if adjusts else OF_REGIONS
    is_enough = models and all(name in allowed for name in models) and not isinstance(atlas, SoftAtlas)
    return {"n_regions": len(atlas.labels), "averaged_in": atlas if is_enough else None}


def fitted_model(bundle: Any, argument: str = "bundle") -> Any:
    """The model, loaded if need be."""
    model = load(bundle) if isinstance(bundle, str | os.PathLike) else bundle
    if not isinstance(model, Estimator):
        raise InputError(
            f"{argument} is a {type(model).__name__}. Give a fitted boldkit model, or its folder."
        )
    if not model.is_fitted:
        raise InputError(f"{argument} is a {name_of(model)} model that is not fitted. Call its fit first.")
    return model


def opened(bundle: Estimator | PathLike, device: str | None, precision: str | None) -> Any:
    """The model, set to run where the user asked."""
    model = fitted_model(bundle)
    for part in model.networks():
        part.device, part.precision = device or part.device, precision or part.precision
    return model


def prediction_table(
    model: Supervised, study: Study, observed: Any = None, centre: Recentring | None = None
) -> pd.DataFrame:
    table = study.keys.assign(observed=observed)
    for column in map(heading, [*model.label_columns(), *named_columns(model.adjust)]):
        study.check_codes(column)
    outputs, spread = model.predict_with_spread(study)
    outputs = centre.apply(outputs) if centre else outputs
    if model.task == "classification":
        table["predicted"] = model.classes_[outputs.argmax(axis=1)]
        table[[f"p_{name}" for name in model.classes_]] = outputs
    else:
        table["predicted"] = outputs
    return table if spread is None else table.assign(spread=spread)
