"""A bundle that can leave the lab, with its model card."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boldkit.comparison.summary import SUMMARY, read_summary
from boldkit.confounds.design import named_columns
from boldkit.core.bundle import DESCRIPTION, write_bundle
from boldkit.core.estimator import Estimator
from boldkit.core.sharing import cautions, without_people
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError, warn
from boldkit.files import PathLike, write_bytes
from boldkit.models.borrowing import Borrowing
from boldkit.models.identity import model_identity
from boldkit.outputs import output_folder
from boldkit.report.card import CARD, model_card
from boldkit.report.evaluation import EVALUATION, read_evaluation
from boldkit.text import heading, some
from boldkit.workflows.apply import fitted_model


def export(
    bundle: Estimator | PathLike,
    out: PathLike,
    *,
    licence: str | None = None,
    scores: Sequence[PathLike] | PathLike = (),
    allow_single: bool = False,
    overwrite: bool = False,
) -> Estimator:
    """Write a bundle that holds nothing of any one participant, with a model card. It predicts the same.

    Args:
        bundle: A fitted model, or its folder.
        out: A folder of its own, all of which is meant to be shared.
        licence: For the card, such as "cc-by-4.0".
        scores: Folders that `compare` or `evaluate` wrote, whose scores of this model the card gives.
        allow_single: Whether to accept a class, a covariate's value, a brain state or the like of one person.
        overwrite: Whether to replace an earlier export.
    """
    model = fitted_model(bundle)
    shared = without_people(model)
    caveats = cautions(shared, allow_single)
    folders = [scores] if isinstance(scores, str | os.PathLike) else scores
    card = model_card(shared, licence, [_summary_of(model, Path(folder)) for folder in folders], caveats)
    if isinstance(bundle, str | os.PathLike) and Path(out).resolve() == Path(bundle).resolve():
        raise InputError(f"{out} is the bundle itself, which is never written to. Choose another --out.")
    with output_folder(out, DESCRIPTION, overwrite) as output:
        exported = output.files if CARD in output.files else []
        present = (file.name for file in output.folder.iterdir() if not file.name.startswith("."))
        if others := sorted(set(present) - set(exported)):
            raise InputError(
                f"{out} holds {some(others, 3)}, which would be shared too. Choose an empty folder as --out."
            )
        if output.claim([model_identity(shared), card]):
            with output.staged() as folder:
                write_bundle(shared, folder)
                write_bytes(folder / CARD, card.encode())
    for caveat in caveats:
        warn(caveat)
    if not licence:
        warn("The card gives no licence, so others have no right to use the model. Give --licence.")
    return shared


def _summary_of(model: Estimator, folder: Path) -> dict[str, Any]:
    if (folder / EVALUATION).exists():
        summary = read_evaluation(folder)
    elif (folder / SUMMARY).exists():
        summary = read_summary(folder)
    else:
        raise InputError(f"{folder} has no scores. Give what `boldkit compare` or `boldkit evaluate` wrote.")
    name, column = model.summary().name, model.target_ and model.target_["column"]
    if not isinstance(model, Supervised) or name not in {
        entry["kind"] for entry in summary["models"].values()
    }:
        raise InputError(f"{folder} scores {some(summary['models'])}, and this model is {name}.")
    # An evaluation is of a finished model, whose target another cohort may name otherwise.
    if column and not (folder / EVALUATION).exists() and heading(summary["target"]) != heading(column):
        raise InputError(f"{folder} scores {summary['target']}, and this model predicts {column}.")
    if not (folder / EVALUATION).exists() and (unlike := _unlike(model, summary)):
        raise InputError(
            f"{folder} scores {name} with another {unlike} than this model's, so the card would misstate it. "
            "Run `boldkit compare` with the flags that fitted this model."
        )
    return summary | {"is_evaluation": (folder / EVALUATION).exists()}


def _unlike(model: Supervised, summary: dict[str, Any]) -> str | None:
    """What sets the comparison's models of this kind apart from this one, if none is like it."""
    if sorted(summary["classes"] or []) != sorted(
        map(str, model.classes_ if model.task == "classification" else [])
    ):
        return "set of classes"
    if bool(summary["align_on"]) != bool(model.alignment_):
        return "use of --align-on"
    if any(entry["loan"] for entry in summary["models"].values()) != isinstance(model, Borrowing):
        return "use of borrowed people"
    if summary["within"]:
        return "use of --within"
    if model.target_ and model.target_.get("events") and summary.get("lag") != model.target_["lag"]:
        return "lag"
    alike = [entry for entry in summary["models"].values() if entry["kind"] == model.summary().name]
    if not (alike := [entry for entry in alike if entry["preset"] == model.preset]):
        return "preset"

    def columns(covariates: Any, site: str | None) -> tuple[set[str], str]:
        return set(map(heading, named_columns(covariates))), heading(site or "")

    removed = [entry.get("removed") or {} for entry in alike]
    adjustment = columns(model.adjust, model.harmonize)
    return (
        None
        if adjustment in [columns(removal.get("covariates"), removal.get("site")) for removal in removed]
        else "adjustment"
    )
