"""python -m benchmarks.borrowing [MODEL …]: each site of ABIDE as a small lab that borrows the other eight.

A lab is up to 60 people of its site, in 5 folds. ABIDE is read from $BOLDKIT_TEST_DATA.
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import boldkit
from benchmarks.tff_cases import real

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
    parser.add_argument("--cost", action="store_true", help="also time a comparison of the borrowed people")
    given = parser.parse_args()
    study = boldkit.load_study(real("abide") / "scans.tsv")
    sites, rows = study.labels["site"].to_numpy(), []
    for number, site in enumerate(np.unique(sites)):
        rng = np.random.default_rng(number)
        lab, others = (
            study[np.sort(rng.permutation(np.flatnonzero(sites == site))[:PEOPLE])],
            study[sites != site],
        )
        for model in given.models:
            if given.cost and not number:
                seconds = []
                for data, options in ((others, {}), (lab, {"also_train_on": others})) * 2:
                    started = time.process_time()
                    aucs(data, model, **options)
                    seconds.append(time.process_time() - started)
                print(f"{model}: {seconds[3]:.1f} CPU s, against {seconds[2]:.1f} for {len(others)} people")
            for way in given.ways:
                if way == "cohort" or way.startswith("shuffled"):
                    cohort = shuffled(others, rng) if way == "shuffled cohort" else others
                    found = aucs(
                        shuffled(lab, rng) if way == "shuffled lab" else lab, model, also_train_on=cohort
                    )
                else:
                    with tempfile.TemporaryDirectory() as folder:
                        fitted = boldkit.fit(model, others, Path(folder, "model"), target="diagnosis")
                        found = aucs(lab, model, init=boldkit.export(fitted, Path(folder, "shared")))
                rows.append({"way": way, "site": site, **found})
                print(pd.Series(rows[-1]).to_dict(), flush=True)
    if rows:
        print(pd.DataFrame(rows).drop(columns="site").groupby("way").mean().round(3).T.to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    main()
