"""Checking and preparing large inputs, on simulated scans: `python -m benchmarks.reading check|prepare`."""

import argparse
import gzip
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np

BOLDKIT = [sys.executable, "-m", "boldkit"]
UNPACK = "import gzip, sys\nwith gzip.open(sys.argv[1]) as file:\n    while file.read(1 << 22): pass"


def seconds(command: list) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def small_scan(seed: int, shape: tuple[int, ...]) -> bytes:
    image = nib.Nifti1Image(
        np.random.default_rng(seed).integers(900, 1100, shape, np.int16), np.eye(4) * [3, 3, 3, 1]
    )
    image.set_qform(image.affine, code=1)
    return gzip.compress(image.to_bytes(), compresslevel=1)


def check(folder: Path) -> None:
    """10,000 runs as fMRIPrep writes them, each with a sidecar, a mask, confounds and events."""
    scan, mask = small_scan(0, (8, 8, 8, 30)), small_scan(0, (8, 8, 8))
    confounds = "\t".join(["framewise_displacement", *(f"a_comp_cor_{n}" for n in range(99))]) + "\n"
    confounds += ("\t".join(["0.123456789"] * 100) + "\n") * 30
    people = [f"sub-{number:05d}" for number in range(10_000)]
    for person in people:
        func = folder / person / "func"
        func.mkdir(parents=True)
        for ending, content in {
            "space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz": scan,
            "space-MNI152NLin2009cAsym_desc-preproc_bold.json": b'{"RepetitionTime": 2}',
            "space-MNI152NLin2009cAsym_desc-brain_mask.nii.gz": mask,
            "desc-confounds_timeseries.tsv": confounds.encode(),
            "events.tsv": b"onset\tduration\ttrial_type\n0\t10\ta\n20\t10\tb\n",
        }.items():
            (func / f"{person}_task-a_{ending}").write_bytes(content)
    (folder / "participants.tsv").write_text(
        "participant_id\tage\n" + "".join(f"{one}\t30\n" for one in people)
    )
    print(f"check of {len(people):,} scans: {seconds([*BOLDKIT, 'check', folder, '--json']):.1f} s")


def prepare(folder: Path) -> None:
    """One run of HCP's size and type, with its share of brain, against only unpacking it."""
    shape, path = (91, 109, 91, 1200), folder / "run.nii.gz"
    axes = np.ogrid[-1:1:91j, -1:1:109j, -1:1:91j]
    brain = sum(axis**2 for axis in axes) < 0.63
    header = nib.Nifti1Image(np.zeros((1, 1, 1, 2), np.float32), np.diag([-2, 2, 2, 1])).header
    header.set_data_shape(shape)
    header.set_zooms((2, 2, 2, 0.72))
    header["vox_offset"] = 352
    rng, frame = np.random.default_rng(0), np.zeros(brain.shape, np.float32)
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(header.binaryblock + bytes(4))
        for _ in range(shape[3]):
            frame[brain] = 10_000 + 200 * rng.standard_normal(brain.sum(), np.float32)
            file.write(frame.tobytes())
    print(f"{brain.sum():,} brain voxels, {path.stat().st_size / 1e9:.2f} GB packed")
    for turn in range(2):
        unpacking = seconds([sys.executable, "-c", UNPACK, path])
        preparing = seconds([*BOLDKIT, "prepare", path, "--out", folder / f"study-{turn}"])
        print(f"unpacking {unpacking:.1f} s, preparing {preparing:.1f} s, ratio {preparing / unpacking:.2f}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    measurements = {measure.__name__: measure for measure in (check, prepare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=measurements)
    with tempfile.TemporaryDirectory() as scratch:
        measurements[parser.parse_args().name](Path(scratch))
