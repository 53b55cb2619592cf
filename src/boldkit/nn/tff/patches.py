"""`tff-linear`'s encoder of volumes: two layers on each small cube of voxels.

As they start out, and as `tff-linear` leaves them, they all but average each cube: a good code for BOLD.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.convolutional import CODE_CHANNELS
from boldkit.nn.tff.layers import drop


@dataclass(frozen=True)
class Patches:
    shape: tuple[int, ...]
    channels: int
    side: int

    @property
    def patch(self) -> tuple[int, ...]:
        return tuple(self.side if side > 1 else 1 for side in self.shape)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(side // patch for side, patch in zip(self.shape, self.patch, strict=True))

    @property
    def code_size(self) -> int:
        return CODE_CHANNELS * math.prod(self.counts)

    @property
    def activations(self) -> int:
        """About how many values the encoder keeps, for each frame, to back-propagate."""
        return 4 * math.prod(self.shape) + 2 * self.channels * math.prod(self.counts)

    def encoder(self, inputs: int, dropout: float) -> nn.Module:
        return PatchEncoder(self, inputs, dropout)


class PatchEncoder(nn.Module):
    def __init__(self, patches: Patches, inputs: int, dropout: float) -> None:
        super().__init__()
        self.patches, self.dropout = patches, dropout
        size = math.prod(patches.patch)
        sources = torch.eye(inputs)[torch.arange(CODE_CHANNELS) % inputs]
        self.mlp = _PatchMLP(
            sources.repeat_interleave(size, 1) / size**0.5, torch.eye(CODE_CHANNELS), patches.channels
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(frames, inputs, x, y, z) to (frames, code size)."""
        sides = [side for pair in zip(self.patches.counts, self.patches.patch, strict=True) for side in pair]
        cubes = frames.reshape(*frames.shape[:2], *sides).permute(0, 1, 3, 5, 7, 2, 4, 6)
        codes = self.mlp(cubes.reshape(len(frames), -1, math.prod(self.patches.counts))).flatten(1)
        return drop(codes, self.dropout) if self.training and self.dropout else codes


class _PatchMLP(nn.Module):
    """(frames, inputs, patches) to (frames, outputs, patches). It starts as the product `last @ first`."""

    def __init__(self, first: Tensor, last: Tensor, hidden: int) -> None:
        super().__init__()
        # A value and its negative, rectified and subtracted, pass through the activation unchanged.
        copies = hidden // (2 * CODE_CHANNELS)
        pairs = torch.cat([torch.eye(CODE_CHANNELS), -torch.eye(CODE_CHANNELS)]).repeat(copies, 1)
        self.first, self.last = (
            nn.Parameter(weight + 0.05 * torch.randn_like(weight) / weight.shape[1] ** 0.5)
            for weight in (pairs @ first, last @ pairs.T / copies)
        )
        self.bias = nn.Parameter(torch.zeros(hidden, 1))

    def forward(self, x: Tensor) -> Tensor:
        hidden = torch.baddbmm(self.bias, self.first.expand(len(x), -1, -1), x)
        return torch.bmm(self.last.expand(len(x), -1, -1), F.leaky_relu(hidden, inplace=True))
