"""How often the 95% intervals cover the truth, over many simulated studies of region series.

python -m benchmarks.intervals [STUDIES]
"""

import sys

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from boldkit import make_model
from boldkit.scoring.folds import assign_folds
from boldkit.scoring.tables import Scored, score_tables
from boldkit.study import as_study


def population(size, effect=0.0, frames=100, regions=20):
    """People whose labels alternate. In every second one, two regions are coupled by `effect`."""
    rng = np.random.default_rng(0)
    shared = np.eye(regions) + rng.normal(0, 0.3, (regions, regions))
    everyone = []
    for person in range(size):
        series = rng.normal(size=(frames, regions)) @ (shared + rng.normal(0, 0.1, shared.shape))
        series[:, 1] += effect * (person % 2) * series[:, 0]
        everyone.append(series)
    return as_study(everyone)


def coverage(model, scans, studies, people, *, null=True, folds=5):
    """For each metric, the truth and the share of studies whose interval holds it.

    A null study has random labels, so its truth is 0.5. Otherwise the truth is the mean over the studies.
    """
    labels, everyone, tables = np.arange(people) % 2, np.arange(people), []
    with threadpool_limits(1):
        for seed in range(studies):
            rng = np.random.default_rng(seed)
            drawn = 2 * rng.choice(len(scans) // 2, people, replace=False) + labels
            study = scans[rng.permutation(drawn) if null else drawn]
            outputs = np.zeros((1, people, 2))
            for test in assign_folds(labels, everyone, folds, seed) == np.arange(folds)[:, None]:
                fitted = make_model(model, "classification").fit(study[~test], labels[~test])
                outputs[0, test] = fitted.predict_proba(study[test])
            tables.append(score_tables(Scored(labels, everyone, {model: outputs}, 1), seed)[0])
    scores = pd.concat(tables).query("metric in ['balanced_accuracy', 'auc']")
    truth = 0.5 if null else scores.groupby("metric")["value"].transform("mean")
    covered = (scores["low"] <= truth) & (truth <= scores["high"])
    return scores.assign(truth=truth, covered=covered).groupby("metric")[["truth", "covered"]].mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    scans = population(2000, effect=0.15, regions=12)
    for size, is_null in ((40, True), (100, True), (40, False)):
        found = coverage("tangent", scans, count, size, null=is_null)
        print(f"{size} people:", found.round(3).to_dict("index"), flush=True)
