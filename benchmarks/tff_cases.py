"""The studies and splits on which TFF is scored. Real data are read from $BOLDKIT_TEST_DATA."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import boldkit
from benchmarks.painting import paint
from boldkit.files import write_table
from boldkit.sampling.alignment_scans import with_alignment_scans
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
    same_stimulus: str | None = None


@dataclass(frozen=True)
class Place:
    folder: Path
    seed: int
    validation: bool
    """Whether to score people that are kept for trying things, and leave the test people unseen."""
    reseeds: bool = False


def real(name: str) -> Path:
    return Path(os.environ["BOLDKIT_TEST_DATA"], name).resolve()


def film(
    place: Place,
    people: int | None = None,
    target: str = "moment",
    painted: bool = False,
    same_stimulus: str | None = None,
    pretrained_frames: int | None = None,
) -> list[Split]:
    """With `pretrained_frames`, pre-training sees only those, and only the later moments are samples."""
    name = "painted" if painted else "film"
    manifest = _painted_film(place.folder / "painting") if painted else real("qtab_movie") / "scans.tsv"
    study = boldkit.load_study(manifest, out=place.folder / name)
    study = boldkit.Study(replace(scan, labels={**scan.labels, "film": "partly cloudy"}) for scan in study)
    families = study.labels["family"].to_numpy()
    order = np.random.default_rng(SPLIT_SEED).permutation(np.unique(families))
    end = TEST_FAMILIES + VALIDATION_FAMILIES * place.validation
    scored, training = order[TEST_FAMILIES * place.validation : end], order[end:]
    unlabelled = study[np.flatnonzero(np.isin(families, training))]
    chosen = np.random.default_rng(place.seed).permutation(unlabelled.participant_ids)[:people]
    samples = boldkit.samples(
        study, target, **{"moment": {"lag": 0}, "age": {"task": "regression"}}.get(target, {})
    )
    if pretrained_frames:
        unlabelled = boldkit.Study(replace(scan, stop=pretrained_frames) for scan in unlabelled)
        later = {
            label for scan, label in zip(samples.X, samples.y, strict=True) if scan.start >= pretrained_frames
        }
        samples = boldkit.samples(study, target, lag=0, classes=sorted(later))
    labelled = np.flatnonzero(np.isin(samples.X.participant_ids, chosen))
    held = np.flatnonzero(np.isin(samples.X.labels["family"], scored))
    metric, name = (
        {"moment": "accuracy", "age": "r"}.get(target, "auc"),
        f"{name}-{same_stimulus}-{pretrained_frames}",
    )
    return [Split(samples, labelled, held, unlabelled, name, metric, same_stimulus)]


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


def one_pair(place: Place, people: int, regions: int, lag: int) -> list[Split]:
    """White series, but for one pair. It is coupled in one group, or with a lag each leads in one."""
    rng, count = np.random.default_rng([place.seed, lag, place.validation]), people + SIMULATED_TEST_PEOPLE
    series = rng.normal(size=(count, 120 + lag, regions))
    for number, scan in enumerate(series):
        first, second = (3, 7) if number % 2 else (7, 3)
        if lag or number % 2:
            scan[:, second] = 0.4 * np.roll(scan[:, first], lag) + 0.84**0.5 * scan[:, second]
    labels = pd.DataFrame({"participant_id": np.arange(count), "group": np.arange(count) % 2})
    samples = boldkit.samples(list(series[:, lag:]), "group", labels=labels, tr=2.0)
    name = f"pair-{people}-{regions}-{lag}-{place.seed}"
    return [Split(samples, np.arange(people), np.arange(people, count), samples.X[:people], name, "auc")]


def in_folds(
    place: Place,
    name: str,
    folds: int,
    used: int,
    metric: str,
    manifest: str = "scans.tsv",
    select: Any = None,
    align_on: str | None = None,
    same_stimulus: str | None = None,
    **target: Any,
) -> list[Split]:
    """The first `used` of so many folds of the groups. Where that is all of them, the seed deals them."""
    study = boldkit.load_study(
        real(name) / manifest, out=place.folder / f"{name}-{manifest}-{place.validation}", select=select
    )
    samples = boldkit.samples(with_alignment_scans(study, align_on), **target)
    deal = SPLIT_SEED + place.seed * (used == folds)
    fold_of = np.random.default_rng(deal).permutation(samples.groups.max() + 1)[samples.groups] % folds
    if place.validation and used == 1:  # the test fold is left out, and the next takes its place
        fold_of = fold_of - 1
    splits = []
    for fold in range(used):
        train, test = np.flatnonzero((fold_of != fold) & (fold_of >= 0)), np.flatnonzero(fold_of == fold)
        splits.append(
            Split(
                samples,
                train,
                test,
                samples.X[train],
                f"{name}-{manifest}-{same_stimulus}-{deal}-{fold}",
                metric,
                same_stimulus,
            )
        )
    return splits


def sherlock(place: Place, target: str) -> list[Split]:
    """Run 2, whose moments are aligned on run 1. For validation the two change places."""
    scored, other = (1, 2) if place.validation else (2, 1)
    options: dict[str, Any] = {"align_on": f"run={other}", "same_stimulus": "run"}
    if target == "scene":
        options = {"manifest": "scenes.tsv", "select": {"run": str(scored)}}
    return in_folds(place, "sherlock", 4, 4, "accuracy", target=target, lag=0, **options)


Case = Callable[[Place], list[Split]]
CURVE = (3, 10, 30)
CASES: dict[str, Case] = {
    **{f"film-{people}": partial(film, people=people) for people in CURVE},
    "film-all": film,
    "shared-3": partial(film, people=3, same_stimulus="film"),
    "unseen-3": partial(film, people=3, same_stimulus="film", pretrained_frames=184),
    "moments": partial(sherlock, target="moment"),
    "scenes": partial(sherlock, target="scene"),
    "maps": partial(in_folds, name="pain_rejection", folds=5, used=5, metric="accuracy", target="condition"),
    **{
        f"lag-{lag}-{people}": partial(one_pair, people=people, regions=24, lag=lag)
        for lag in range(1, 6)
        for people in (80, 40)
    },
    **{f"pair-{people}": partial(one_pair, people=people, regions=200, lag=0) for people in (80, 40)},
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
    "age": partial(film, target="age"),
    "pain": partial(in_folds, name="pain", folds=4, used=1, metric="r", target="temperature", lag=6.0),
}
