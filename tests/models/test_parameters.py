"""No parameter of any model is idle: another value changes the fit, or is refused."""

from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import boldkit
from benchmarks.plain_tff import random_vgg
from boldkit.core.bundle import encoded
from boldkit.core.registry import specs
from boldkit.loading import as_study
from boldkit.study import Event, Study

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

HARDWARE = {"device", "devices", "precision", "compile"}
DRAWS_NOTHING = {"tfa", "htfa", "tangent", "covariates", "constant"}
"""Their fits have no use for the seed, which scikit-learn and `compare` give to every model."""

PEOPLE, FRAMES, REGIONS = 12, 12, 8
OTHER = {
    **dict.fromkeys(["stride", "n_layers", "n_heads", "memory", "rounds", "temporal_stride", "context"], 1),
    **dict.fromkeys(["window", "batch_size", "n_factors", "n_states", "n_clusters"], 3),
    **dict.fromkeys(["n_regions", "n_components", "kernel_size", "embedding_size", "pair_width"], 3),
    **dict.fromkeys(["epochs", "stage1_epochs", "stage2_epochs", "anneal_epochs", "n_blocks", "focus"], 2),
    **dict.fromkeys(["width", "feedforward", "channels", "hidden", "transition_width", "emission_width"], 12),
    **dict.fromkeys(["dropout", "pretrain_dropout", "weight_decay", "noise"], 0.4),
    **dict.fromkeys(["learning_rate", "pretrain_learning_rate", "penalty", "cost"], 0.02),
    **dict.fromkeys(["edge_share", "voxel_share", "edge_rate"], 0.5),
    **dict.fromkeys(["l1_loss", "intensity_loss", "two_step", "voxel_channel", "pretrain"], False),
    **dict.fromkeys(["absolute", "shared_factors", "amplitudes", "perceptual_loss"], True),
    **{"state_size": 1, "validation_share": 0.6},
    **{"random_state": 1, "patience": 1, "sequence_length": 4, "lag": 2.0, "blocks": (1, 1), "loss": "l1"},
    **{"preset": "paper", "adjust": "age", "harmonize": "site", "columns": "age", "stimulus": "side"},
    **{"anatomy": "network", "readout": "mean", "scaling": "scan", "kernel": "rbf", "graph": "absolute"},
    **{"pairing": "concatenate", "members": "spectrum", "model": "dmfa", "same_stimulus": "site"},
}

TFF = {"width": 8, "window": 4, "batch_size": 2, "n_heads": 2, "feedforward": 8}
PRETRAINING = TFF | {"stage1_epochs": 1, "stage2_epochs": 1}
PAPER = {"preset": "paper", "blocks": (1,), "perceptual_loss": False, "batch_size": 16}
DMFA = {"n_factors": 2, "epochs": 1, "sequence_length": 6}
SVM = {"kernel": "linear"}
NETWORK = {"epochs": 1, "window": 4, "batch_size": 2}
# Quick settings, by model and task.
CASES = {
    ("tff", None): PRETRAINING,
    ("tff", "regression"): PRETRAINING | {"epochs": 1},
    ("tff-vanilla", "classification"): TFF | {"epochs": 1},
    ("tff-linear", "classification"): {"width": 4, "window": 4},
    ("dmfa", None): DMFA,
    ("dmfa-svm", "classification"): DMFA | SVM | {"n_factors": 4},
    **{(name, None): {"n_factors": 2} for name in ("tfa", "htfa")},
    ("ntfa", None): {"n_factors": 2, "epochs": 1},
    ("hmm", None): {"n_states": 2, "n_components": 2},
    ("state-ridge", "classification"): {"n_states": 2},
    **dict.fromkeys([("stgcn", "classification"), ("deep-fmri", "classification")], NETWORK),
    ("roi-svm", "classification"): SVM,
    ("ica-svm", "classification"): SVM | {"n_components": 4},
    ("tangent", "classification"): {"amplitudes": False},
    ("best", "classification"): {"members": "correlation"},
    **{(name, "classification"): {} for name in ("voxel-linear", "mean-image", "covariates", "constant")},
}
OF_IMAGES = {"ica-svm", "voxel-linear", "mean-image", "n_regions", "shared_factors", "rounds"}
OF_PAPER = {"channels", "blocks", "voxel_channel", "l1_loss", "intensity_loss", "two_step"}
OF_PAPER |= {"perceptual_loss", "perceptual_weights"}
# All that is refused. Every other parameter must change the fit.
REFUSED = {
    "tff": {"pretrain"},
    "tff-vanilla": {"pretrain", "init", "context", "stage1_epochs", "stage2_epochs", "pretrain_dropout"}
    | {"pretrain_learning_rate", "same_stimulus", *OF_PAPER - {"channels", "blocks", "voxel_channel"}},
    **{name: {"preset"} for name in ("tff-linear", "hmm", "state-ridge", "tangent", "best")},
    **{name: {"preset"} for name in ("voxel-linear", "mean-image")},
    **{name: {"preset", "adjust", "harmonize"} for name in ("covariates", "constant")},
}


def trial(name, parameter):
    """The kind of sample, the further settings under which the parameter applies, and its other value."""
    kind, more, value = "images" if {name, parameter} & OF_IMAGES else "series", {}, OTHER.get(parameter)
    if name.startswith("tff") and parameter in OF_PAPER:
        kind, more = "images", PAPER | {"perceptual_loss": parameter == "perceptual_weights"}
        more |= {"perceptual_weights": "vgg-0"} if name == "tff" and "perceptual" in parameter else {}
        more |= {} if name == "tff" else {"perceptual_loss": False}
    elif parameter == "anatomy" and name == "tff-linear":
        kind, value = "images", "none"
    elif parameter == "same_stimulus":
        kind, more = "film", {} if name == "tff-linear" else {"stage1_epochs": 0}
    elif (name, parameter) == ("tff-linear", "readout"):
        kind, more, value = "events", {"readout": "mean"}, "positions"
    elif parameter == "focus":
        kind, more = "events", {"focus": 0}
    elif parameter == "patience":  # at such a rate, the loss on held-out people soon rises
        stage = {"stage2_epochs": 5, "pretrain_learning_rate": 0.3} if name == "tff" else {}
        more = stage or {"epochs": 5, "learning_rate": 0.3}
    elif parameter in ("emission_width", "anneal_epochs"):
        more = {"preset": "paper", "epochs": 2}
    elif (name, parameter) == ("stgcn", "readout"):
        value = "pooled"
    elif parameter == "lag":
        more = {"stimulus": "side"}
    elif parameter == "random_state" and name in ("hmm", "state-ridge", "tff-linear"):
        kind, more = "images", {} if name == "tff-linear" else {"n_states": 5}
    elif parameter == "preset" and name == "deep-fmri":
        more = {"channels": 2, "hidden": 2, "pair_width": 2}
    return kind, more, {"atlas": "atlas", "init": "init", "perceptual_weights": "vgg-1"}.get(parameter, value)


@pytest.fixture(scope="module")
def samples():
    rng, y = np.random.default_rng(0), np.arange(PEOPLE) % 2
    series = rng.normal(size=(PEOPLE, FRAMES, REGIONS)).cumsum(axis=1)
    volumes = rng.normal(100, 1, (PEOPLE, 4, 4, 4, FRAMES))
    volumes[:, :2, :2] += 10 * y[:, None, None, None, None]
    images = [nib.Nifti1Image(volume.astype("f"), np.diag([8.0, 8, 8, 1])) for volume in volumes]
    events = tuple(Event(8.0 * place, 4.0, {"side": side}) for place, side in enumerate("lrl"))

    def labelled(scans):
        labels = [{"age": str(20 + place * 7 % 12), "site": "ab"[place // 6]} for place in range(PEOPLE)]
        return Study(
            replace(s, tr=2.0, events=events, labels=own)
            for s, own in zip(as_study(scans), labels, strict=True)
        )

    found = {"series": (labelled(list(series)), y), "images": (labelled(images), y)}
    found["film"] = labelled(list(rng.normal(size=(PEOPLE, 60, REGIONS)))), y
    cut = [
        replace(scan, start=at, stop=at + 4, onset=2.0 * at) for scan in found["series"][0] for at in (0, 4)
    ]
    return found | {"events": (Study(cut), np.arange(len(cut)) % 2)}


@pytest.fixture(scope="module")
def learned(samples, short_epochs, tmp_path_factory):
    """The arrays that a bundle of the model would hold, its loss curves, and its outputs."""
    labels = np.arange(1, REGIONS + 1, dtype=np.int16).reshape(2, 2, 2)
    named = {"atlas": nib.Nifti1Image(labels, np.diag([20.0, 20, 20, 1]))}
    named["init"] = boldkit.TFF(**PRETRAINING, random_state=5).fit(samples["series"][0])
    for seed in (0, 1):
        torch.manual_seed(seed)
        save_file(random_vgg(), path := tmp_path_factory.mktemp("vgg") / "vgg.safetensors")
        named[f"vgg-{seed}"] = str(path)

    @cache
    def once(name, task, kind, settings):
        (study, y), given = samples[kind], dict(settings)
        given = {
            key: named.get(value, value) if isinstance(value, str) else value for key, value in given.items()
        }
        model = boldkit.make_model(name, task, device="cpu", **given).fit(study, y if task else None)
        outputs = np.asarray(model.outputs(study[:2]) if task else model.transform(study[:2]))
        arrays = [array.tobytes() for array in (*encoded(model)[1].values(), outputs)]
        return arrays, {stage: [row["loss"] for row in rows] for stage, rows in model.history_.items()}

    return lambda name, task, kind, settings: once(name, task, kind, tuple(settings.items()))


def test_every_model_has_a_case():
    assert {name for name, _ in CASES} == {spec.name for spec in specs()}


@pytest.mark.parametrize(
    ("name", "task", "parameter"),
    [
        (name, task, parameter)
        for name, task in CASES
        for parameter in sorted(set(boldkit.make_model(name, task).get_params()) - HARDWARE - {"task"})
    ],
)
def test_another_value_changes_the_fit_or_is_refused(name, task, parameter, learned):
    kind, more, value = trial(name, parameter)
    assert value is not None, f"Give {parameter} another value in OTHER."
    settings = CASES[name, task] | more
    if parameter == "init" and name == "tff-linear":
        settings |= {"width": TFF["width"]}
    if parameter in REFUSED.get(name, ()):
        with pytest.raises(boldkit.InputError, match=parameter):
            learned(name, task, kind, settings | {parameter: value})
    else:
        is_same = learned(name, task, kind, settings | {parameter: value}) == learned(
            name, task, kind, settings
        )
        assert is_same == (parameter == "random_state" and name in DRAWS_NOTHING)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("tff", {"linear": True}, "no parameter 'linear'"),
        ("tff", {"frame_head": "linear"}, "no parameter 'frame_head'"),
        ("tff", {"anatomy": "linear"}, "must be one of token"),
        ("tff", {"focus": 1}, "focus is for"),
        ("tff-linear", {"n_layers": 1}, "no parameter 'n_layers'"),
        ("dmfa-svm", {"anneal_epochs": 0}, "of the published form"),
        ("dmfa-svm", {"emission_width": 4}, "of the published form"),
        ("dmfa-svm", {"preset": "paper", "n_states": 2}, "not part of the published form"),
        ("ntfa", {"lag": 2.0, "stimulus": "site"}, "lag shifts the events"),
        ("dmfa-svm", {"memory": 9}, "up to 8"),
        ("tangent", {"device": "gpu"}, "'gpu' is not available"),
        ("tangent", {"n_regions": 4}, "region series have their own"),
    ],
)
def test_no_setting_turns_one_model_into_another_or_passes_unused(name, settings, cause, samples):
    with pytest.raises(boldkit.InputError, match=cause):
        boldkit.make_model(name, None if name == "ntfa" else "classification", **settings).fit(
            *samples["series"]
        )
