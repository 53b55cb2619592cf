"""python -m benchmarks.intervals [STUDIES]: coverage, false alarms and power, by simulation.

The model is boldkit's tuned ridge regression on 20 features. With an effect, the truth is the mean score.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from boldkit.linear.ridge import fit_ridge
from boldkit.scoring.folds import assign_folds
from boldkit.scoring.tables import Scored, score_tables

FEATURES = 20
DESIGNS = ("balanced", "94 against 6", "sites left out", "twins", "events", "regression")
EFFECT = 1.5
"""In standard deviations of the noise between samples, along one feature."""


@dataclass
class Simulated:
    features: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    sites: np.ndarray | None = None


def simulated(design: str, effect: float, rng: np.random.Generator) -> Simulated:
    place, sites = np.arange(100), None
    targets, groups, shared = place % 2, place, np.zeros((100, FEATURES))
    if design == "94 against 6":
        targets = (place < 6).astype(int)
    elif design == "sites left out":
        sites = place // 25
        targets = (place % 25 < np.array([4, 9, 16, 21])[sites]).astype(int)
        shared = rng.normal(size=(4, FEATURES))[sites]
    elif design == "twins":
        groups = place // 2
        targets, shared = groups % 2, rng.normal(size=(50, FEATURES))[groups]
    elif design == "events":
        groups = place // 10
        shared = rng.normal(size=(10, FEATURES))[groups]
    elif design == "regression":
        targets = rng.normal(0, 0.5, 100)
    features = shared + rng.normal(size=(100, FEATURES))
    features[:, 0] += effect * targets
    return Simulated(features, targets, groups, sites)


def scored(study: Simulated, seed: int) -> Scored:
    x, y, groups = study.features, study.targets, study.groups
    folds = assign_folds(y, groups, 5, seed) if study.sites is None else study.sites
    is_class = y.dtype.kind == "i"
    outputs = {
        name: np.full((1, len(y), 2) if is_class else (1, len(y)), 0.5) for name in ("ridge", "constant")
    }
    for test in folds == np.unique(folds)[:, None]:
        units = np.unique(groups[~test], return_inverse=True)[1]
        outputs["ridge"][0, test] = fit_ridge(x[~test], y[~test], units).head.predict(x[test])
    return Scored(y, groups, outputs, 1 if is_class else None, folds[None], study.sites is not None)


def rates(design: str, effect: float, studies: int) -> pd.DataFrame:
    """By metric: its mean, how often its interval covers, and how often it is not a constant's."""
    rows = []
    with threadpool_limits(1):
        for seed in range(studies):
            study = simulated(design, effect, np.random.default_rng(seed))
            scores, differences = score_tables(scored(study, seed), seed)
            tests = differences.loc[differences["model"] == "ridge", ["metric", "p"]]
            rows.append(scores[scores["model"] == "ridge"].merge(tests))
    table = pd.concat(rows).query("metric in ['balanced_accuracy', 'auc', 'r']")
    chance = np.where(table["metric"] == "r", 0, 0.5)
    truth = table.groupby("metric")["value"].transform("mean") if effect else chance
    table = table.assign(
        covered=table["low"].le(truth) & table["high"].ge(truth), rejected=table["p"] <= 0.05
    )
    return table.groupby("metric")[["value", "covered", "rejected"]].mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    for name in DESIGNS:
        both = {"none": rates(name, 0, count), "effect": rates(name, EFFECT, count // 3)}
        print(name, pd.concat(both, axis=1).round(3).to_string(), sep="\n", flush=True)
