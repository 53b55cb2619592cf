"""python -m benchmarks.confounds [MODEL …]: what --adjust and --harmonize remove, and what they keep.

120 simulated people have 150 frames of 20 regions. Age, or a site, couples some regions and scales others.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import boldkit

REMEDIES = {"age": {"adjust": "age"}, "site": {"harmonize": "site"}}


def write_study(folder: Path, confound: str, matched: bool, seed: int, people: int = 120) -> Path:
    """Matched groups have an effect of their own. Unmatched ones differ only through the confound."""
    rng, rows = np.random.default_rng(seed), []
    for person in range(people):
        patient = person % 2
        level = rng.normal(0 if matched else 1.6 * patient - 0.8)
        site = int(level > 0)
        dose = level if confound == "age" else 2 * site - 1
        series = rng.normal(size=(150, 20)) + 0.5 * rng.normal(size=(150, 1))
        series[:, 1:8:2] += 0.15 * dose * series[:, :8:2]
        series[:, 8] *= np.exp(0.1 * dose)
        series[:, 11:16:2] += 0.12 * patient * matched * series[:, 10:16:2]
        np.save(folder / f"{person}.npy", series)
        group = ("control", "patient")[patient]
        rows.append((f"sub-{person:03}", f"{person}.npy", 2, group, round(40 + 8 * level, 1), "AB"[site]))
    table = pd.DataFrame(rows, columns=["participant_id", "path", "tr", "group", "age", "site"])
    table.to_csv(folder / "manifest.tsv", sep="\t", index=False)
    return folder / "manifest.tsv"


def auc(study: boldkit.Study, model: str, **options: object) -> float:
    scores = boldkit.compare(study, "group", [model], jobs=1, **options).scores
    return float(scores.query("model == @model and metric == 'auc'")["value"].item())


if __name__ == "__main__":
    for name in sys.argv[1:] or ["tangent"]:
        for column, remedy in REMEDIES.items():
            for is_matched in (False, True):
                found = []
                for number in range(10 if name == "tangent" else 2):
                    with tempfile.TemporaryDirectory() as scratch:
                        scans = boldkit.load_study(write_study(Path(scratch), column, is_matched, number))
                        found.append((auc(scans, name), auc(scans, name, **remedy)))
                before, after = np.transpose(found)
                print(
                    f"{name}, {column}, {'matched' if is_matched else 'confounded'}: AUC {before.mean():.3f} "
                    f"to {after.mean():.3f} ({after.min():.2f} to {after.max():.2f})",
                    flush=True,
                )
