"""TFA against BrainIAK's, on narrow and on wide sources at a signal-to-noise of 1.

BRAINIAK_PYTHON names the interpreter of an environment of its own, outside the repository:

    python -m venv ../brainiak
    ../brainiak/bin/pip install brainiak==0.12 mpich numpy==2.2.6
    BRAINIAK_PYTHON=../brainiak/bin/python python -m benchmarks tfa

Both sides fit 150 frames of 20,000 voxels, with 10 or 50 sources that are narrow (9 to 15 mm) or wide (30 to
50 mm). BrainIAK has its defaults, except that a round samples a tenth of the frames, which makes it faster.
`ratio` is the lowest of the four cases, and `error` is relative to the noise-free signal.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from nibabel.affines import apply_affine

from benchmarks.factor_data import ellipsoid, noisy, plant, source_maps, study_of, within_a_voxel
from benchmarks.harness import peak_flops, peak_memory, seconds
from boldkit.models.factors import TFA
from boldkit.training import Runtime

N_VOXELS, N_FRAMES = 20_000, 150
FWHM_MM = {"narrow": (9, 15), "wide": (30, 50)}
SAME_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def run(arguments):
    python = os.environ.get("BRAINIAK_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import brainiak"], capture_output=True).returncode:
        sys.exit(
            f"{python} has no BrainIAK. Set BRAINIAK_PYTHON to a Python that has: see benchmarks/tfa.py."
        )
    cases = {}
    for kind, n_factors in product(FWHM_MM, (10, 50)):
        with tempfile.TemporaryDirectory() as folder:
            cases[f"{kind}_{n_factors}"] = _case(Path(folder), kind, n_factors, python, arguments.repeats)
    table = pd.DataFrame(cases).T
    each = {f"{name}_{key}": cases[name][key] for name in cases for key in table if "peak" not in key}
    medians = table.filter(regex="ratio|seconds|peak|error").median().to_dict()
    return medians | {"ratio": table["ratio"].min(), "median_ratio": medians["ratio"]} | each


def _case(folder, kind, n_factors, python, repeats):
    """BrainIAK takes a minute, so it fits once, between two sets of `repeats` fits of ours."""
    space, rng = ellipsoid(N_VOXELS), np.random.default_rng(0)
    centres, widths = plant(space, n_factors, FWHM_MM[kind], rng)
    signal = rng.standard_normal((N_FRAMES, n_factors)) @ source_maps(space.coordinates, centres, widths)
    frames = noisy(signal, 1, rng)
    study, model = study_of(folder, space, [frames], detrend=False), TFA(n_factors=n_factors)
    # Both sides get the frames at unit variance, since BrainIAK's loss and ridge depend on their scale.
    scale = frames.std()
    np.savez(folder / "problem.npz", frames=frames / scale, indices=space.indices, n_factors=n_factors)

    def fit():
        model.fit_transform(study)

    memory = peak_memory(fit)
    times = [seconds(fit) for _ in range(repeats)]
    script = Path(__file__).with_name("tfa_brainiak.py")
    command = [python, "-P", script, folder / "problem.npz", folder / "theirs.npz"]
    subprocess.run(command, check=True, env=os.environ | SAME_ALLOCATOR)
    times += [seconds(fit) for _ in range(repeats)]
    with torch.profiler.profile(with_flops=True) as profile:
        fit()

    theirs, ours = np.load(folder / "theirs.npz"), statistics.median(times)
    rendered = model.reconstruct(study)[0].get_fdata().reshape(-1, N_FRAMES)[space.voxels].T - 1000
    their_centres = apply_affine(space.grid.affine, theirs["centres"])
    flops = sum(event.flops for event in profile.events())
    return {
        "ratio": float(theirs["seconds"] / ours),
        "product_seconds": ours,
        "baseline_seconds": float(theirs["seconds"]),
        "peak_memory_mb": memory,
        "baseline_peak_memory_mb": float(theirs["megabytes"]),
        "share_of_peak": flops / ours / peak_flops(Runtime(torch.device("cpu"))),
        "error": _error(rendered, signal),
        "baseline_error": _error(scale * theirs["weights"] @ theirs["maps"], signal),
        "centres": within_a_voxel(model.centers_, centres, space),
        "baseline_centres": within_a_voxel(their_centres, centres, space),
    }


def _error(rendered, signal):
    """Relative to the noise-free signal, each voxel's mean aside."""
    missed = rendered - signal
    return float(np.sqrt(missed.var(0).sum() / signal.var(0).sum()))
