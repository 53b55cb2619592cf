"""python -m benchmarks.false_alarms [permutations|network]: whole comparisons of studies with no effect.

Each sample is a series of 6 regions, mixed in a way that its family, person or site shares.
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import boldkit
from benchmarks.intervals import DESIGNS, simulated
from boldkit.comparison.confounds import confound_tests
from boldkit.comparison.permutations import null_scores
from boldkit.comparison.protocol import plan
from boldkit.comparison.shuffling import Shuffler
from boldkit.core.holdout import tuning_units
from boldkit.sampling import Labelled
from boldkit.study import Study, as_study

TINY = {"epochs": 2, "window": 20, "channels": 2}


class Given(boldkit.LinearModel):
    """Ridge regression on the features that the samples carry."""

    def _refitter(self, train, test):
        values, new = (np.array([scan.labels["features"] for scan in part]) for part in (train, test))
        refit = self._head_refitter(values, tuning_units(train), new)
        return lambda y: refit(self._targets(y))


def permutation_p(design: str, seed: int, scans: Study) -> tuple[float, float]:
    """The p of 39 permutations, and that of the partial confounder test for a correlate of the target."""
    rng = np.random.default_rng(seed)
    study, events = simulated(design, 0, rng), design == "events"
    samples = Study(
        replace(
            scan,
            participant_id=f"sub-{study.groups[place] if events else place}",
            name=f"run-{study.groups[place]}" if events else scan.name,
            onset=float(place) if events else None,
            labels={
                "features": tuple(study.features[place]),
                "family": str(study.groups[place]),
                "site": None if study.sites is None else str(study.sites[place]),
                "age": str(study.targets[place] + age),
            },
        )
        for place, (scan, age) in enumerate(zip(scans, rng.normal(size=100)[study.groups], strict=True))
    )
    task = "regression" if design == "regression" else "classification"
    y = study.targets if design == "regression" else study.targets.astype(str)
    protocol = plan(
        Labelled(samples, y, task, "y"), leave_out=None if study.sites is None else "site", seed=seed
    )
    shuffler, model = Shuffler.of(protocol), Given(task=task)
    orders = [np.arange(100), *(shuffler.order([seed, number]) for number in range(39))]
    scores = pd.DataFrame(null_scores(model, protocol, orders, None if design == "regression" else 1))
    values = scores["r2" if design == "regression" else "balanced_accuracy"]
    outputs = np.zeros((1, *protocol.output_shape))
    for split in protocol.splits:
        outputs[0, split.test] = model._refitter(samples[split.train], samples[split.test])(y[split.train])
    return float(np.mean(values >= values[0] - 1e-12)), confound_tests(protocol, {"m": outputs}, ["age"])[
        "p"
    ][0]


def network_covers(design: str, seed: int) -> pd.Series:
    rng = np.random.default_rng(seed)
    study = simulated(design, 0, rng)
    mixings = np.eye(6) + 0.3 * study.features[:, :18].reshape(-1, 3, 6).repeat(2, axis=1)
    scans = [
        replace(scan, labels={"y": str(target), "family": str(group)})
        for scan, target, group in zip(
            as_study(list(rng.normal(size=(100, 30, 6)) @ mixings)), study.targets, study.groups, strict=True
        )
    ]
    found = boldkit.compare(Study(scans), "y", ["stgcn"], settings={"stgcn": TINY}, jobs=1, seed=seed).scores
    found = found.query("model == 'stgcn' and metric in ['balanced_accuracy', 'auc']").set_index("metric")
    return found["low"].le(0.5) & found["high"].ge(0.5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    if "network" in sys.argv:
        for name in ("balanced", "twins"):
            print(
                name, pd.DataFrame([network_covers(name, n) for n in range(60)]).mean().to_dict(), flush=True
            )
    else:
        blank = as_study(list(np.random.default_rng(0).normal(size=(100, 30, 2))))
        for name in DESIGNS:
            p = np.array([permutation_p(name, number, blank) for number in range(300)])
            print(name, "rejected by permutations, and for a confound:", (p <= 0.05).mean(axis=0), flush=True)
