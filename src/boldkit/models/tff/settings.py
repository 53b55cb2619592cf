"""TFF's parameters, and the one step that turns them, the preset and the data into settings."""

import math
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np

from boldkit.core.estimator import WithAtlas
from boldkit.errors import InputError
from boldkit.geometry import Atlas, Geometry, Volume, learn_geometry
from boldkit.nn.tff.layers import CHANNELS_PER_GROUP
from boldkit.nn.tff.settings import TFFSettings
from boldkit.parameters import Count, Natural, NonNegative, Positive, Share
from boldkit.study import Study


class Parameters(WithAtlas):
    """None leaves a parameter to the preset. `TFF` describes each."""

    window: Count | None = None
    stride: Count | None = None
    anatomy: Literal["token", "network", "none"] | None = None
    width: Count | None = None
    n_layers: Natural | None = None
    n_heads: Count | None = None
    feedforward: Count | None = None
    stage1_epochs: Natural | None = None
    stage2_epochs: Natural | None = None
    pretrain_learning_rate: Positive | None = None
    pretrain_dropout: Share | None = None
    batch_size: Count | None = None
    weight_decay: NonNegative | None = None
    patience: Count | None = None
    validation_share: Share | None = None
    context: Count | None = None
    same_stimulus: str | None = None

    channels: Count | None = None
    blocks: tuple[Natural, ...] | None = None
    voxel_channel: bool | None = None
    l1_loss: bool | None = None
    intensity_loss: bool | None = None
    perceptual_loss: bool | None = None
    perceptual_weights: str | None = None
    two_step: bool | None = None
    compile: bool | None = None


PAPER_GRID = (75, 93, 81)
PAPER = TFFSettings(
    preset="paper",
    anatomy="network",
    encoder="convolutional",
    channels=4,
    width=2640,
    n_heads=16,
    feedforward=3072,
    norm="post",
    reconstruct="global",
    context=0,
    intensity_loss=True,
    perceptual_loss=True,
    stage1_epochs=10,
    stage2_epochs=5,
    pretrain_learning_rate=1e-3,
    pretrain_dropout=0.2,
    noise=0.0,
    readout="summary",
    epochs=30,
    learning_rate=1e-4,
    dropout=0.35,
    batch_size=4,
    weight_decay=0.01,
    pretrain_validation_share=0.075,
    validation_share=0.15,
)

_OF_VOLUMES = ("channels", "blocks", "voxel_channel", "perceptual_loss", "perceptual_weights", "compile")
_OF_PAPER = (*_OF_VOLUMES, "l1_loss", "intensity_loss", "two_step")
_OF_ARCHITECTURE = (
    *("encoder", "patch", "channels", "blocks", "voxel_channel"),
    *("width", "n_layers", "n_heads", "feedforward", "norm"),
)
_OF_PRETRAINING = (
    *(
        "reconstruct",
        "context",
        "same_stimulus",
        "l1_loss",
        "intensity_loss",
        "perceptual_loss",
        "perceptual_weights",
    ),
    *("two_step", "stage1_epochs", "stage2_epochs", "pretrain_learning_rate", "pretrain_dropout"),
)
_SAMPLES_AT_BASE_RATE, _MOST_BOOST = 300, 6


def geometry_of(study: Study, atlas: Atlas | None) -> Geometry:
    """Images are read whole. An atlas only says where the columns of series lie."""
    return learn_geometry(study, None if all(scan.grid for scan in study) else atlas)


def resolve(
    model: Parameters,
    study: Study,
    geometry: Geometry,
    init: TFFSettings | None = None,
    pretrain: bool = True,
) -> TFFSettings:
    """The preset's values for these samples, under those of the model to start from, under the user's.

    A parameter that cannot apply is refused, unless it has the value that holds anyway.
    """
    names = {field.name for field in fields(TFFSettings)}
    given = {
        key: value for key, value in model.get_params(False).items() if key in names and value is not None
    }
    name = given.pop("preset")
    if init and name == "paper" and init.preset != "paper":
        raise InputError("init was made with the default preset. Drop --preset paper, or pre-train with it.")
    preset = _preset(init.preset if init else name, study, geometry)
    fixed = _inapplicable(preset, geometry)
    if init:
        inherited = {key: getattr(init, key) for key in (*_OF_ARCHITECTURE, *_OF_PRETRAINING)}
        fixed |= {key: f"init has {value}" for key, value in inherited.items()}
        window = min(init.window, max(scan.n_frames for scan in study))
        preset = replace(preset, **inherited, window=window, anatomy=init.anatomy, patience=init.patience)
        if given.get("window", window) > init.window:
            raise InputError(f"init knows windows of up to {init.window} frames. Set no longer window.")
    elif not pretrain:
        fixed |= dict.fromkeys(_OF_PRETRAINING, "tff-vanilla is not pre-trained")
        preset = replace(preset, stage1_epochs=0, stage2_epochs=0, perceptual_loss=False)
    elif "same_stimulus" in given and name == "default":
        fixed |= dict.fromkeys(("context", "stage1_epochs"), "pre-training across people has no part for it")
        preset = replace(preset, stage1_epochs=0)
    for key, reason in fixed.items():
        if key in given and not np.array_equal(given[key], getattr(preset, key)):
            raise InputError(f"{key} is {given[key]}, but {reason}. Leave it unset.")
    settings = replace(preset, **_implied(given, preset, pretrain and not init) | given)
    _check(settings)
    return settings


def _preset(name: str, study: Study, geometry: Geometry) -> TFFSettings:
    longest, events = max(scan.n_frames for scan in study), study[0].onset is not None
    settings = replace(PAPER if name == "paper" else TFFSettings(), window=min(longest, 20), events=events)
    if name == "default":  # many labels can correct the start, where a few would only shake it
        boost = min(max(math.sqrt(len(study) / _SAMPLES_AT_BASE_RATE), 1), _MOST_BOOST)
        readout = "mean" if events or longest == 1 else "products"
        settings = replace(settings, learning_rate=round(boost * settings.learning_rate, 5), readout=readout)
    if not isinstance(geometry, Volume):
        anatomy = "token" if name == "default" and study[0].grid else "none"  # a surface has a mean image
        settings = replace(
            settings, encoder="linear", perceptual_loss=False, anatomy=anatomy, reconstruct="voxel"
        )
    if longest == 1 and study[0].whole().n_frames == 1:
        settings = replace(settings, reconstruct="global", anatomy="network")
    return settings


def _inapplicable(preset: TFFSettings, geometry: Geometry) -> dict[str, str]:
    """Why each parameter that this preset and these scans leave no part to has none."""
    if preset.preset == "default":
        return dict.fromkeys(_OF_PAPER, "only --preset paper has that setting")
    reasons = dict.fromkeys(("context", "same_stimulus"), "the paper preset reconstructs each window")
    if not isinstance(geometry, Volume):
        reasons |= dict.fromkeys(_OF_VOLUMES, "that is for volumes, and these are series or surfaces")
    return reasons


def idle_settings(settings: TFFSettings, has_target: bool) -> set[str]:
    """Those that had no part in this fit, which a report therefore leaves out."""
    is_paper, is_tuned = settings.preset == "paper", has_target and settings.epochs
    reasons = [
        (not is_paper, _OF_PAPER),
        (settings.encoder == "linear", _OF_VOLUMES),
        (not settings.perceptual_loss, ("perceptual_weights",)),
        (is_paper or settings.same_stimulus, ("context",)),
        (is_paper, ("noise", "patch")),
        (not settings.stages, (*_OF_PRETRAINING[1:], "pretrain_validation_share")),
        (not has_target, ("readout", "epochs", "events", "reads_anatomy")),
        (not is_tuned, ("learning_rate", "dropout", "loss", "validation_share")),
        (not (has_target and settings.readout == "products"), ("rank", "n_regions", "damping", "lag_filter")),
        (not has_target or settings.readout in ("products", "summary"), ("focus",)),
        (not settings.steps, ("steps",)),
    ]
    return {name for holds, names in reasons if holds for name in names}


def _implied(given: dict[str, Any], preset: TFFSettings, pretrains: bool) -> dict[str, Any]:
    """The defaults that follow from what the user gave."""
    implied: dict[str, Any] = {"stride": max(given.get("window", preset.window) // 2, 1)}
    if "validation_share" in given:
        implied["pretrain_validation_share"] = given["validation_share"] / 2
    if not pretrains and given.get("patience", preset.patience) != preset.patience:
        implied["validation_share"] = PAPER.validation_share  # or there would be no loss to wait for
    if given.get("epochs") == 0 and preset.readout == "summary":
        implied["readout"] = "mean"  # which has a head in closed form
    return implied


def _check(settings: TFFSettings) -> None:
    if settings.channels % CHANNELS_PER_GROUP:
        raise InputError(f"channels is {settings.channels}, but must be a multiple of {CHANNELS_PER_GROUP}.")
    if not len(settings.blocks):
        raise InputError("blocks is empty. Give the number of blocks at each level, as in blocks=1,2,2,4.")
    if settings.width % settings.n_heads:
        raise InputError(f"width ({settings.width}) must be a multiple of n_heads ({settings.n_heads}).")
    if settings.focus and (settings.encoder != "linear" or settings.readout in ("products", "summary")):
        raise InputError(
            "focus is for a linear encoder whose head reads a pattern, as of events. Leave it unset."
        )
    if settings.readout == "summary" and not settings.epochs:
        raise InputError("With epochs=0, a head on CLS learns nothing. Give epochs, or another readout.")
    if settings.readout == "summary" and not settings.n_layers:
        raise InputError("With n_layers=0, CLS reads no frame. Give a layer, or another readout.")
