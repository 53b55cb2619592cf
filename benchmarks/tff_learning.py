"""python -m benchmarks.tff_learning NAME [--seeds N]: what TFF learns from simulated cohorts."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

import boldkit
from boldkit.allocator import keep_freed_memory

Rows = Iterator[dict[str, Any]]
OBJECTIVES = {
    "default": {},
    "no masked frames": {"masked_share": 0.0},
    "principal components alone": {"stage1_epochs": 0, "stage2_epochs": 0},
    "global channel": {"reconstruct": "global", "anatomy": "network", "masked_share": 0.0},
}


@contextmanager
def cohort(n_people: int, seed: int, **design: Any) -> Iterator[boldkit.Study]:
    with tempfile.TemporaryDirectory() as folder:
        manifest = boldkit.simulate_study(Path(folder, "raw"), n_people=n_people, seed=seed, **design)
        yield boldkit.load_study(manifest, out=Path(folder, "study"))


def auc(model: Any, train: boldkit.Study, test: boldkit.Study) -> float:
    model.fit(train, train.labels["group"])
    return roc_auc_score(test.labels["group"], model.predict_proba(test)[:, 1])


def effects(seed: int) -> Rows:
    """60 people to train and 40 to test. The score is AUC, and for age R²."""
    for effect in ("anatomy", "amplitude", "coupling", "none", "age"):
        with cohort(100, seed, **({"target": "age"} if effect == "age" else {"effect": effect})) as study:
            start = time.process_time()
            if effect == "age":
                age = study.labels["age"].astype(float)
                model = boldkit.TFFRegressor(random_state=seed).fit(study[:60], age[:60])
                score = r2_score(age[60:], model.predict(study[60:]))
            else:
                score = auc(boldkit.TFFClassifier(random_state=seed), study[:60], study[60:])
            yield {"case": effect, "score": score, "cpu_seconds": time.process_time() - start}


def pretraining(seed: int) -> Rows:
    """20 labelled people, 200 unlabelled and 60 to test, on a coupling effect of three sizes."""
    for size in (0.25, 0.5, 1.0):
        with cohort(280, seed, effect_size=size) as study:
            for name, settings in (OBJECTIVES | {"vanilla": None}).items():
                base = (
                    None if settings is None else boldkit.TFF(random_state=seed, **settings).fit(study[80:])
                )
                model = boldkit.TFFClassifier(init=base, pretrain=base is not None, random_state=seed)
                yield {"case": name, "size": size, "score": auc(model, study[:20], study[20:80])}


def precision(seed: int) -> Rows:
    """A narrow version of the published network, which learns an amplitude effect by gradients alone."""
    settings = {"preset": "paper", "perceptual_loss": False, "width": 64, "feedforward": 128, "window": 8}
    settings |= {"anatomy": "none", "reconstruct": "voxel", "blocks": (1, 1), "n_heads": 4, "dropout": 0.1}
    settings |= {"stage1_epochs": 4, "stage2_epochs": 2, "epochs": 15, "random_state": seed}
    with cohort(100, 0, effect="amplitude", effect_size=2.0, voxel_size=14.0, n_frames=60) as study:
        for name in ("fp32", "bf16"):
            model = boldkit.TFFClassifier(precision=name, learning_rate=3e-4, **settings)
            model.fit(study[:60], study[:60].labels["group"])
            losses = {
                stage: min(row["validation_loss"] for row in rows) for stage, rows in model.history_.items()
            }
            yield {"case": name, "accuracy": model.score(study[60:], study[60:].labels["group"]), **losses}


def main() -> None:
    experiments = {function.__name__: function for function in (effects, pretraining, precision)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=experiments)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    keep_freed_memory()
    rows = []
    for seed in range(arguments.seeds):
        for row in experiments[arguments.name](seed):
            rows.append(row | {"seed": seed})
            print(rows[-1], flush=True)
    by_seed = pd.DataFrame(rows).groupby(["case", "seed"], sort=False).mean()
    print(by_seed.groupby("case", sort=False).agg(["mean", "std", "min"]).round(3).to_string())


if __name__ == "__main__":
    main()
