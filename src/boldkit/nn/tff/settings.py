"""TFF's resolved settings. The defaults are the default preset's, and docs/tff.md describes each."""

from dataclasses import dataclass

from boldkit.parameters import Settings

VGG16 = "timm/vgg16.tv_in1k"


@dataclass(frozen=True, kw_only=True)
class TFFSettings(Settings):
    preset: str = "default"
    linear: bool = False
    window: int = 20
    stride: int = 10
    anatomy: str = "token"
    voxel_channel: bool = True

    encoder: str = "linear"
    patch: int = 1
    channels: int = 8
    blocks: tuple[int, ...] = (1, 2, 2, 4)
    width: int = 128
    n_layers: int = 2
    n_heads: int = 4
    feedforward: int = 256
    norm: str = "pre"

    principal_start: bool = True
    reconstruct: str = "voxel"
    context: int = 32
    masked_share: float = 0.3
    l1_loss: bool = True
    intensity_loss: bool = False
    perceptual_loss: bool = False
    perceptual_weights: str = VGG16
    two_step: bool = True
    stage1_epochs: int = 1
    stage2_epochs: int = 40
    pretrain_learning_rate: float = 2e-3
    pretrain_dropout: float = 0.1

    readout: str = "mean"
    focus: float = 0.0
    frame_head: str = "none"
    epochs: int = 10
    learning_rate: float = 5e-4
    dropout: float = 0.1
    loss: str = "cross_entropy"

    noise: float = 0.6
    batch_size: int = 64
    weight_decay: float = 0.05
    patience: int = 10
    validation_share: float = 0.0
    compile: bool = False

    events: bool = False
    """Whether the samples are events."""
    reads_anatomy: bool = False
    """Whether the mean image earned its place in the summary token."""
