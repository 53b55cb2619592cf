"""python -m tests.on_stand_in cuda|mps: fit, predict and explain every network on a stand-in device."""

import sys
import warnings
from dataclasses import replace

import numpy as np

import boldkit
from boldkit.nn import sampling, supervised
from tests import stand_in_device
from tests.quick_settings import QUICK
from tests.tff.conftest import cohort

TFF = {"width": 8, "n_heads": 2, "feedforward": 8, "window": 4, "batch_size": 4, "epochs": 1}
PRETRAINED = TFF | {"stage1_epochs": 1, "stage2_epochs": 1}
PAPER = {"preset": "paper", "blocks": (1, 1), "perceptual_loss": False, "batch_size": 16}


def cases():
    images, y = cohort("coupling", 6, frames=12)
    series = boldkit.load_study(list(np.random.default_rng(0).normal(size=(6, 52, 8))), tr=2.0)
    film = boldkit.Study(replace(scan, labels={"film": "one"}) for scan in series)
    events = boldkit.Study(replace(scan, stop=9, onset=0.0) for scan in film)
    yield "tff", PRETRAINED, images, y
    yield "tff", PRETRAINED, series, y
    yield "tff", TFF | {"same_stimulus": "film", "stage2_epochs": 1}, film, y
    yield "tff", PRETRAINED, events, y
    yield "tff", PRETRAINED | PAPER, images, y
    for name in ("stgcn", "deep-fmri", "dmfa-svm"):
        yield name, dict(QUICK[name]), images, y
    for name, more in (
        ("dmfa", {}),
        ("dmfa", {"preset": "paper", "sequence_length": 6}),
        ("ntfa", {}),
    ):
        yield name, dict(QUICK[name]) | more, images, None


if __name__ == "__main__":
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    stand_in_device.install(like_mps=sys.argv[1] == "mps")
    sampling.MIN_STEPS_PER_EPOCH = supervised.MIN_STEPS_IN_EPOCH = 1
    for name, settings, study, y in cases():
        print(name, settings, flush=True)
        model = boldkit.make_model(name, None if y is None else "classification", **settings).fit(study, y)
        apply = model.transform if y is None else model.predict_proba
        there = apply(study[:1])[0]
        if y is not None:
            assert np.isfinite(
                model.explain(study[:1]).regions["importance"] if study[0].regions else 0
            ).all()
        model.set_params(device="cpu", precision="fp32")
        assert np.abs(apply(study[:1])[0] - there).max() <= 0.1 * np.abs(there).max()
    assert "aten::addmm" in stand_in_device.OPERATIONS
    assert sys.argv[1] == "cuda" or not (missing := stand_in_device.missing_on_mps()), missing
