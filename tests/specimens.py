"""Writes a release's specimens from simulated scans: `python -m tests.specimens`. Once released, they stay.

Each kind of sample has a folder with a prepared study, and bundles with what they made of that study.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import boldkit
from tests.public_surface import public_surface
from tests.quick_settings import QUICK

STORED = Path(__file__).with_name("stored")
_TARGETS = {"classification": "group", "regression": "age", None: None}
_TINY_PAPER = {"preset": "paper", "n_heads": 2, "feedforward": 8, "blocks": (1, 0), "perceptual_loss": False}
# Kind of sample: {folder: (model, target, settings beyond the quick ones)}, for what the defaults leave out.
_VARIANTS = {
    "scans": {
        "tff-paper": ("tff", "group", _TINY_PAPER),
        "tff-finetuned": ("tff", "age", {"validation_share": 0.0}),
        "tff-no-frame-head": ("tff", "group", {"frame_head": "none", "anatomy": "network"}),
        "tangent-amplitudes": ("tangent", "group", {"amplitudes": True}),
        "roi-svm-rbf": ("roi-svm", "group", {"kernel": "rbf", "edge_share": 0.5}),
        "stgcn-paper": ("stgcn", "group", {"preset": "paper", "batch_size": 2, "n_blocks": 2}),
        "deep-fmri-paper": ("deep-fmri", "age", {"preset": "paper", "channels": [2], "pair_width": 2}),
        **{
            f"best-{member}": ("best", "age", {"members": member})
            for member in (
                *("steady-tangent", "slow-tangent", "tangent", "correlation", "spectrum"),
                *("voxels", "smoothed-voxels"),
            )
        },
    },
    "events": {
        "tff": ("tff", "trial_type", {}),
        "voxel-linear": ("voxel-linear", "trial_type", {}),
        "best-frames": ("best", "trial_type", {"members": "frames"}),
    },
    "series": {
        "best-response": ("best", "trial_type", {"members": "response"}),
        **{name: (name, "group", {}) for name in ("best", "tangent", "roi-svm", "stgcn", "deep-fmri")},
    },
}


def results(bundle, study):
    """All that the commands make of a bundle, as arrays."""
    model, found = boldkit.load(bundle), {}
    where = {"device": "cpu", "precision": "fp32"}
    if hasattr(model, "predict"):
        table = boldkit.predict(model, study, **where)
        found["predict"] = table.drop(columns="onset").select_dtypes("number").to_numpy()
        if not any(word in Path(bundle).name for word in ("constant", "covariates")):
            explained = boldkit.explain(model, study, **where)
            if explained.image is not None:
                found["image"] = explained.image.get_fdata(dtype=np.float32)
            else:
                found["regions"] = explained.regions.sort_values("region")["importance"].to_numpy()
    if hasattr(model, "embed"):
        found["embed"] = boldkit.embed(model, study, **where).values
    return found


def _tasks(name):
    for task in _TARGETS:
        try:
            yield task, boldkit.make_model(name, task).get_params()
        except boldkit.InputError:
            continue


def _manifests(scratch):
    scans = boldkit.simulate_study(
        scratch / "data", n_people=12, n_frames=16, voxel_size=32, effect="anatomy", effect_size=4
    )
    blocks = {"onset": [0, 8, 16, 24], "duration": 8, "trial_type": ["face", "house", "tool", "face"]}
    pd.DataFrame(blocks).to_csv(scans.with_name("blocks.tsv"), sep="\t", index=False)
    table = pd.read_csv(scans, sep="\t").assign(events="blocks.tsv", tr=2)
    table.to_csv(scans.with_name("cut.tsv"), sep="\t", index=False)
    for row, series in enumerate(np.random.default_rng(0).normal(size=(len(table), 16, 5))):
        np.save(scans.with_name(f"{row}.npy"), series)
    table = table[["participant_id", "group", "age", "events", "tr"]]
    table.assign(path=[f"{row}.npy" for row in table.index]).to_csv(
        scans.with_name("series.tsv"), sep="\t", index=False
    )
    return {"scans": scans, "events": scans.with_name("cut.tsv"), "series": scans.with_name("series.tsv")}


def write_specimens(folder, scratch):
    cases = {kind: dict(variants) for kind, variants in _VARIANTS.items()}
    for name in QUICK:
        cases["scans"] |= {f"{name}-{task}".lower(): (name, _TARGETS[task], {}) for task, _ in _tasks(name)}
    for kind, manifest in _manifests(scratch).items():
        study = boldkit.prepare(manifest, scratch / kind, participant_label=["sub-001", "sub-002"])
        shutil.copytree(scratch / kind, folder / kind / "study", ignore=shutil.ignore_patterns(".*"))
        index = folder / kind / "study" / "study.json"
        index.write_text(index.read_text().replace(str(scratch.resolve()), "simulated"))
        everyone = boldkit.load_study(manifest)
        for case, (name, target, more) in cases[kind].items():
            known = next(own for task, own in _tasks(name) if (task is None) == (target is None))
            settings = {key: value for key, value in QUICK[name].items() if key in known} | more
            bundle, fitted = folder / kind / case, scratch / "fitted" / kind / case
            model = boldkit.fit(name, everyone, fitted, target=target, parameters=settings)
            shutil.copytree(fitted, bundle, ignore=shutil.ignore_patterns(".*", "*.html", "*.tsv", "*.gz"))
            attributes = sorted(key for key in vars(model) if key[-1] == "_" and key[0] != "_")
            np.savez_compressed(bundle / "expected.npz", attributes=attributes, **results(bundle, study))
    (folder / "public.json").write_text(json.dumps(public_surface(QUICK), indent=1) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    with tempfile.TemporaryDirectory() as scratch:
        write_specimens(STORED / boldkit.__version__, Path(scratch))
