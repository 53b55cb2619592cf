"""python -m benchmarks.volumes: gzipped 2 mm runs to tangent connectomes, against nilearn and unpacking.

Six simulated runs of 150 frames lie on fMRIPrep's grid, as float32 with noise all round the head. Each side
runs in a fresh process on one thread, and is timed in CPU seconds with its imports.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip

SHAPE, FRAMES, RUNS = (97, 115, 97), 150, 6
NILEARN = """
import sys, pandas
from nilearn.connectome import ConnectivityMeasure
from nilearn.maskers import NiftiLabelsMasker
series = [
    NiftiLabelsMasker(sys.argv[2], mask_img=row.mask, detrend=True, standardize="zscore_sample")
    .fit_transform(row.path) for row in pandas.read_csv(sys.argv[1], sep="\\t").itertuples()
]
ConnectivityMeasure(kind="tangent", vectorize=True).fit_transform(series)
"""
UNPACK = """
import sys, pathlib
from isal import igzip
for path in pathlib.Path(sys.argv[1]).parent.glob("run-*"):
    with igzip.open(path) as file:
        while file.read(1 << 22): pass
"""


def write_runs(folder: Path) -> None:
    affine, rng = np.diag([2.0, 2, 2, 1]), np.random.default_rng(0)
    axes = np.ogrid[tuple(slice(-1, 1, side * 1j) for side in SHAPE)]
    brain = sum(axis**2 for axis in axes) < 0.56
    cubes = np.ravel_multi_index(tuple(np.indices(SHAPE) // 14), (7, 9, 7))
    labels = np.unique(np.where(brain, cubes + 1, 0), return_inverse=True)[1].reshape(SHAPE)
    nib.Nifti1Image(labels.astype(np.int16), affine).to_filename(folder / "atlas.nii.gz")
    nib.Nifti1Image(brain.astype(np.uint8), affine).to_filename(folder / "mask.nii.gz")
    header = nib.Nifti1Image(np.zeros((1, 1, 1, 2), np.float32), affine).header
    header.set_data_shape((*SHAPE, FRAMES))
    header["vox_offset"], mean = 352, np.ascontiguousarray(50 + 950 * brain.T, "f")
    for run in range(RUNS):
        with igzip.open(folder / f"run-{run}.nii.gz", "wb", compresslevel=2) as file:
            file.write(header.binaryblock + bytes(4))
            for _ in range(FRAMES):
                file.write((10 * rng.standard_normal(SHAPE[::-1], "f") + mean).data)
    paths = [folder / f"run-{run}.nii.gz" for run in range(RUNS)]
    table = pd.DataFrame(
        {"participant_id": range(RUNS), "path": paths, "group": np.arange(RUNS) % 2, "tr": 2}
    )
    table.assign(mask=folder / "mask.nii.gz").to_csv(folder / "scans.tsv", sep="\t", index=False)


def cost(*arguments: object) -> tuple[float, float]:
    """CPU seconds, and gigabytes at most."""
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_runs(folder := Path(name))
        manifest, atlas = folder / "scans.tsv", folder / "atlas.nii.gz"
        fit = ["fit", "tangent", manifest, "--target", "group", "--atlas", atlas, "--out", folder / "model"]
        ours, theirs = cost("-m", "boldkit", *fit), cost("-c", NILEARN, manifest, atlas)
        unpacking = cost("-c", UNPACK, manifest)[0]
    print(f"boldkit {ours[0]:.1f} s and {ours[1]:.2f} GB, nilearn {theirs[0]:.1f} s and {theirs[1]:.2f} GB")
    print(
        f"{theirs[0] / ours[0]:.1f} times as fast, and {ours[0] / unpacking:.2f} times the cost of unpacking"
    )
