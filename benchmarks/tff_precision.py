"""python -m benchmarks.tff_precision [SEEDS]: whether TFF learns as well in bf16 as in fp32.

A narrow version of the published network learns a simulated amplitude effect, by gradients alone.
"""

import sys
import tempfile

import pandas as pd

import boldkit
from boldkit.allocator import keep_freed_memory

SETTINGS = {"preset": "paper", "perceptual_loss": False, "width": 64, "feedforward": 128, "window": 8}
SETTINGS |= {"anatomy": "none", "reconstruct": "voxel", "blocks": (1, 1), "n_heads": 4, "dropout": 0.1}
SETTINGS |= {"stage1_epochs": 1, "stage2_epochs": 1, "epochs": 3, "learning_rate": 3e-4}
DESIGN = {"n_people": 100, "effect": "amplitude", "effect_size": 2.0, "voxel_size": 14.0, "n_frames": 60}

keep_freed_memory()
rows = []
with tempfile.TemporaryDirectory() as folder:
    study = boldkit.load_study(boldkit.simulate_study(folder, **DESIGN))
    train, test = study[:60], study[60:]
    for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
        for precision in ("fp32", "bf16"):
            model = boldkit.TFFClassifier(precision=precision, random_state=seed, **SETTINGS)
            model.fit(train, train.labels["group"])
            losses = {
                stage: min(row["validation_loss"] for row in own) for stage, own in model.history_.items()
            }
            rows.append(
                {"precision": precision, "accuracy": model.score(test, test.labels["group"]), **losses}
            )
print(pd.DataFrame(rows).groupby("precision").agg(["mean", "std"]).round(2).to_string())
