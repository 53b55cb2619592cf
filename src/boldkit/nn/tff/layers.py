"""3D layers that work on folded frames.

Wide vector units convolve 16 channels about as fast as 4. So thin layers stack several frames along the
channel axis, as (frames / fold, fold × channels, x, y, z) in channels-last order, and repeat their weights
block-diagonally. Each layer reads the fold from its input, and computes what it would frame by frame.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.group_norm import group_norm

MAX_FOLD = 4
CHANNELS_PER_GROUP = 4
_LARGE_VOLUME = 20_000
_MASK_OFFSETS = 1 << 20
# With AVX2's 8 lanes, the wasted products of a block-diagonal weight cost more than full vectors gain.
_CPU_LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 4


def fold_for(channels: int, device: torch.device) -> int:
    lanes = _CPU_LANES if device.type == "cpu" else 1  # a GPU has no lanes to fill
    return next(fold for fold in (MAX_FOLD, 2, 1) if fold * channels <= lanes or fold == 1)


def refold(x: Tensor, channels: int, fold: int) -> Tensor:
    """The same frames of `channels` each, stacked `fold` at a time."""
    count, held, *shape = x.shape
    now = held // channels
    if now == fold:
        return x.contiguous(memory_format=torch.channels_last_3d)
    rows = x.permute(0, 2, 3, 4, 1).flatten(1, 3)
    if now > fold:
        rows = rows.unflatten(2, (now // fold, -1)).transpose(1, 2)
    else:
        rows = rows.unflatten(0, (-1, fold // now)).transpose(1, 2)
    return rows.contiguous().view(count * now // fold, *shape, -1).permute(0, 4, 1, 2, 3)


def pad_frames(x: Tensor) -> Tensor:
    """Add empty frames until they fold evenly."""
    missing = -len(x) % MAX_FOLD
    return torch.cat([x, x.new_zeros(missing, *x.shape[1:])]) if missing else x


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]
) -> Tensor:
    outputs, inputs, *kernel = weight.shape
    fold = x.shape[1] // inputs
    if fold > 1:
        diagonal = torch.eye(fold, device=weight.device).view(fold, 1, fold, 1, 1, 1, 1)
        weight = (diagonal * weight[None, :, None]).reshape(fold * outputs, fold * inputs, *kernel)
        bias = bias.repeat(fold)
    if kernel == [1, 1, 1] and stride == (1, 1, 1):
        return F.linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
    if x.shape[2] == 2 and x.device.type == "cpu":
        # In bf16, oneDNN (as of torch 2.13) gives garbage for the weights' gradient at a depth of 2.
        with torch.autocast("cpu", enabled=False):
            return F.conv3d(x.float(), weight.float(), bias.float(), stride, padding)
    return F.conv3d(x, weight, bias, stride, padding)


class Convolution(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None and isinstance(self.padding, tuple)
        return convolve(x, self.weight, self.bias, self.stride, self.padding)


def convolution(inputs: int, outputs: int, shape: tuple[int, ...], stride: int = 1) -> Convolution:
    """3×3×3, or flat along an axis on which the grid is one voxel thick."""
    x, y, z = (3 if side > 1 else 1 for side in shape)
    return Convolution(inputs, outputs, (x, y, z), stride, (x // 2, y // 2, z // 2))


class Activation(nn.GroupNorm):
    """GroupNorm, then leaky ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels // CHANNELS_PER_GROUP, channels)

    def forward(self, x: Tensor) -> Tensor:
        fold = x.shape[1] // self.num_channels
        parameters = (fold * self.num_groups, self.weight.repeat(fold), self.bias.repeat(fold), self.eps)
        is_large = x.device.type == "cpu" and x[0].numel() >= _LARGE_VOLUME
        return F.leaky_relu((group_norm if is_large else F.group_norm)(x, *parameters), inplace=True)


class Block(nn.Module):
    def __init__(self, channels: int, shape: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.branch = nn.Sequential(
            Activation(channels),
            convolution(channels, channels, shape),
            Activation(channels),
            convolution(channels, channels, shape),
        )

    def forward(self, x: Tensor) -> Tensor:
        change = self.branch(x)
        return (drop(change, self.dropout) if self.training and self.dropout else change).add_(x)


def drop(x: Tensor, share: float) -> Tensor:
    """Dropout. Drawing a mask on a CPU costs more than a convolution, so cut one from a longer, fixed one."""
    if x.device.type != "cpu":
        return F.dropout(x, share)
    offset = int(torch.randint(_MASK_OFFSETS, ()))
    mask = _long_mask(1 << x.numel().bit_length(), share, x.dtype)[offset : offset + x.numel()]
    return x * mask.as_strided(x.shape, x.stride())


@lru_cache(maxsize=12)
def _long_mask(length: int, share: float, dtype: torch.dtype) -> Tensor:
    generator = torch.Generator().manual_seed(length)
    return (
        torch.empty(length + _MASK_OFFSETS, dtype=dtype)
        .bernoulli_(1 - share, generator=generator)
        .div_(1 - share)
    )
