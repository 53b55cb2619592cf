"""python -m benchmarks.false_alarms [DESIGN …] [--studies N]: false findings and power, by simulation.

Each study goes through the folds, adjustment, intervals and shuffles of `compare`. Only the features are
given, and not computed from scans. The nonlinear model is an SVM with a Gaussian kernel.
"""

import argparse
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import boldkit
from benchmarks.null_designs import DESIGNS, Design
from boldkit.comparison.confounds import confound_tests
from boldkit.comparison.permutations import null_scores, shuffler_for, trainable_order
from boldkit.comparison.protocol import plan
from boldkit.comparison.within import plan_within
from boldkit.confounds.checking import checked_confounds
from boldkit.features.base import Features
from boldkit.loading import as_study
from boldkit.models.connectivity import CorrelationSvm
from boldkit.sampling import Samples
from boldkit.scoring.tables import score_tables
from boldkit.study import Study

EFFECT = 1.5
PERMUTATIONS = 19


class GivenFeatures(Features):
    def _learn(self, study):
        return self._apply(study)

    def _apply(self, study):
        return np.array([scan.copies for scan in study])

    def fit_transform(self, study, y=None):
        return self._apply(study)


class Linear(boldkit.LinearModel):
    def make_features(self):
        return GivenFeatures()


class Nonlinear(CorrelationSvm):
    def make_features(self):
        return GivenFeatures()


@cache
def _blank():
    return as_study([np.random.default_rng(0).normal(size=(30, 2))])[0]


def samples_of(design: Design) -> Samples:
    """Scans that hold nothing but their names and labels, and carry their features along."""
    scans = []
    for place, row in enumerate(design.labels.to_dict("records")):
        person, onset = f"sub-{row.pop('participant_id')}", row.pop("onset", None)
        name = f"scan-{place}" if onset is None else f"{person}_{row.get('run')}"
        own = {"participant_id": person, "name": name, "fingerprint": name, "copies": design.features[place]}
        timing = (
            {} if onset is None else {"onset": onset, "start": int(onset) // 2, "stop": int(onset) // 2 + 2}
        )
        scans.append(replace(_blank(), **own, **timing, tr=2.0, labels={key: str(row[key]) for key in row}))
    if design.y.dtype.kind == "f":
        return Samples(Study(scans), design.y, "regression", "y")
    return Samples(Study(scans), design.y.astype(str), "classification", "y")


def outcome(design: Design, seed: int, permutations: int = PERMUTATIONS) -> dict[str, float]:
    """The score of order, AUC or r, and which of the tests call it a finding."""
    removed = {key: design.options.get(key) for key in ("adjust", "harmonize")}
    samples, confounds = checked_confounds(samples_of(design), **removed)
    options = {"folds": None, "groups": None, "leave_out": None, "repeats": 1, "seed": seed}
    options |= {key: value for key, value in design.options.items() if key in options}
    protocol = (plan_within if "within" in design.options else plan)(samples, **options)
    protocol = protocol.matching({"model": confounds} if confounds.columns else {})
    model = Nonlinear(kernel="rbf", cost=4.0, edge_share=1.0) if design.nonlinear else Linear()
    model.set_params(task=samples.task, **removed)
    outputs, study = np.zeros((1, *protocol.output_shape)), protocol.study
    for split in protocol.splits:
        outputs[0, split.test] = model.refitter(study[split.train], study[split.test])(samples.y[split.train])
    positive, metrics, chance = (
        (1, ["balanced_accuracy", "auc"], 0.5) if samples.classes else (None, ["r2", "r"], 0)
    )
    scores = (
        score_tables(protocol.scored({"model": outputs}, positive), seed)[0].set_index("metric").loc[metrics]
    )
    found = {
        "score": scores["value"].iloc[1],
        "report": (scores["low"] > chance).any(),
        "interval": not scores["low"].iloc[1] <= chance <= scores["high"].iloc[1],
        "moments held out": protocol.is_crossed,
    }
    if permutations:
        shuffler = shuffler_for(protocol, "model", positive)
        orders = [trainable_order(protocol, shuffler, number) for number in range(permutations)]
        null = pd.DataFrame(null_scores("model", model, protocol, orders, positive), dtype=float)
        for key, metric in zip(("permutation", "permutation of order"), metrics, strict=True):
            found[key] = (1 + np.sum(~(null[metric] < scores["value"][metric] - 1e-12))) / (
                1 + len(null)
            ) <= 0.05
    return found


def confounder_p(curve: str, coupling: float, seed: int) -> float:
    """Motion and the predictions both follow a curve of the target. `coupling` is what else they share."""
    rng = np.random.default_rng(seed)
    y, own, other = rng.normal(size=(3, 140))
    course = {
        "classes": y > 0,
        "line": y,
        "step": np.tanh(3 * y),
        "jump": np.sign(y),
        "exponential": np.exp(y),
    }[curve]
    labels = pd.DataFrame({"participant_id": np.arange(140), "motion": course + 0.4 * own})
    samples = samples_of(Design(np.zeros((140, 1)), course.astype(int) if curve == "classes" else y, labels))
    outputs = {"model": (course + 0.4 * other + coupling * own)[None]}
    return confound_tests(plan(samples, seed=seed), outputs, ["motion"])["p"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", help=f"of: {'; '.join(DESIGNS)}; confounder")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first study's seed")
    parser.add_argument("--permutations", type=int, default=PERMUTATIONS)
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.studies)
    for name in given.designs or [*DESIGNS, "confounder"]:
        if name == "confounder":
            for curve in ("classes", "line", "step", "jump", "exponential"):
                rates = [np.mean([confounder_p(curve, c, seed) <= 0.05 for seed in seeds]) for c in (0, 0.15)]
                print(f"confounder test, {curve}: rejected {rates[0]:.1%}, power {rates[1]:.1%}", flush=True)
            continue
        for effect, own in ((0, seeds), (EFFECT, seeds[: len(seeds) // 4])):
            studies = ((DESIGNS[name](effect, np.random.default_rng(seed)), seed) for seed in own)
            rows = pd.DataFrame([outcome(*study, given.permutations) for study in studies])
            print(f"{name}, effect {effect}, {len(own)} studies:", rows.mean().round(3).to_dict(), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    with threadpool_limits(1):
        main()
