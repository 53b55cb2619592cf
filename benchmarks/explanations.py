"""Whether maps find a planted region, and whether the reliance test names the planted kind of effect.

python -m benchmarks.explanations [SEEDS]
"""

import copy
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import apply_affine

import boldkit
from boldkit.explaining.reliance import RELIES
from boldkit.training import seeded, weights_of

MODELS = {"amplitude": ["tff", "tangent"], "coupling": ["tff", "tangent"], "anatomy": ["tff", "voxel-linear"]}
TRAINING, HELD_OUT = 40, 32


def untrained(model, seed):
    """The same TFF with random weights. Its heads start at zero, which would give no map at all."""
    twin = copy.copy(model)
    with seeded(seed):
        network = model._build()
        for parameter in network.parameters():
            if parameter.ndim > 1 and not parameter.any():
                torch.nn.init.normal_(parameter, std=0.1)
    twin.weights_ = weights_of(network)
    return twin


def miss(image, centres):
    """Millimetres from the map's peak to the nearest planted region."""
    values = image.get_fdata()
    assert values.any()
    peak = apply_affine(image.affine, np.unravel_index(values.argmax(), values.shape))
    return np.linalg.norm(centres - peak, axis=1).min()


def measure(effect, seed, folder):
    design = {"n_people": TRAINING + HELD_OUT, "n_frames": 100, "voxel_size": 10.0}
    manifest = boldkit.simulate_study(folder / "scans", effect=effect, seed=seed, **design)
    centres = np.array(json.loads(manifest.with_name("truth.json").read_text())["centers_mm"])
    study = boldkit.load_study(manifest)
    for name in MODELS[effect]:
        model = boldkit.fit(name, study[:TRAINING], folder / name, target="group")
        found = boldkit.explain(model, study[TRAINING:])
        relies = ", ".join(found.reliance.loc[found.reliance["verdict"] == RELIES, "removed"]) or "nothing"
        line = (
            f"AUC {found.reliance['intact'][0]:.2f}, relies on {relies}, {miss(found.image, centres):.0f} mm"
        )
        if name == "tff":
            line += (
                f", untrained {miss(untrained(model, seed).explain(study[TRAINING:]).image, centres):.0f} mm"
            )
        print(f"{effect}, seed {seed}, {name}: {line}", flush=True)


if __name__ == "__main__":
    for seed in range(1, 1 + int(sys.argv[1] if len(sys.argv) > 1 else 3)):
        for effect in MODELS:
            with tempfile.TemporaryDirectory() as folder:
                measure(effect, seed, Path(folder))
