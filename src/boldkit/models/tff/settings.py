"""TFF's parameters, and what each preset makes of those left unset."""

import math
from typing import Any, Literal

from boldkit.core.estimator import Parameterised
from boldkit.errors import InputError
from boldkit.nn.tff.convolutional import Pyramid
from boldkit.nn.tff.layers import CHANNELS_PER_GROUP
from boldkit.nn.tff.patches import Patches
from boldkit.nn.tff.perceptual import VGG16
from boldkit.parameters import Count, Natural, NonNegative, Positive, Share
from boldkit.study import Study


class Parameters(Parameterised):
    """None leaves a parameter to the preset. docs/tff.md describes each."""

    window: Count | None = None
    stride: Count | None = None
    anatomy: Literal["network", "linear", "both", "none"] | None = None
    voxel_channel: bool | None = None

    encoder: Literal["patches", "convolutional"] | None = None
    patch: Count | None = None
    channels: Count | None = None
    blocks: tuple[Natural, ...] | None = None
    width: Count | None = None
    n_layers: Count | None = None
    n_heads: Count | None = None
    feedforward: Count | None = None

    reconstruct: Literal["global", "voxel"] | None = None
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


# What a pre-trained network's weights depend on, so that a model started from one cannot change them.
ARCHITECTURE = (
    "voxel_channel",
    "encoder",
    "patch",
    "channels",
    "blocks",
    "width",
    "n_layers",
    "n_heads",
    "feedforward",
)
PRETRAINING = (
    *("reconstruct", "masked_share", "l1_loss", "intensity_loss", "perceptual_loss", "perceptual_weights"),
    *(
        "two_step",
        "principal_start",
        "stage1_epochs",
        "stage2_epochs",
        "pretrain_learning_rate",
        "pretrain_dropout",
    ),
)

PAPER_GRID = (75, 93, 81)
_PAPER = {
    "window": 20,
    "stride": 10,
    "anatomy": "network",
    "voxel_channel": True,
    "encoder": "convolutional",
    "patch": 1,
    "channels": 4,
    "blocks": (1, 2, 2, 4),
    "width": 2640,
    "n_layers": 2,
    "n_heads": 16,
    "feedforward": 3072,
    "reconstruct": "global",
    "masked_share": 0.0,
    "l1_loss": True,
    "intensity_loss": True,
    "perceptual_loss": True,
    "perceptual_weights": VGG16,
    "two_step": True,
    "stage1_epochs": 20,
    "stage2_epochs": 20,
    "pretrain_learning_rate": 1e-3,
    "pretrain_dropout": 0.2,
    "batch_size": 4,
    "weight_decay": 0.01,
    "patience": 10,
    "validation_share": 0.15,
    "compile": False,
    "epochs": 30,
    "learning_rate": 1e-4,
    "dropout": 0.35,
    "frame_head": "none",
    "principal_start": False,
}
_DEFAULT = _PAPER | {
    "anatomy": "linear",
    "channels": 8,
    "encoder": "patches",
    "width": 128,
    "n_heads": 4,
    "feedforward": 128,
    "reconstruct": "voxel",
    "masked_share": 0.3,
    "intensity_loss": False,
    "perceptual_loss": False,
    "stage1_epochs": 2,
    "stage2_epochs": 2,
    "pretrain_learning_rate": 1e-4,
    "pretrain_dropout": 0.0,
    "batch_size": 8,
    "validation_share": 0.2,
    "epochs": 12,
    "learning_rate": 1e-3,
    "dropout": 0.0,
    "patience": 4,
    "principal_start": True,
}
_POSITIONS_WITHOUT_PATCHES = 4_000
_MOST_POSITIONS = 16_000


def preset_values(preset: str, study: Study, extent: tuple[int, ...]) -> dict[str, Any]:
    """The preset's settings for scans whose brain spans `extent` voxels."""
    values = dict(_PAPER if preset == "paper" else _DEFAULT)
    values["preset"] = preset
    longest = max(scan.n_frames for scan in study)
    values["window"] = min(longest, 20)
    if longest == 1 and study[0].whole().n_frames == 1:
        values |= {"reconstruct": "global", "anatomy": "network" if preset == "paper" else "both"}
    if preset == "default":
        patch = 1 if math.prod(extent) <= _POSITIONS_WITHOUT_PATCHES else 2
        while math.prod(-(-side // patch) for side in extent) > _MOST_POSITIONS:
            patch += 1
        values["patch"] = patch
        values["frame_head"] = "quadratic" if study[0].onset is None and longest > 1 else "linear"
        if study[0].onset is not None:
            values["width"] = 256  # the patterns of events lie in weaker components than networks do
    return values


def layout_of(settings: dict[str, Any], shape: tuple[int, ...]) -> Pyramid | Patches:
    if settings["encoder"] == "patches":
        return Patches(shape, settings["channels"], settings["patch"])
    return Pyramid(shape, settings["channels"], tuple(settings["blocks"]))


def check_settings(settings: dict[str, Any]) -> None:
    if settings["channels"] % CHANNELS_PER_GROUP:
        raise InputError(
            f"channels is {settings['channels']}, but must be a multiple of {CHANNELS_PER_GROUP}."
        )
    if not len(settings["blocks"]):
        raise InputError("blocks is empty. Give the number of blocks at each level, as in blocks=1,2,2,4.")
    if settings["width"] % settings["n_heads"]:
        raise InputError(
            f"width ({settings['width']}) must be a multiple of n_heads ({settings['n_heads']})."
        )


SHARED = tuple(Parameters().get_params())
