"""TFF's resolved settings. The defaults are the default preset's, and `TFF` describes each."""

from dataclasses import dataclass

from boldkit.parameters import Settings
from boldkit.storable import storable
from boldkit.study.windows import WHOLE

VGG16 = "timm/vgg16.tv_in1k"
PRODUCT_RANK = 64


@storable
@dataclass(frozen=True, kw_only=True)
class EncoderSettings(Settings):
    """How a frame becomes a vector."""

    encoder: str = "linear"
    """Or "convolutional", as published, or "patches", which `tff-linear` has for volumes."""
    patch: int = 1
    channels: int = 8
    blocks: tuple[int, ...] = (1, 2, 2, 4)
    width: int = 128
    anatomy: str = "token"
    """With "network", the encoder sees the mean image."""
    voxel_channel: bool = True


@dataclass(frozen=True, kw_only=True)
class TFFSettings(EncoderSettings):
    preset: str = "default"
    window: int = 20
    stride: int = 10
    n_layers: int = 2
    n_heads: int = 4
    feedforward: int = 256
    norm: str = "pre"

    reconstruct: str = "voxel"
    context: int = 32
    """With 0, stage 2 reconstructs the window itself, as published."""
    same_stimulus: str | None = None
    l1_loss: bool = True
    intensity_loss: bool = False
    perceptual_loss: bool = False
    perceptual_weights: str = VGG16
    two_step: bool = True
    stage1_epochs: int = 1
    stage2_epochs: int = 40
    pretrain_learning_rate: float = 2e-3
    pretrain_dropout: float = 0.1
    pretrain_validation_share: float = 0.05

    readout: str = "mean"
    focus: float = 0.0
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
    steps: int = 0
    """Unless 0, a long event is read whole, and averaged into this many steps."""
    rank: int = PRODUCT_RANK
    n_regions: int = 0
    """The products are of that many components, or if there are `n_regions` of the regions themselves."""
    damping: float = 0.0
    lag_filter: tuple[float, ...] = (1.0,)

    @property
    def span(self) -> int:
        """The frames that are read at a time."""
        return WHOLE if self.steps else self.window

    @property
    def stages(self) -> dict[int, int]:
        """The epochs of each stage of pre-training that takes place."""
        first, second = self.stage1_epochs, self.stage2_epochs
        if self.window == 1:
            second = 0
        elif not self.two_step:
            first, second = 0, first + second
        return {stage: epochs for stage, epochs in ((1, first), (2, second)) if epochs}
