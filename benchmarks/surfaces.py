"""python -m benchmarks.surfaces effects|size: effects on a simulated cortex, and runs of HCP's size."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn.datasets import load_fsaverage
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from sklearn.metrics import roc_auc_score

import boldkit
from boldkit.simulate.cortex import Cortex

TRAINING, HELD_OUT = 60, 40
BY_HAND = """import sys, nibabel, numpy
from nilearn.signal import clean
series = nibabel.load(sys.argv[1]).get_fdata(dtype="f")
numpy.save(sys.argv[2], clean(series, detrend=True, standardize="zscore_sample"))"""


def along_the_cortex(vertices: list[int]) -> np.ndarray:
    """Millimetres from each vertex to the nearest of those, along the edges of the mid-thickness mesh."""
    cortex, parts = Cortex(8), load_fsaverage("fsaverage5")["pial"].parts
    faces = np.vstack([parts["left"].faces, parts["right"].faces + cortex.n_left])
    edges = np.unique(np.vstack([faces[:, pair] for pair in ([0, 1], [1, 2], [2, 0])]), axis=0).T
    lengths = np.linalg.norm(np.subtract(*cortex.coordinates[edges]), axis=1)
    return dijkstra(sparse.csr_matrix((lengths, tuple(edges))), False, vertices, min_only=True)


def effects(folder: Path) -> None:
    for seed in range(1, 6):
        manifest = boldkit.simulate_study(
            folder / str(seed), n_people=TRAINING + HELD_OUT, surface="cifti", seed=seed
        )
        distances = along_the_cortex(json.loads(manifest.with_name("truth.json").read_text())["vertices"])
        X, y = (samples := boldkit.samples(boldkit.load_study(manifest), "group")).X, samples.y
        for name in ("tff", "tangent", "dmfa-svm"):
            model = boldkit.make_model(name, "classification").fit(X[:TRAINING], y[:TRAINING])
            auc = roc_auc_score(y[TRAINING:], model.predict_proba(X[TRAINING:])[:, 1])
            peak = model.explain(X[TRAINING:]).image.get_fdata().argmax()
            print(f"seed {seed}, {name}: AUC {auc:.2f}, peak {distances[peak]:.0f} mm away", flush=True)


def write_run(path: Path, seed: int) -> None:
    """Noise, at the 91,282 locations of HCP's files."""
    axis = nib.cifti2.BrainModelAxis
    left, right = (
        axis.from_surface(np.arange(count), 32492, side)
        for count, side in ((29696, "CortexLeft"), (29716, "CortexRight"))
    )
    deep = np.zeros((91, 109, 91), bool)
    deep[30:62, 40:72, 25:57] = (np.arange(32**3) < 31870).reshape(32, 32, 32)
    locations = left + right + axis.from_mask(deep, "ThalamusLeft", np.diag([-2.0, 2, 2, 1]))
    frames = 10_000 + 200 * np.random.default_rng(seed).standard_normal((1200, len(locations)), np.float32)
    nib.Cifti2Image(frames, (nib.cifti2.SeriesAxis(0, 0.72, 1200), locations)).to_filename(path)


def run(name: str, *arguments: object) -> float:
    start, process = time.perf_counter(), subprocess.Popen([sys.executable, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(
        f"{name}: {(seconds := time.perf_counter() - start):.1f} s, {usage.ru_maxrss / 1e6:.2f} GB",
        flush=True,
    )
    return seconds


def size(folder: Path) -> None:
    (folder / "runs").mkdir()
    paths = [folder / "runs" / f"sub-{number}_bold.dtseries.nii" for number in range(8)]
    for seed, path in enumerate(paths):  # elsewhere, since a child inherits its parent's peak memory
        subprocess.run([sys.executable, "-m", __spec__.name, "write", path, str(seed)], check=True)
    for turn in range(2):
        ours = run("prepare", "-m", "boldkit", "prepare", paths[0], "--out", folder / str(turn))
        print(f"{run('nilearn', '-c', BY_HAND, paths[0], folder / 'clean.npy') / ours:.1f} times as fast")
    (folder / "y.tsv").write_text(
        "participant_id\ty\n" + "".join(f"sub-{n}\t{'ab'[n % 2]}\n" for n in range(8))
    )
    labels = ["--labels", folder / "y.tsv", "--target", "y"]
    run("tff on 8 runs", "-m", "boldkit", "fit", "tff", folder / "runs", *labels, "--out", folder / "tff")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1] == "write":
            write_run(Path(sys.argv[2]), int(sys.argv[3]))
        else:
            {"effects": effects, "size": size}[sys.argv[1]](Path(scratch))
