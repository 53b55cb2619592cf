"""Held-out scores of factor models and of their settings, over several splits and seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from boldkit.core.making import make_model, offered
from boldkit.errors import InputError, warn
from boldkit.files import PathLike, read_json, write_json, write_table
from boldkit.loading import Data, load_study
from boldkit.models.factors import DMFA
from boldkit.models.factors.base import FactorModel
from boldkit.models.identity import model_identity, study_identity
from boldkit.models.specs import SPECS
from boldkit.outputs import output_folder
from boldkit.parameters import Count, Natural, Share, check_parameters
from boldkit.progress import console
from boldkit.report.sweep import write_sweep_report
from boldkit.sampling.holdout import hold_out
from boldkit.study import Study
from boldkit.training import resumable

_CHOSEN_BY = "state_log_likelihood"
FACTOR_MODELS = [spec.name for spec in SPECS if not any(spec.tasks)]
_WRITTEN = ("repeats.tsv", "held_out.tsv", "n_states.tsv", "report.html")
_HARDWARE = ("device", "devices", "precision")


@dataclass(frozen=True)
class _Protocol:
    repeats: Count
    held_out: Share
    seed: Natural


@dataclass(frozen=True)
class _Variant:
    model: str
    setting: str
    parameters: dict[str, Any]

    def make(self, seed: int) -> Any:
        return make_model(self.model, None, **self.parameters | {"random_state": seed})


def sweep(
    data: Data,
    out: PathLike,
    *,
    models: Sequence[str] = ("dmfa",),
    vary: Mapping[str, Sequence[Any]] | None = None,
    parameters: Mapping[str, Any] | None = None,
    repeats: int = 3,
    held_out: float = 0.25,
    seed: int = 0,
    overwrite: bool = False,
    **study_options: Any,
) -> pd.DataFrame:
    """Fit each model as `parameters` set it, and again with each value in `vary`, one change at a time.

    Each repeat holds out another share of the people, or of the runs if there is one person. Returns
    `model, setting, metric, mean, sd`. Called again, it resumes.

    Args:
        data: As for `load_study`.
        out: The folder to write.
        models: Among dmfa, tfa, htfa, ntfa and hmm.
        vary, parameters: Lists of values, and single values, by parameter or by `model.parameter`.
        repeats, held_out: How many splits, and the share that each holds out.
        seed: Of the first repeat.
        overwrite: Whether to fit everything again, and replace the output that is there.
        **study_options: For `load_study`.
    """
    protocol = _Protocol(repeats, held_out, seed)
    check_parameters(protocol)
    variants = _variants(list(dict.fromkeys(models)), vary or {}, parameters or {})
    identities = [[variant.setting, model_identity(variant.make(seed))] for variant in variants]
    with output_folder(out, "sweep.tsv", overwrite, _WRITTEN) as output:
        study = load_study(data, out=output.scratch / "study", **study_options)
        output.spare(study.sources)
        splits = [hold_out(study, None, held_out, seed + repeat) for repeat in range(repeats)]
        if not len(splits[0][1]):
            raise InputError(
                "Nothing can be held out. Give two or more people or runs, and --held-out above 0."
            )
        if not output.claim([identities, study_identity(study), vars(protocol)]):
            return pd.read_csv(Path(out, "sweep.tsv"), sep="\t")
        rows, jobs = [], list(product(range(repeats), variants))
        for number, (repeat, variant) in enumerate(jobs, start=1):
            saved = output.work / f"{number}.json"
            if not saved.exists():
                console.print(f"Fit {number} of {len(jobs)}: {variant.model}, {variant.setting}.")
                training, test = (study[part] for part in splits[repeat])
                with resumable(output.work / str(number)):
                    model = variant.make(seed + repeat).fit(training)
                    found = _scores(model, training, test)
                    if model.summary().settings.get("n_states", 1) > 1:
                        found |= _repeatability(model, training, test)
                write_json(saved, found)
            keys = {"model": variant.model, "setting": variant.setting, "repeat": repeat}
            rows += [keys | {"metric": name, "value": value} for name, value in read_json(saved).items()]
        scores = pd.DataFrame(rows)
        values = scores.groupby(["model", "setting", "metric"], sort=False)["value"]
        summary = values.agg(mean="mean", sd="std").reset_index()
        held = [study[test].keys.assign(repeat=repeat) for repeat, (_, test) in enumerate(splits)]
        with output.staged() as stage:
            write_table(stage / "held_out.tsv", pd.concat(held)[["repeat", "participant_id", "scan"]])
            write_table(stage / "repeats.tsv", scores)
            write_table(stage / "sweep.tsv", summary)
            if len(counts := _numbers_of_states(scores)):
                write_table(stage / "n_states.tsv", counts)
                write_sweep_report(stage, counts)
    return summary


def _variants(
    models: list[str], vary: Mapping[str, Sequence[Any]], parameters: Mapping[str, Any]
) -> list[_Variant]:
    """A key such as `epochs` goes to the models that have it, and `dmfa.epochs` to that one."""
    if not models or set(models) - set(FACTOR_MODELS):
        raise InputError(f"models is '{','.join(models)}'. Choose from {', '.join(FACTOR_MODELS)}.")
    keys = {
        model: {key: name for name in make_model(model).get_params() for key in (name, f"{model}.{name}")}
        for model in models
    }
    for key in (*vary, *parameters):
        if key.endswith("random_state"):
            raise InputError("Each repeat has a seed of its own. Use --seed and --repeats.")
        if key not in _HARDWARE and not any(key in model_keys for model_keys in keys.values()):
            known = sorted({name for model_keys in keys.values() for name in model_keys.values()})
            raise InputError(f"None of these models has a parameter '{key}'. Choose from {', '.join(known)}.")
    variants = []
    for model, model_keys in keys.items():
        base = {
            model_keys[key]: parameters[key]
            for key in sorted(model_keys, key=lambda key: "." in key)
            if key in parameters
        }
        base = offered(model, None, base)
        changes: dict[str, dict[str, Any]] = {"base": {}}
        changes |= {
            f"{model_keys[key]}={value}": {model_keys[key]: value}
            for key in vary
            if key in model_keys
            for value in vary[key]
        }
        variants += [_Variant(model, name, base | change) for name, change in changes.items()]
    return variants


def _repeatability(model: Any, training: Study, test: Study) -> dict[str, float]:
    """How alike two models, of half the training people each, label the held-out frames."""
    halves = hold_out(training, None, 0.5, model.random_state)
    if not len(halves[1]):
        return {}
    labels = [clone(model).fit(training[half]).states(test).frames["state"] for half in halves]
    return {"state_repeatability": float(adjusted_rand_score(*labels))}


def _numbers_of_states(scores: pd.DataFrame) -> pd.DataFrame:
    """The chosen number is the smallest that is within a standard error of the likeliest."""
    parts = []
    for model, rows in scores[scores["setting"].str.startswith("n_states=")].groupby("model"):
        rows = rows.assign(n_states=rows["setting"].str.removeprefix("n_states=").astype(int))
        likelihoods = rows[rows["metric"] == _CHOSEN_BY].pivot(
            index="repeat", columns="n_states", values="value"
        )
        short = likelihoods.rsub(likelihoods[likelihoods.mean().idxmax()], axis=0)
        chosen = short.columns[short.mean() <= np.nan_to_num(short.sem())].min()
        table = rows.pivot_table("value", "n_states", "metric").reindex(
            columns=[_CHOSEN_BY, "state_repeatability"]
        )
        parts.append(table.reset_index().assign(model=model, chosen=table.index == chosen))
    columns = ["model", "n_states", _CHOSEN_BY, "state_repeatability", "chosen"]
    return pd.concat(parts)[columns] if parts else pd.DataFrame()


def _scores(model: Any, training: Study, test: Study) -> dict[str, float]:
    """Averaged within each held-out person, and then over people."""
    scans = model.evaluate(test).drop(columns="scan")
    if isinstance(model, FactorModel):
        scans.insert(2, "pca_error", model.pca_errors(training, test))
    scores = scans.groupby("participant_id").mean().mean().to_dict()
    if isinstance(model, DMFA):
        try:
            result = model.forecast(test)
        except InputError as error:
            warn(f"Forecasts are left out. {error}")
        else:
            # A filter gives each frame away to those before it, so such a scan's score is no forecast's.
            fair = replace(result, scores=result.scores[~result.scores["scan"].isin(result.no_test)])
            for metric, column in fair.summary.set_index("predictor").items():
                scores |= {f"{metric}_{name}": value for name, value in column.dropna().items()}
    return dict(scores)
