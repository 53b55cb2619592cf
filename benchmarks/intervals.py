"""How often the 95% intervals cover the truth, over many simulated studies whose labels are random.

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


def population(size, frames=100, regions=12):
    """Region series of two kinds of people, in turn, so that there is structure for a model to misread."""
    rng = np.random.default_rng(0)
    shared = np.eye(regions) + rng.normal(0, 0.3, (regions, regions))
    everyone = []
    for person in range(size):
        series = rng.normal(size=(frames, regions)) @ (shared + rng.normal(0, 0.1, shared.shape))
        series[:, 1] += 0.15 * (person % 2) * series[:, 0]
        everyone.append(series)
    return as_study(everyone)


def coverage(model, scans, studies, people, folds=5):
    """For each metric, the share of studies whose interval holds 0.5."""
    labels, everyone, tables = np.arange(people) % 2, np.arange(people), []
    with threadpool_limits(1):
        for seed in range(studies):
            rng = np.random.default_rng(seed)
            half_of_each_kind = 2 * rng.choice(len(scans) // 2, people, replace=False) + labels
            study = scans[rng.permutation(half_of_each_kind)]
            outputs = np.zeros((1, people, 2))
            for test in assign_folds(labels, everyone, folds, seed) == np.arange(folds)[:, None]:
                fitted = make_model(model, "classification").fit(study[~test], labels[~test])
                outputs[0, test] = fitted.predict_proba(study[test])
            tables.append(score_tables(Scored(labels, everyone, {model: outputs}, 1), seed)[0])
    scores = pd.concat(tables).query("metric in ['balanced_accuracy', 'auc']")
    return ((scores["low"] <= 0.5) & (scores["high"] >= 0.5)).groupby(scores["metric"]).mean()


if __name__ == "__main__":
    count, scans = int(sys.argv[1]) if len(sys.argv) > 1 else 300, population(2000)
    for size in (40, 100):
        print(f"{size} people:", coverage("tangent", scans, count, size).round(3).to_dict(), flush=True)
