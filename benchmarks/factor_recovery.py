"""python -m benchmarks.factor_recovery: what the factor models find in simulated scans."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.factor_data import (
    ellipsoid,
    grouped_study,
    noisy,
    oscillating,
    plant,
    source_maps,
    study_of,
    within_a_voxel,
)
from boldkit.models.factors import DMFA, HTFA, NTFA, TFA

SEEDS = range(5)


def centres(folder, rng, seed):
    """Of 10 and of 50 sources in 20,000 voxels, shared by two people, at a signal-to-noise of 1."""
    space = ellipsoid(20_000)
    for n_sources, models in [(10, [TFA, HTFA, NTFA, DMFA]), (50, [TFA, HTFA])]:
        planted, widths = plant(space, n_sources, (9, 18), rng)
        maps = source_maps(space.coordinates, planted, widths)
        scans = [noisy(rng.standard_normal((75, n_sources)) @ maps, 1, rng) for _ in range(2)]
        study = study_of(folder / str(n_sources), space, scans)
        for model in models:
            found = model(n_factors=n_sources, random_state=seed).fit(study).centers_
            yield f"{model.__name__}: centres of {n_sources}", within_a_voxel(found, planted, space)


def embeddings(folder, rng, seed):
    study, _, _ = grouped_study(folder, ellipsoid(2000, 6.0), rng)
    model = NTFA(n_factors=10, random_state=seed).fit(study)
    for name, table in [("people", model.participant_embeddings_), ("stimuli", model.stimulus_embeddings_)]:
        groups = np.arange(len(table)) % 2 if name == "people" else table["stimulus"].str[0]
        found = KMeans(2, n_init=10, random_state=0).fit_predict(table[["z0", "z1"]])
        yield f"NTFA: adjusted Rand index of {name}", adjusted_rand_score(groups, found)


def forecasts(folder, rng, seed):
    """Three people to train on and one to test, with 10 oscillating sources or with none."""
    space = ellipsoid(2000, 6.0)
    maps = source_maps(space.coordinates, *plant(space, 10, (14, 22), rng))
    studies = {
        "dynamics": [noisy(oscillating(150, 10, rng) @ maps, 1, rng) for _ in range(4)],
        "white noise": rng.standard_normal((4, 150, len(space.voxels))),
    }
    for kind, scans in studies.items():
        study = study_of(folder / kind, space, scans)
        dmfa, *others = (model(n_factors=10, random_state=seed).fit(study[:3]) for model in (DMFA, TFA, HTFA))
        explained = dmfa.forecast(study[3:]).summary.set_index("predictor")["variance_explained"]
        yield from ((f"{kind}: variance explained by {name}", value) for name, value in explained.items())
        yield f"{kind}: dmfa less running-mean", explained["dmfa"] - explained["running-mean"]
        for model in (dmfa, *others):
            yield f"{kind}: log likelihood of {type(model).__name__}", model.score(study[3:])


def main():
    rows = []
    for seed in SEEDS:
        for check in (centres, embeddings, forecasts):
            with tempfile.TemporaryDirectory() as folder:
                rows += check(Path(folder), np.random.default_rng(seed), seed)
    values = pd.DataFrame(rows, columns=["figure", "value"]).groupby("figure", sort=False)["value"]
    print(values.agg(["mean", "std", "min", "max"]).to_string(float_format="{:.5g}".format))


if __name__ == "__main__":
    main()
