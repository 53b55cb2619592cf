"""TFF's parameters, and what each preset makes of those left unset."""

import math
from dataclasses import replace
from typing import Any, Literal

from boldkit.core.estimator import WithAtlas
from boldkit.errors import InputError
from boldkit.nn.tff.layers import CHANNELS_PER_GROUP
from boldkit.nn.tff.settings import TFFSettings
from boldkit.parameters import Count, Natural, NonNegative, Positive, Share
from boldkit.study import Study


class Parameters(WithAtlas):
    """None leaves a parameter to the preset. docs/tff.md describes each."""

    linear: bool | None = None
    window: Count | None = None
    stride: Count | None = None
    anatomy: Literal["token", "network", "linear", "both", "none"] | None = None
    voxel_channel: bool | None = None

    encoder: Literal["linear", "patches", "convolutional"] | None = None
    patch: Count | None = None
    channels: Count | None = None
    blocks: tuple[Natural, ...] | None = None
    width: Count | None = None
    n_layers: Natural | None = None
    n_heads: Count | None = None
    feedforward: Count | None = None

    reconstruct: Literal["global", "voxel"] | None = None
    context: Natural | None = None
    masked_share: Share | None = None
    l1_loss: bool | None = None
    intensity_loss: bool | None = None
    perceptual_loss: bool | None = None
    perceptual_weights: str | None = None
    two_step: bool | None = None
    principal_start: bool | None = None
    stage1_epochs: Natural | None = None
    stage2_epochs: Natural | None = None
    pretrain_learning_rate: Positive | None = None
    pretrain_dropout: Share | None = None

    batch_size: Count | None = None
    weight_decay: NonNegative | None = None
    patience: Count | None = None
    validation_share: Share | None = None
    compile: bool | None = None


SHARED = tuple(Parameters().get_params())
# What a pre-trained network's weights depend on, so that a model started from one cannot change them.
ARCHITECTURE = (
    *("voxel_channel", "encoder", "patch", "channels", "blocks"),
    *("width", "n_layers", "n_heads", "feedforward", "norm"),
)
PRETRAINING = (
    *("reconstruct", "context", "masked_share", "l1_loss", "intensity_loss", "perceptual_loss"),
    *("perceptual_weights", "two_step", "principal_start", "stage1_epochs", "stage2_epochs"),
    *("pretrain_learning_rate", "pretrain_dropout"),
)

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
    principal_start=False,
    reconstruct="global",
    context=0,
    masked_share=0.0,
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
    validation_share=0.15,
)
LINEAR = TFFSettings(
    linear=True,
    anatomy="linear",
    encoder="patches",
    feedforward=128,
    norm="post",
    context=0,
    stage1_epochs=0,
    stage2_epochs=0,
    pretrain_learning_rate=1e-4,
    pretrain_dropout=0.0,
    readout="none",
    epochs=0,
    dropout=0.0,
    batch_size=8,
    weight_decay=0.01,
)
_POSITIONS_WITHOUT_PATCHES = 4_000
_MOST_POSITIONS = 16_000
_SAMPLES_AT_BASE_RATE, _MOST_BOOST = 300, 6


def asks_for_linear_parts(given: dict[str, Any]) -> bool:
    return given.get("frame_head") in ("linear", "quadratic") or given["anatomy"] in ("linear", "both")


def preset_for(
    preset: str, linear: bool, given: dict[str, Any], study: Study, extent: tuple[int, ...] | None
) -> TFFSettings:
    """For these samples. `extent` is the brain's size in voxels, or None for region series."""
    longest, events = max(scan.n_frames for scan in study), study[0].onset is not None
    values = LINEAR if linear else PAPER if preset == "paper" else TFFSettings()
    values = replace(values, window=min(longest, 20), events=events)
    if values.preset == "default":  # many labels can correct the start, where a few would only shake it
        boost = min(max(math.sqrt(len(study) / _SAMPLES_AT_BASE_RATE), 1), _MOST_BOOST)
        values = replace(values, learning_rate=round(boost * values.learning_rate, 5))
    if values.encoder == "linear" and extent and _needs_volumes(given):
        values = replace(values, encoder="patches", batch_size=8, pretrain_dropout=0.0, dropout=0.0)
    if extent is None:
        values = replace(values, encoder="linear", perceptual_loss=False, anatomy="none", reconstruct="voxel")
        if study[0].grid and values.preset == "default":  # a surface has a mean image
            values = replace(values, anatomy=(LINEAR if linear else TFFSettings()).anatomy)
    elif values.preset == "default":
        patch = 1 if math.prod(extent) <= _POSITIONS_WITHOUT_PATCHES else 2
        while math.prod(-(-side // patch) for side in extent) > _MOST_POSITIONS:
            patch += 1
        values = replace(values, patch=patch)
    if longest == 1 and study[0].whole().n_frames == 1:
        values = replace(values, reconstruct="global", anatomy="both" if linear else "network")
    elif not events and longest > 1:
        return replace(values, frame_head="quadratic") if linear else _reading(values, "products")
    if linear:  # the patterns of events lie in weaker components than networks do
        return replace(values, frame_head="linear", width=256 if events else values.width)
    return values


def _reading(values: TFFSettings, readout: str) -> TFFSettings:
    return values if values.preset == "paper" else replace(values, readout=readout)


def _needs_volumes(given: dict[str, Any]) -> bool:
    of_encoders = any(given[name] is not None for name in ("patch", "channels", "perceptual_weights"))
    other_encoder = given["encoder"] in ("patches", "convolutional")
    return of_encoders or other_encoder or bool(given["perceptual_loss"]) or given["voxel_channel"] is False


def check_settings(settings: TFFSettings, images: bool) -> None:
    if settings.encoder != "linear" and not images:
        raise InputError(
            f"The {settings.encoder} encoder needs volumes, and these are series or surfaces. Leave it unset."
        )
    if settings.encoder == "linear" and settings.perceptual_loss:
        raise InputError("The perceptual loss needs images, and an encoder of volumes. Switch it off.")
    if settings.channels % CHANNELS_PER_GROUP:
        raise InputError(f"channels is {settings.channels}, but must be a multiple of {CHANNELS_PER_GROUP}.")
    if not len(settings.blocks):
        raise InputError("blocks is empty. Give the number of blocks at each level, as in blocks=1,2,2,4.")
    if settings.width % settings.n_heads:
        raise InputError(f"width ({settings.width}) must be a multiple of n_heads ({settings.n_heads}).")
    if settings.readout == "summary" and not settings.n_layers:
        raise InputError("With n_layers=0, CLS reads no frame. Give a layer, or another readout.")
