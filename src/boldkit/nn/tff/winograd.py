"""Frozen 3×3 convolutions by Winograd's method (Lavin and Gray, 2016), with a fifth of the products.

Images are held as tiles of 6×6 pixels, shaped (6, 6, images, rows, columns, channels), so that each step is
one matrix product over all tiles. Pixels past the image's edge are kept at 0.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity
_TILE, _SPREAD = len(_POINTS) - 1, len(_POINTS) + 1


def _evaluation(terms: int) -> Tensor:
    """(points, terms): from a polynomial's coefficients to its values."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms)[-1:]])


_OF_KERNEL, _OF_OUTPUT = _evaluation(3), _evaluation(_TILE).T.float()
# Of a tile's own pixels. The pixel before them only adds to the first point, and the one after to the last.
_OF_INPUT = _evaluation(_SPREAD).inverse().T[:, 1:-1].float()


def tiled(images: Tensor) -> Tensor:
    """(images, height, width, channels) to tiles."""
    padded = F.pad(images, (0, 0, 0, -images.shape[2] % _TILE, 0, -images.shape[1] % _TILE))
    return padded.unflatten(2, (-1, _TILE)).unflatten(1, (-1, _TILE)).permute(2, 4, 0, 1, 3, 5).contiguous()


def pooled(tiles: Tensor, size: Size) -> Tensor:
    """The tiles of a 2×2 max-pooling, whose result has this size."""
    largest = _LargerOfPairs.apply(_LargerOfPairs.apply(tiles, 1), 0)
    images = largest.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
    return tiled(images[:, : size[0], : size[1]])


class Layer:
    """A convolution with zeros for padding, then ReLU. No gradient reaches its weights."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.forwards, self.backwards = _transformed(weight), _transformed(weight.transpose(0, 1).flip(2, 3))
        self.bias = bias

    def __call__(self, tiles: Tensor, size: Size) -> Tensor:
        return _Rectified.apply(tiles, self, size)


class _Rectified(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiles: Tensor, layer: Layer, size: Size) -> Tensor:
        output = _convolve(tiles, layer.forwards, layer.bias).relu_()
        output[(size[0] - 1) % _TILE + 1 :, :, :, -1] = 0
        output[:, (size[1] - 1) % _TILE + 1 :, :, :, -1] = 0
        ctx.layer = layer
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        passed = torch.ops.aten.threshold_backward(gradient, *ctx.saved_tensors, 0)
        return _convolve(passed.contiguous(), ctx.layer.backwards), None, None


class _LargerOfPairs(torch.autograd.Function):
    """Torch's own pooling scatters its gradient value by value. As there, a tie goes to the first."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, axis: int) -> Tensor:
        ctx.axis = axis
        ctx.save_for_backward(values)
        return torch.maximum(*_pairs(values, axis))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        result = torch.empty_like(ctx.saved_tensors[0])
        (first, second), (of_first, of_second) = (_pairs(x, ctx.axis) for x in (*ctx.saved_tensors, result))
        lead, gradient = torch.sub(second, first, out=of_first), gradient.contiguous()
        torch.ops.aten.threshold_backward(gradient, lead, 0, grad_input=of_second)
        torch.sub(gradient, of_second, out=of_first)
        return result, None


def _pairs(values: Tensor, axis: int) -> tuple[Tensor, ...]:
    return values.unflatten(axis, (-1, 2)).unbind(axis + 1)


def _transformed(weight: Tensor) -> Tensor:
    """(outputs, inputs, 3, 3) to (points × points, inputs, outputs)."""
    kernels = _OF_KERNEL @ weight.double() @ _OF_KERNEL.T
    return kernels.permute(2, 3, 1, 0).flatten(0, 1).float().contiguous()


def _convolve(tiles: Tensor, kernels: Tensor, bias: Tensor | None = None) -> Tensor:
    spread = _with_neighbours(_with_neighbours(tiles, 3), 4)
    products = torch.bmm(spread.view(len(kernels), -1, tiles.shape[-1]), kernels)
    products = products.view(*spread.shape[:-1], -1)
    if bias is not None:
        products[1, 1] += bias  # every pixel takes the value at 1 once
    return _mixed(_OF_OUTPUT, _mixed(_OF_OUTPUT, products))


def _with_neighbours(tiles: Tensor, axis: int) -> Tensor:
    """The input's transform along the first axis, whose neighbouring tiles lie along `axis`."""
    spread, others = _mixed(_OF_INPUT, tiles), tiles.shape[axis] - 1
    spread[:, 0].narrow(axis - 1, 1, others).add_(tiles[-1].narrow(axis - 1, 0, others))
    spread[:, -1].narrow(axis - 1, 0, others).add_(tiles[0].narrow(axis - 1, 1, others))
    return spread


def _mixed(matrix: Tensor, values: Tensor) -> Tensor:
    """Multiplies along the first axis, and swaps it with the second."""
    batches = values.flatten(2).transpose(0, 1)
    return torch.bmm(matrix.expand(len(batches), -1, -1), batches).unflatten(2, values.shape[2:])
