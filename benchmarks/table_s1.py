"""python -m benchmarks.table_s1 --out DIR: the rows of the DMFA supplement's table S1, on ABIDE's series.

The series are read from $BOLDKIT_TEST_DATA/abide. ica-svm needs images, and gets painted volumes: each atlas
region filled with its series. Running it again resumes.
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import boldkit
from benchmarks.painting import paint
from boldkit.files import write_table

POOLED = "Full"
VOXEL_MM = 8.0
SHUFFLES = 1000
ON_SERIES = ("roi-svm", "tangent", "best", "dmfa-svm", "dmfa")
ON_VOLUMES = ("ica-svm",)


def supervised(manifest: Path, model: str, jobs: int | None) -> list[dict]:
    scores = boldkit.compare(manifest, "diagnosis", [model], manifest.parent / model, jobs=jobs).scores
    rows = scores[(scores["model"] == model) & (scores["metric"] == "accuracy")]
    return rows[["model", "value", "low", "high", "n"]].to_dict("records")


def unsupervised(manifest: Path, scans: pd.DataFrame) -> list[dict]:
    """A person has the likelier cluster over their sequences. `low` and `high` are for shuffled labels."""
    boldkit.fit(
        "dmfa", manifest, manifest.parent / "dmfa", parameters={"sequence_length": 75, "n_clusters": 2}
    )
    sequences = pd.read_csv(manifest.parent / "dmfa/clusters.tsv", sep="\t")
    sequences["second"] = sequences["probability"].where(
        sequences["cluster"] == 1, 1 - sequences["probability"]
    )
    clusters = (sequences.groupby("participant_id")["second"].mean() > 0.5).to_numpy(int)
    people = scans.set_index("participant_id").loc[np.unique(sequences["participant_id"])]
    rng, rows = np.random.default_rng(0), []
    for column in ("diagnosis", "site"):
        labels, names = pd.factorize(people[column])
        if len(names) > 1:
            shuffled = [agreement(clusters, rng.permutation(labels)) for _ in range(SHUFFLES)]
            low, high = np.quantile(shuffled, [0.025, 0.975])
            row = {"value": agreement(clusters, labels), "low": low, "high": high, "n": len(labels)}
            rows.append({"model": f"dmfa against {column}", **row})
    return rows


def agreement(clusters: np.ndarray, labels: np.ndarray) -> float:
    """Accuracy under the kindest reading: two labels are matched to the clusters, or more are shared out."""
    counts = np.zeros((labels.max() + 1, 2))
    np.add.at(counts, (labels, clusters), 1)
    if len(counts) > 2:
        return float(counts.max(axis=1).sum() / len(labels))
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.table_s1", description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=ON_SERIES + ON_VOLUMES, default=ON_SERIES + ON_VOLUMES)
    parser.add_argument("--sites", nargs="+", help=f"all by default; A+B pools two, {POOLED} all")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    if "BOLDKIT_TEST_DATA" not in os.environ:
        parser.error("set BOLDKIT_TEST_DATA to the folder that holds abide/")
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    abide, out = Path(os.environ["BOLDKIT_TEST_DATA"], "abide").resolve(), arguments.out.resolve()
    everyone = pd.read_csv(abide / "scans.tsv", sep="\t")
    everyone["path"] = [abide / path for path in everyone["path"]]
    sites = [*sorted(set(everyone["site"])), POOLED]
    if unknown := {name for site in arguments.sites or [] for name in site.split("+")} - set(sites):
        parser.error(f"there is no site {min(unknown)}: choose from {', '.join(sites)}")
    for site in arguments.sites or sites:
        scans = everyone if site == POOLED else everyone[everyone["site"].isin(site.split("+"))]
        for model in arguments.models:
            result = out / site / f"{model}.tsv"
            if result.exists():
                continue
            painted = model in ON_VOLUMES
            manifest = out / site / ("painted" if painted else "series") / "scans.tsv"
            atlas = abide / "atlas.nii.gz", np.loadtxt(abide / "column_ids.txt")
            write_table(manifest, paint(scans, *atlas, VOXEL_MM, out / "volumes") if painted else scans)
            if model == "dmfa":
                rows = unsupervised(manifest, scans)
            else:
                rows = supervised(manifest, model, arguments.jobs)
            write_table(result, pd.DataFrame(rows).assign(site=site))
    results = pd.concat(pd.read_csv(path, sep="\t") for path in out.glob("*/*.tsv"))
    table = results.pivot(index="model", columns="site", values="value")
    print((100 * table).to_string(float_format="%.0f", na_rep="-"))


if __name__ == "__main__":
    main()
