"""3D layers that work on folded frames.

Wide vector units convolve 16 channels about as fast as 4. So thin layers stack several frames along the
channel axis, as (frames / fold, fold × channels, x, y, z) in channels-last order, and repeat their weights
block-diagonally. Each layer reads the fold from its input, and computes what it would frame by frame.

With AVX2 alone nothing is stacked. The thinnest layers are in channels-first order there, for `planes`.
"""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.group_norm import group_norm
from boldkit.nn.tff.hardware import favours_products, lanes
from boldkit.nn.tff.planes import convolve_planes

MAX_FOLD = 4
CHANNELS_PER_GROUP = 4
_LARGE_VOLUME = 20_000
_MASK_OFFSETS = 1 << 20
_THIN = 4  # channels
_SMALLEST_IN_PLANES = 10_000  # voxels. Below it, Python's loop over frames costs more than they gain.


def arrange(x: Tensor, channels: int, level: int | None = None) -> Tensor:
    """Frames of `channels` each, laid out for layers of `level` channels, by default as many."""
    level = level or channels
    if _in_planes(x, level):
        return x.contiguous()
    fold = next(fold for fold in (MAX_FOLD, 2, 1) if fold * level <= lanes(x.device) or fold == 1)
    return _refold(x, channels, fold)


def _in_planes(x: Tensor, channels: int) -> bool:
    is_large = min(x.shape[2:]) > 1 and math.prod(x.shape[2:]) >= _SMALLEST_IN_PLANES
    return channels <= _THIN and is_large and favours_products(x)


def _refold(x: Tensor, channels: int, fold: int) -> Tensor:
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
    if stride == (1, 1, 1) and _in_planes(x, max(inputs, outputs)):
        return convolve_planes(x, weight, bias)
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
        norm = group_norm if is_large and not _in_planes(x, x.shape[1]) else F.group_norm
        return F.leaky_relu(norm(x, *parameters), inplace=True)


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
