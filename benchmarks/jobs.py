"""python -m benchmarks.jobs NAME [DATA]: whole jobs, each in a fresh process on one thread.

    nilearn DATA   a 5-fold tangent comparison, from files to report, against nilearn and scikit-learn
    regions        one fit at 1,000 regions and 715 people
    people         one fit at 7,150 people, against one at 715
    events         ten times the events or people: the time before training, and each stage's step
    images         default tff and dmfa on six 2 mm scans, beside their estimates

DATA holds abide. All other series are simulated.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]


def cohort(folder: Path, people: int, regions: int, frames: int = 200, events: int = 0) -> Path:
    """Networks that differ between people, and one weak extra network in the patients."""
    rng = np.random.default_rng(0)
    networks, extra = rng.normal(0, 0.3, (12, regions)), rng.normal(0, 0.06, regions) * (111 / regions) ** 0.5
    folder.mkdir(parents=True)
    rows = []
    for number in range(people):
        own = np.vstack([networks + rng.normal(0, 0.1, networks.shape), number % 2 * extra])
        series = rng.normal(size=(frames, 13)) @ own + rng.normal(size=(frames, regions))
        np.save(folder / f"{number}.npy", series.astype("f"))
        rows.append(
            {"participant_id": f"p{number}", "path": f"{number}.npy", "tr": 2, "diagnosis": "ab"[number % 2]}
        )
        if events:
            table = {"onset": 8 * np.arange(events), "duration": 8, "kind": rng.choice(["x", "y"], events)}
            pd.DataFrame(table).to_csv(folder / f"{number}.tsv", sep="\t", index=False)
            rows[-1]["events"] = f"{number}.tsv"
    pd.DataFrame(rows).to_csv(folder / "scans.tsv", sep="\t", index=False)
    return folder / "scans.tsv"


def timed(job: str, *arguments: object) -> dict[str, float]:
    """Runs a function of `benchmarks.job_runs`."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT}", "OMP_NUM_THREADS": "1"}
    command, start = (
        [sys.executable, "-m", "benchmarks.job_runs", job, *map(str, arguments)],
        time.perf_counter(),
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    found = {"wall": time.perf_counter() - start} | json.loads(done.stdout.splitlines()[-1])
    print(
        " ",
        job,
        *arguments[1:2],
        {key: round(v, 3) for key, v in found.items()},
    )
    print(
        *(f"    {line}\n" for line in done.stderr.splitlines() if line.startswith("Estimate")),
        end="",
        flush=True,
    )
    return found


def nilearn(scratch: Path, data: str) -> None:
    for manifest, turns in ((Path(data, "abide/scans.tsv"), 3), (cohort(scratch / "400", 200, 400), 1)):
        ratios = []
        for _ in range(turns):
            out = Path(tempfile.mkdtemp(dir=scratch))
            ours, theirs = (
                timed("compare", manifest, "tangent", out),
                timed("by_hand", manifest, "nilearn", out),
            )
            ratios.append([theirs[key] / ours[key] for key in ("wall", "work")])
        wall, work = np.median(ratios, axis=0)
        print(f"{manifest.parent.name}: {wall:.1f} times as fast, and {work:.1f} once both are imported")


def regions(scratch: Path) -> None:
    timed("fit", cohort(scratch / "all", 715, 1000), "tangent", 0)


def people(scratch: Path, *models: str) -> None:
    cohorts = cohort(scratch / "few", 815, 111), cohort(scratch / "many", 7250, 111)
    for model in models or ("tangent", "roi-svm", "best"):
        few, many = (timed("fit", manifest, model, 100) for manifest in cohorts)
        print(f"{model}: {many['fit'] / few['fit']:.1f} times as long")


def images(scratch: Path) -> None:
    design = ["--people", "6", "--voxel-size", "2", "--frames", "150"]
    subprocess.run(
        [sys.executable, "-m", "boldkit", "simulate", *design, "--out", scratch / "in"], check=True
    )
    for model in ("tff", "dmfa"):
        timed("whole", scratch / "in", model, scratch / model)


def events(scratch: Path) -> None:
    sizes = {"events": [(6, 100), (6, 1000)], "people": [(60, 10), (600, 10)]}
    for kind, pair in sizes.items():
        manifests = [cohort(scratch / f"{n}-{count}", n, 50, 4 * count, count) for n, count in pair]
        ratios = []
        for _ in range(5):
            few, many = (timed("start", one, kind, tempfile.mkdtemp(dir=scratch)) for one in manifests)
            ratios.append(pd.Series(many) / pd.Series(few))
        print(f"ten times the {kind}:", pd.DataFrame(ratios).median().drop(["wall", "GB"]).round(2).to_dict())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        globals()[sys.argv[1]](Path(name), *sys.argv[2:])
