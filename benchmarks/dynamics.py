"""python -m benchmarks.dynamics [SEEDS]: what DMFA's training adds, and how well planted states are found.

18 simulated people train, and 6 are held out.
"""

import sys

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import boldkit
from benchmarks.dynamics_data import simulated

FORECASTS = [
    ("linear", 1),
    ("linear", 3),
    ("switching", 1),
    ("switching", 2),
    ("oscillator", 1),
    ("oscillator", 3),
    ("van der pol", 1),
]


def explained(model: boldkit.DMFA, study: boldkit.Study) -> pd.Series:
    return model.fit(study[:18]).forecast(study[18:]).summary.set_index("predictor")["variance_explained"]


def forecasts(kind: str, n_states: int, seed: int) -> pd.Series:
    study, _ = simulated(kind, seed)
    trained, start = (
        explained(boldkit.DMFA(n_states=n_states, epochs=n, random_state=seed), study) for n in (None, 0)
    )
    return pd.Series({**trained[["dmfa", "dmfa-linear", "autoregression"]], "untrained": start["dmfa"]})


def recovered(kind: str, seed: int) -> dict[str, float]:
    study, states = simulated(kind, seed)
    models = {
        name: boldkit.make_model(name, n_states=4, random_state=seed).fit(study[:18])
        for name in ("dmfa", "hmm")
    }
    return {
        name: adjusted_rand_score(states[18:].ravel(), one.states(study[18:]).frames["state"])
        for name, one in models.items()
    }


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:] or ["5"]))
    for design in FORECASTS:
        print(
            design,
            pd.DataFrame([forecasts(*design, seed) for seed in seeds]).mean().round(3).to_dict(),
            flush=True,
        )
    for name in ("means", "dynamics"):
        print(
            name,
            pd.DataFrame([recovered(name, seed) for seed in seeds]).agg(["mean", "min"]).round(2).to_dict(),
            flush=True,
        )
