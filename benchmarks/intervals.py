"""How often the 95% intervals cover the truth, in simulated studies whose labels are random.

python -m benchmarks.intervals [STUDIES]
"""

import sys

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from boldkit.regions.connectomes import correlation_features, shrunk_correlation, tangent_features, whitener
from boldkit.regions.ridge import fit_ridge
from boldkit.regions.svm import fit_svm
from boldkit.scoring.folds import assign_folds
from boldkit.scoring.tables import Scored, score_tables


def null_coverage(model, studies, people, frames=100, regions=20, repeats=1):
    """The share of studies whose interval holds 0.5. The models' own steps run on series in memory."""
    rows = []
    with threadpool_limits(1):
        for seed in range(studies):
            rng = np.random.default_rng(seed)
            shared = np.eye(regions) + rng.normal(0, 0.3, (regions, regions))
            series = [
                rng.normal(size=(frames, regions)) @ (shared + rng.normal(0, 0.1, shared.shape))
                for _ in range(people)
            ]
            labels, everyone = np.arange(people) % 2, np.arange(people)
            outputs = np.zeros((repeats, people, 2))
            predict = _tangent(series) if model == "tangent" else _roi_svm(series)
            for repeat in range(repeats):
                folds = assign_folds(labels, everyone, 5, [seed, repeat])
                for fold in range(5):
                    outputs[repeat, folds == fold] = predict(folds != fold, labels[folds != fold])
            scores, _ = score_tables(Scored(labels, everyone, {model: outputs}, 1), seed)
            scores = scores.set_index("metric").loc[["balanced_accuracy", "auc"]]
            rows.append((scores["low"] <= 0.5) & (scores["high"] >= 0.5))
    return pd.DataFrame(rows).mean()


def _tangent(series):
    matrices = np.array([shrunk_correlation(one) for one in series])

    def predict(train, labels):
        features = tangent_features(matrices, whitener(matrices[train]))
        return fit_ridge(features[train], labels, np.arange(len(labels))).head.predict(features[~train])

    return predict


def _roi_svm(series):
    features = correlation_features(series, absolute=False)
    return lambda train, labels: fit_svm(
        features[train], labels, np.arange(len(labels)), 0, kernel="linear", cost=1.0
    ).head.predict(features[~train])


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    for name, size, times in (
        ("tangent", 40, 1),
        ("tangent", 100, 1),
        ("tangent", 40, 3),
        ("roi-svm", 40, 1),
    ):
        covered = null_coverage(name, count, size, repeats=times)
        print(f"{name}, {size} people, {times} repeats:", covered.round(3).to_dict(), flush=True)
