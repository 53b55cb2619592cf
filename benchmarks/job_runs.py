"""The jobs that `benchmarks.jobs` times."""

import json
import resource
import statistics
import sys
import time
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score


def compare(manifest: str, model: str, out: str) -> dict[str, float]:
    from boldkit.cli import main

    import_module("boldkit.workflows.compare")
    start = time.perf_counter()
    with suppress(SystemExit):
        main(["compare", manifest, "--target", "diagnosis", "--models", model, "--out", out, "--jobs", "1"])
    found = {"work": time.perf_counter() - start}
    scores = pd.read_csv(Path(out, "scores.tsv"), sep="\t")
    return found | dict(
        scores[scores["model"] == model].set_index("metric")["value"][["auc", "balanced_accuracy"]]
    )


def by_hand(manifest: str, _: str, out: str) -> dict[str, float]:
    """What a user would write, on the folds that boldkit used. It draws no report and gives no intervals."""
    from nilearn.connectome import ConnectivityMeasure
    from scipy.signal import detrend
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.pipeline import make_pipeline

    start, table = time.perf_counter(), pd.read_csv(manifest, sep="\t", dtype=str)
    folds = pd.read_csv(Path(out, "folds.tsv"), sep="\t", dtype=str).set_index("participant_id")["fold"]
    table = table[table["participant_id"].isin(folds.index)]
    series = [detrend(np.load(Path(manifest).parent / path).astype(float), axis=0) for path in table["path"]]
    series = [one / np.maximum(one.std(axis=0), 1e-9) for one in series]
    y, folds, scores = table["diagnosis"].to_numpy(), folds[table["participant_id"]].to_numpy(), []
    for fold in np.unique(folds):
        train, test = (
            [series[place] for place in np.flatnonzero(rows)] for rows in (folds != fold, folds == fold)
        )
        model = make_pipeline(
            ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True),
            RidgeClassifierCV(np.logspace(-2, 4, 12), class_weight="balanced"),
        ).fit(train, y[folds != fold])
        outputs, truth = model.decision_function(test), y[folds == fold] == model.classes_[1]
        scores.append((roc_auc_score(truth, outputs), balanced_accuracy_score(truth, outputs > 0)))
    auc, accuracy = np.mean(scores, axis=0)
    return {"work": time.perf_counter() - start, "auc": auc, "balanced_accuracy": accuracy}


def fit(manifest: str, name: str, tested: str) -> dict[str, float]:
    """The first people are held out."""
    import boldkit
    from boldkit.models.costs import Size, cost_of

    study, count = boldkit.load_study(manifest), int(tested)
    y, start = study.labels["diagnosis"].to_numpy(), time.perf_counter()
    model = boldkit.make_model(name, "classification").fit(study[count:], y[count:])
    found = {"fit": time.perf_counter() - start}
    cost = cost_of(model, Size.of(study[count:], model))
    found |= {"estimate": cost.seconds, "estimated GB": cost.memory / 1e9}
    if count:
        found["auc"] = roc_auc_score(y[:count], model.predict_proba(study[:count])[:, 1])
    return found


def whole(manifest: str, name: str, out: str) -> dict[str, float]:
    import boldkit
    from boldkit.models import costs

    costs.LONG_SECONDS = 0
    study, start = boldkit.load_study(manifest), time.perf_counter()
    boldkit.fit(name, study, out, target="group" if name == "tff" else None)
    return {"fit": time.perf_counter() - start}


def start(manifest: str, _: str, out: str) -> dict[str, float]:
    """Seconds until training starts, and the median milliseconds from one step to the next in each stage."""
    import boldkit
    from boldkit.training.loop import Loop

    began, moments, step = time.perf_counter(), defaultdict(list), Loop.step

    def counted(loop: Loop, *arguments: object) -> object:
        moments[loop.objective.name].append(time.perf_counter())
        if len(moments.get("Fine-tuning", ())) > 80:
            raise KeyboardInterrupt
        return step(loop, *arguments)

    Loop.step = counted
    with suppress(KeyboardInterrupt):
        boldkit.fit("tff", manifest, out, target="kind", parameters={"stage2_epochs": 8})
    steps = {stage: 1000 * statistics.median(np.diff(own)) for stage, own in moments.items()}
    return {"before": min(map(min, moments.values())) - began, **steps}


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result | {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}))
