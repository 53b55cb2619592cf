"""The published 3D encoder and decoder.

A block is twice GroupNorm, leaky ReLU and a 3×3×3 convolution, added to its input, with dropout at the end of
the branch and never on the skip path. On the paper's 75×93×81 grid the code is 2 × 10×12×11 = 2640 values. On
others a linear layer maps it to the transformer's width. The decoder mirrors the encoder, with
nearest-neighbour upsampling and one block a level.
"""

import math
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.layers import Activation, Block, Convolution, arrange, convolution, convolve, pad_frames

CODE_CHANNELS = 2


@dataclass(frozen=True)
class Pyramid:
    """The levels of the autoencoder. Each after the first halves the grid and doubles the channels."""

    shape: tuple[int, ...]
    first_channels: int
    blocks: tuple[int, ...]

    @property
    def channels(self) -> list[int]:
        return [self.first_channels << level for level in range(len(self.blocks))]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(-(-side // 2**level) for side in self.shape) for level in range(len(self.blocks))]

    @property
    def code_size(self) -> int:
        return CODE_CHANNELS * math.prod(self.shapes[-1])

    @property
    def activations(self) -> int:
        """About how many values the encoder keeps, for each frame, to back-propagate."""
        levels = zip(self.blocks, self.channels, self.shapes, strict=True)
        kept = sum((4 * blocks + 1) * channels * math.prod(shape) for blocks, channels, shape in levels)
        return kept + 4 * math.prod(self.shape)

    def encoder(self, inputs: int, dropout: float) -> nn.Module:
        return Encoder(self, inputs, dropout)

    def decoder(self, dropout: float) -> nn.Module:
        return Decoder(self, dropout)


class Encoder(nn.Module):
    def __init__(self, pyramid: Pyramid, inputs: int, dropout: float) -> None:
        super().__init__()
        self.channels = channels = pyramid.channels
        shapes = pyramid.shapes
        halvings = [
            convolution(count, 2 * count, shape, 2)
            for count, shape in zip(channels[:-1], shapes, strict=False)
        ]
        self.entries = nn.ModuleList([convolution(inputs, channels[0], shapes[0]), *halvings])
        self.levels = nn.ModuleList(
            nn.Sequential(*(Block(count, shape, dropout) for _ in range(blocks)))
            for count, shape, blocks in zip(channels, shapes, pyramid.blocks, strict=True)
        )
        self.exit = nn.Sequential(
            Activation(channels[-1]), convolution(channels[-1], CODE_CHANNELS, shapes[-1])
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(frames, inputs, x, y, z) to (frames, code size)."""
        x = arrange(pad_frames(frames), frames.shape[1], self.channels[0])
        for entry, level, channels in zip(self.entries, self.levels, self.channels, strict=True):
            x = level(arrange(entry(x), channels))
        x = self.exit(x)
        return x.reshape(-1, CODE_CHANNELS * math.prod(x.shape[2:]))[: len(frames)]


class Decoder(nn.Module):
    def __init__(self, pyramid: Pyramid, dropout: float) -> None:
        super().__init__()
        self.pyramid = pyramid
        channels, shapes = pyramid.channels, pyramid.shapes
        self.norm = nn.GroupNorm(1, CODE_CHANNELS)
        self.entry = convolution(CODE_CHANNELS, channels[-1], shapes[-1])
        self.sizes = list(zip(channels, shapes, strict=True))[-2::-1]
        self.halvings = nn.ModuleList(Convolution(2 * count, count, 1) for count, _ in self.sizes)
        self.levels = nn.ModuleList(Block(count, shape, dropout) for count, shape in self.sizes)
        self.exit = convolution(channels[0], channels[0], shapes[0])
        self.output = nn.Conv3d(channels[0], 1, 1)

    def forward(self, codes: Tensor) -> Tensor:
        """(frames, code size) to (frames, x, y, z)."""
        x = F.leaky_relu(self.norm(pad_frames(codes).view(-1, CODE_CHANNELS, *self.pyramid.shapes[-1])))
        x = self.entry(arrange(x, CODE_CHANNELS, self.pyramid.channels[-1]))
        for halving, level, (count, shape) in zip(self.halvings, self.levels, self.sizes, strict=True):
            x = level(F.interpolate(arrange(halving(x), count), shape))
        return self._exit_and_output(x).flatten(0, 1)[: len(codes)]

    def _exit_and_output(self, x: Tensor) -> Tensor:
        # Nothing non-linear lies between the last two convolutions, so they are applied as one.
        mixing = self.output.weight.flatten(1)
        assert self.exit.bias is not None and self.output.bias is not None
        assert isinstance(self.exit.padding, tuple)
        weight = (mixing[:, :, None, None, None, None] * self.exit.weight).sum(dim=1)
        bias = (mixing * self.exit.bias).sum(dim=1) + self.output.bias
        return convolve(x, weight, bias, self.exit.stride, self.exit.padding)
