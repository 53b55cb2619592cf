"""Writes a release's specimens from simulated scans: `python -m tests.specimens`. Once released, they stay.

Each kind of sample has a folder with a prepared study of new people, and bundles with what they made of it.
"""

import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import boldkit
from boldkit.core.registry import spec_of
from tests.quick_settings import QUICK

STORED = Path(__file__).with_name("stored")
_TRAINED, _NEW = 12, 4
_TINY_PAPER = {"preset": "paper", "n_heads": 2, "feedforward": 8, "blocks": (1, 0), "perceptual_loss": False}
_ADJUSTED = {"adjust": ["age", "sex"], "harmonize": "site"}
# Kind of sample: {folder: (model, target, settings beyond the quick ones)}, for what the defaults leave out.
_VARIANTS = {
    "scans": {
        "tff-pretrained": ("tff", None, {}),
        "tff-paper": ("tff", "group", _TINY_PAPER),
        "tff-adjusted": ("tff-vanilla", "group", _ADJUSTED),
        "roi-svm-rbf": ("roi-svm", "age", {"kernel": "rbf", "edge_share": 0.5}),
        "dmfa-states": ("dmfa", None, {"n_states": 2}),
    },
    "events": {
        "tff": ("tff", "trial_type", {}),
        "best-frames": ("best", "trial_type", {"members": "frames"}),
        "best-window": ("best", "trial_type", {"members": "window"}),
    },
    "series": {
        "best-response": ("best", "trial_type", {"members": "response"}),
        "best-lagged": ("best", "age", {"members": "lagged"}),
        "tangent-age": ("tangent", "age", {}),
        **{f"{name}-adjusted": (name, "group", _ADJUSTED) for name in ("tangent", "best", "stgcn")},
        "tangent-one-medicated": ("tangent", "group", {"adjust": ["medicated"]}),
        "hmm": ("hmm", None, {}),
    },
    "surfaces": {
        **{name: (name, "group", {}) for name in ("tff", "tangent", "voxel-linear")},
        "tfa": ("tfa", None, {}),
    },
}
_REGRESSORS = ("tff-linear", "deep-fmri", "ica-svm", "voxel-linear", "best", "constant")
_EXPORTED = {"scans": ("tff", "tff-pretrained", "dmfa", "ntfa"), "series": ("tangent-adjusted", "hmm")}
_UNEXPLAINED = ("constant", "covariates", "state-ridge")
_REDRAWN = shutil.ignore_patterns("*.html", "figures", "jobs", "lock")


def results(bundle, study):
    """All that the commands make of a bundle, as arrays."""
    model, found = boldkit.load(bundle), {}
    where = {"device": "cpu", "precision": "fp32"}
    if hasattr(model, "predict"):
        table = boldkit.predict(model, study, **where)
        found["predict"] = table.drop(columns="onset").select_dtypes("number").to_numpy()
        if not any(word in Path(bundle).name for word in _UNEXPLAINED):
            found |= _map(model, study)
    if hasattr(model, "embed"):
        found["embed"] = boldkit.embed(model, study, **where).values
    if model.settings_.get("n_states", 1) > 1 and hasattr(model, "states"):
        found["states"] = np.concatenate(model.states(study).probabilities)
    return found


def _map(model, study):
    explained = boldkit.explain(model, study[:2], device="cpu", precision="fp32")
    if explained.image is None:
        return {"regions": explained.regions.sort_values("region")["importance"].to_numpy()}
    return {"image": explained.image.get_fdata(dtype=np.float32)}


def _cases():
    cases = {kind: dict(variants) for kind, variants in _VARIANTS.items()}
    for name in QUICK:
        target = "age" if name in _REGRESSORS else "group" if any(spec_of(name).tasks) else None
        cases["scans"][name] = (name, target, {})
    return cases


def _manifests(scratch):
    design = {"n_people": _TRAINED + _NEW, "n_frames": 16, "voxel_size": 32, "effect_size": 4}
    scans = boldkit.simulate_study(scratch / "data", effect="anatomy", **design)
    surfaces = boldkit.simulate_study(scratch / "cortex", effect="amplitude", surface="cifti", **design)
    table, people = pd.read_csv(scans, sep="\t"), np.arange(_TRAINED + _NEW)
    table = table.assign(sex=np.take(["F", "M"], people // 3 % 2), medicated=(people == 0).astype(int))
    blocks = {"onset": [0, 8, 16, 24], "duration": 8, "trial_type": ["face", "house", "tool", "face"]}
    cut = table.assign(events="blocks.tsv", tr=2)
    for row, series in enumerate(np.random.default_rng(0).normal(size=(len(table), 16, 5))):
        np.save(scans.with_name(f"{row}.npy"), series)
    series = cut.assign(path=[f"{row}.npy" for row in table.index])
    tables = {"scans": table, "cut": cut, "series": series, "blocks": pd.DataFrame(blocks)}
    for name, rows in tables.items():
        rows.to_csv(scans.with_name(f"{name}.tsv"), sep="\t", index=False)
    files = {"scans": "scans.tsv", "events": "cut.tsv", "series": "series.tsv"}
    return {kind: scans.with_name(name) for kind, name in files.items()} | {"surfaces": surfaces}


def _keep_bundle(written, bundle, study):
    shutil.copytree(written, bundle, ignore=shutil.ignore_patterns(".*", "*.html", "*.tsv", "*.gz", "*.nii"))
    attributes = sorted(key for key in vars(boldkit.load(bundle)) if key[-1] == "_" and key[0] != "_")
    np.savez_compressed(bundle / "expected.npz", attributes=attributes, **results(bundle, study))


def _write_results(folder, scratch, manifest):
    """With their records of the files that they wrote, and without the pages that are drawn from them."""
    boldkit.compare(
        manifest,
        "group",
        ["tangent"],
        scratch / "comparison",
        folds=2,
        explain=True,
        permutations=19,
        subgroups="sex",
        adjust="age",
        harmonize="site",
        settings={"tangent": QUICK["tangent"]},
        jobs=1,
    )
    boldkit.evaluate(folder / "scans/tangent", folder / "scans/study", scratch / "evaluation")
    for name in ("comparison", "evaluation"):
        shutil.copytree(scratch / name, folder / name, ignore=_REDRAWN)


def write_specimens(folder, scratch):
    cases, manifests = _cases(), _manifests(scratch)
    new_people = [f"sub-{number + 1:03}" for number in range(_TRAINED, _TRAINED + _NEW)]
    for kind, manifest in manifests.items():
        study = boldkit.prepare(manifest, scratch / kind, participant_label=new_people)
        shutil.copytree(scratch / kind, folder / kind / "study", ignore=shutil.ignore_patterns(".*"))
        training = boldkit.load_study(manifest)[:_TRAINED]
        for case, (name, target, more) in cases[kind].items():
            known = boldkit.make_model(name, target and "classification").get_params()
            settings = {key: value for key, value in QUICK[name].items() if key in known} | more
            fitted = scratch / "fitted" / kind / case
            boldkit.fit(name, training, fitted, target=target, parameters=settings)
            _keep_bundle(fitted, folder / kind / case, study)
            if case in _EXPORTED.get(kind, ()):
                boldkit.export(fitted, fitted / "shared", licence="mit")
                _keep_bundle(fitted / "shared", folder / kind / f"{case}-export", study)
    _write_results(folder, scratch, manifests["scans"])
    for file in [*folder.rglob("study.json"), *folder.rglob("scan.json"), *folder.rglob("*.tsv")]:
        file.write_text(file.read_text().replace(str(scratch.resolve()), "simulated"))


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    with tempfile.TemporaryDirectory() as scratch:
        write_specimens(STORED / boldkit.__version__, Path(scratch))
