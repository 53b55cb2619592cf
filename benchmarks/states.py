"""python -m benchmarks.states film|pain|abide|likelihoods|hmmlearn DATA: dynamics and states in real people.

DATA holds abide, pain and qtab_movie. A quarter of the people, or of the families, is held out.
"""

import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import boldkit
from benchmarks.harness import seconds
from boldkit.linear.regimes import Regression, fit_regimes

FOLDERS = {"film": "qtab_movie", "hmmlearn": "qtab_movie", "likelihoods": "pain"}


def split(folder: Path) -> tuple[boldkit.Study, boldkit.Study]:
    study = boldkit.load_study(folder / "scans.tsv")
    units = pd.factorize(study.labels.get("family", study.labels["participant_id"]))[0]
    return study[units % 4 > 0], study[units % 4 == 0]


def states(train: boldkit.Study, test: boldkit.Study, atlas: Path, out: Path, **options: object) -> None:
    for name in ("hmm", "dmfa"):
        started = time.process_time()
        model = boldkit.make_model(name, n_states=6, atlas=atlas).fit(train)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name}: {time.process_time() - started:.0f} CPU s, {memory:.2f} GB so far")
        print(
            boldkit.states(model, test, out / name, overwrite=True, **options).timing.to_string(), flush=True
        )
    print(model.forecast(test[:10]).summary.to_string())


def against_hmmlearn(train: boldkit.Study) -> None:
    """Both get the same components, and stop at the same gain. hmmlearn makes one start, and ours several."""
    from hmmlearn.hmm import GaussianHMM

    lines = list(boldkit.HMM(n_states=1).fit(train)._timelines(train))
    values, lengths = (
        np.concatenate([one.wanted for one in lines]),
        np.array([len(one.wanted) for one in lines]),
    )
    data, ours = Regression(values, values[:, :0], np.ones(len(values), bool), lengths), []
    theirs = GaussianHMM(
        6, "full", n_iter=200, tol=2e-4 * len(values), random_state=0, implementation="scaling"
    )
    times = (
        seconds(lambda: ours.append(fit_regimes([data], values, 6, 0)[1])),
        seconds(lambda: theirs.fit(values, lengths)),
    )
    likelihoods = np.array([ours[0].decode(data).log_likelihood, theirs.score(values, lengths)]) / len(values)
    print(f"hmm and hmmlearn: {np.round(times, 1)} s, to {likelihoods.round(4)} nats a frame")


if __name__ == "__main__":
    warnings.simplefilter("once")
    job, data = sys.argv[1], Path(sys.argv[2])
    source = data / FOLDERS.get(job, job)
    known, held = split(source)
    image = source / "atlas.nii.gz"
    if job == "hmmlearn":
        against_hmmlearn(known)
    elif job == "abide":
        for placed in (None, image):
            print(boldkit.DMFA(atlas=placed).fit(known).forecast(held).summary.to_string(), flush=True)
    elif job == "likelihoods":
        for kind in ("dmfa", "ntfa", "htfa", "tfa"):
            scores = (
                boldkit.make_model(kind, atlas=image, n_factors=20)
                .fit(known)
                .evaluate(held)
                .drop(columns="scan")
            )
            print(kind, scores.groupby("participant_id").mean().mean().round(4).to_dict(), flush=True)
    else:
        states(known, held, image, Path(f"states-{job}"), target="sex", lag=6 if job == "pain" else 0)
