"""python -m benchmarks.borrowing [MODEL …]: each site of ABIDE as a small lab that borrows the other eight.

A lab is up to 60 people of its site, in 5 folds. ABIDE is read from $BOLDKIT_TEST_DATA.
"""

import argparse
import json
import tempfile
import time
import warnings
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import boldkit
from benchmarks.tff_cases import real
from boldkit.study.memo import remembered

PEOPLE = 60


def shuffled(study: boldkit.Study, rng: np.random.Generator) -> boldkit.Study:
    labels = rng.permutation(study.labels["diagnosis"])
    return boldkit.Study(
        replace(scan, labels={**scan.labels, "diagnosis": label})
        for scan, label in zip(study, labels, strict=True)
    )


def aucs(lab: boldkit.Study, model: str, **options: object) -> dict[str, float]:
    scores = boldkit.compare(lab, "diagnosis", [model], jobs=1, **options).scores
    return scores.query("metric == 'auc'").set_index("model")["value"].drop("constant").to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["tangent"])
    ways = ["cohort", "export", "shuffled cohort", "shuffled lab"]
    parser.add_argument("--ways", nargs="*", choices=ways, default=ways)
    parser.add_argument("--draws", type=int, default=3, help="of each lab's people and folds")
    parser.add_argument("--set", type=json.loads, default={}, help="the model's parameters, as JSON")
    parser.add_argument("--cost", action="store_true", help="also time a comparison of the borrowed people")
    given = parser.parse_args()
    study = boldkit.load_study(real("abide") / "scans.tsv")
    sites, rows = study.labels["site"].to_numpy(), []
    for model in given.models if given.cost else ():
        lab, others = study[sites == "Leuven"], study[sites != "Leuven"]
        seconds = []
        for data, options in ((lab, {"also_train_on": others}), (others, {})):
            remembered.clear()
            started = time.process_time()
            aucs(data, model, **options)
            seconds.append(time.process_time() - started)
        print(
            f"{model}: {seconds[0]:.1f} CPU s, against {seconds[1]:.1f} for the {len(others)} borrowed people"
        )
    for site, model, way in product(np.unique(sites), given.models, given.ways):
        others = study[sites != site]
        with tempfile.TemporaryDirectory() as folder:
            options = {"also_train_on": others}
            if way != "cohort":  # whose one fit serves all draws
                cohort = shuffled(others, np.random.default_rng(0)) if way == "shuffled cohort" else others
                fitted = boldkit.fit(model, cohort, Path(folder, "model"), target="diagnosis")
                options = {"init": boldkit.export(fitted, Path(folder, "shared"))}
            for draw in range(given.draws):
                rng = np.random.default_rng(draw)
                lab = study[np.sort(rng.permutation(np.flatnonzero(sites == site))[:PEOPLE])]
                lab = shuffled(lab, rng) if way == "shuffled lab" else lab
                rows.append(
                    {
                        "way": way,
                        "site": site,
                        **aucs(lab, model, seed=draw, settings={model: given.set}, **options),
                    }
                )
                print(rows[-1], flush=True)
    if rows:
        print(pd.DataFrame(rows).drop(columns="site").groupby("way").mean().round(3).T.to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    main()
