"""The studies and splits on which TFF is scored. Real data are read from $BOLDKIT_TEST_DATA."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import boldkit
from benchmarks.painting import paint
from boldkit.files import write_table
from boldkit.workflows.samples import Samples

SPLIT_SEED = 2026
TEST_FAMILIES, VALIDATION_FAMILIES = 30, 25
PAINTED_MM = 12.0
SIMULATED_TEST_PEOPLE = 80


@dataclass
class Split:
    samples: Samples
    labelled: np.ndarray
    scored: np.ndarray
    unlabelled: boldkit.Study
    """What pre-training sees: the scans of the training people, labelled or not."""
    pretraining: str
    """Splits that share this name share their pre-trained models."""
    metric: str


@dataclass(frozen=True)
class Place:
    folder: Path
    seed: int
    validation: bool
    """Whether to score people that are kept for trying things, and leave the test people unseen."""


def real(name: str) -> Path:
    return Path(os.environ["BOLDKIT_TEST_DATA"], name).resolve()


def film(
    place: Place, people: int | None = None, target: str = "moment", painted: bool = False
) -> list[Split]:
    name = "painted" if painted else "film"
    manifest = _painted_film(place.folder / "painting") if painted else real("qtab_movie") / "scans.tsv"
    study = boldkit.load_study(manifest, out=place.folder / name)
    families = study.labels["family"].to_numpy()
    order = np.random.default_rng(SPLIT_SEED).permutation(np.unique(families))
    end = TEST_FAMILIES + VALIDATION_FAMILIES * place.validation
    scored, training = order[TEST_FAMILIES * place.validation : end], order[end:]
    unlabelled = study[np.flatnonzero(np.isin(families, training))]
    chosen = np.random.default_rng(place.seed).permutation(unlabelled.participant_ids)[:people]
    samples = boldkit.samples(study, target)
    labelled = np.flatnonzero(np.isin(samples.X.participant_ids, chosen))
    held = np.flatnonzero(np.isin(samples.X.labels["family"], scored))
    return [Split(samples, labelled, held, unlabelled, name, "accuracy" if target == "moment" else "auc")]


def _painted_film(folder: Path) -> Path:
    source, manifest = real("qtab_movie"), folder / "scans.tsv"
    if not manifest.exists():
        scans = pd.read_csv(source / "scans.tsv", sep="\t")
        for column in ("path", "events"):
            scans[column] = [source / path for path in scans[column]]
        ids = pd.read_csv(source / "regions.tsv", sep="\t")["index"].to_numpy()
        write_table(manifest, paint(scans, source / "atlas.nii.gz", ids, PAINTED_MM, folder))
    return manifest


def simulated(place: Place, people: int, effect: str, series: bool = False) -> list[Split]:
    seed = place.seed + 100 * place.validation
    name = f"{effect}-{people}-{'series' if series else 'volumes'}-{seed}"
    design: dict[str, Any] = {"effect": effect, "series": series, "seed": seed}
    manifest = boldkit.simulate_study(place.folder / name, n_people=people + SIMULATED_TEST_PEOPLE, **design)
    samples = boldkit.samples(boldkit.load_study(manifest, out=place.folder / f"{name}-study"), "group")
    everyone = np.arange(len(samples))
    return [Split(samples, everyone[:people], everyone[people:], samples.X[:people], name, "auc")]


def in_folds(place: Place, name: str, folds: int, used: int, metric: str, **target: Any) -> list[Split]:
    """The first `used` of so many folds of the groups."""
    study = boldkit.load_study(real(name) / "scans.tsv", out=place.folder / name)
    samples = boldkit.samples(study, **target)
    fold_of = np.random.default_rng(SPLIT_SEED).permutation(samples.groups.max() + 1)[samples.groups] % folds
    if place.validation and used == 1:  # the test fold is left out, and the next takes its place
        fold_of = fold_of - 1
    splits = []
    for fold in range(used):
        train, test = np.flatnonzero((fold_of != fold) & (fold_of >= 0)), np.flatnonzero(fold_of == fold)
        splits.append(Split(samples, train, test, samples.X[train], f"{name}-{fold}", metric))
    return splits


Case = Callable[[Place], list[Split]]
CURVE = (3, 10, 30)
CASES: dict[str, Case] = {
    **{f"film-{people}": partial(film, people=people) for people in CURVE},
    "film-all": film,
    "painted": partial(film, painted=True),
    **{
        f"lead-{kind}-{people}": partial(simulated, people=people, effect="lead", series=kind == "series")
        for kind in ("series", "volumes")
        for people in (80, 30)
    },
    **{
        effect: partial(simulated, people=60, effect=effect)
        for effect in ("anatomy", "amplitude", "coupling")
    },
    "haxby": partial(
        in_folds, name="haxby", folds=4, used=4, metric="accuracy", target="trial_type", groups="run"
    ),
    "abide": partial(in_folds, name="abide", folds=4, used=1, metric="auc", target="diagnosis"),
    "sex": partial(film, target="sex"),
    "pain": partial(in_folds, name="pain", folds=4, used=1, metric="r", target="temperature", lag=6.0),
}
ONE_SPLIT = ("abide", "sex", "pain")
