"""3×3×3 convolutions of few channels as matrix products, for CPUs with AVX2 alone.

There oneDNN leaves most of a vector empty, above all for the weights' gradient. Here the vectors run along a
plane of voxels, and each axis of the kernel is handled in the way that copies least. Along x, three
neighbouring planes are one matrix as they lie in memory. Along y, the input is copied at three shifts. Along
z, the product gives three partial outputs, which are shifted and added.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_VALUES_PER_THREAD = 800_000  # of shifted copies at a time, so that they stay in the cache
_Y, _Z = -2, -1


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """(frames, inputs, x, y, z) to (frames, outputs, x, y, z), with zeros for padding."""
        x = x.contiguous()
        ctx.save_for_backward(x, weight)
        output = x.new_empty(len(x), len(weight), *x.shape[2:])
        matrix = weight.permute(4, 0, 2, 3, 1).reshape(3 * len(weight), -1)
        for frame, planes, around, room in _slabs(x, len(weight)):
            _apply(matrix, around, room, output[frame, :, planes], bias)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        (outputs, inputs), gradient = weight.shape[:2], gradient.contiguous()
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        of_x, sums = torch.empty_like(x) if wants_x else None, x.new_zeros(3 * inputs, 9 * outputs)
        matrix = weight.flip(2, 3, 4).permute(4, 1, 2, 3, 0).reshape(3 * inputs, -1)
        for frame, planes, around, room in _slabs(gradient, inputs):
            if of_x is not None:
                _apply(matrix, around, room, of_x[frame, :, planes])
            if wants_weight:
                _shift(x[frame, :, planes], _Z, room)
                sums += torch.bmm(room.flatten(1, 2).flatten(2), around.mT).sum(dim=0)
        of_weight = sums.view(3, inputs, 3, 3, outputs).permute(4, 1, 2, 3, 0).flip(2, 3)
        of_bias = gradient.flatten(2).sum(dim=2).sum(dim=0) if wants_bias else None
        return of_x, of_weight if wants_weight else None, of_bias


convolve_planes = _Convolution.apply


def _slabs(volumes: Tensor, outputs: int) -> Iterator[tuple[int, slice, Tensor, Tensor]]:
    """A frame, some of its planes, and two views of memory that the next slab overwrites.

    They are each voxel's neighbours along x and y, as (planes, 9 × channels, y × z), and room for
    (planes, 3, outputs, y, z).
    """
    _, channels, count, *plane = volumes.shape
    per_thread = max(_VALUES_PER_THREAD // (3 * max(channels, outputs) * plane[0] * plane[1]), 1)
    step = min(torch.get_num_threads() * per_thread, count)
    copies, room = (
        volumes.new_empty(step + 2, 3, channels, *plane),
        volumes.new_empty(step, 3, outputs, *plane),
    )
    around = copies.flatten(0, 2).flatten(1).unfold(0, 9 * channels, 3 * channels).mT
    for frame, volume in enumerate(volumes):
        for start in range(0, count, step):
            size = min(step, count - start)
            first, last = max(start - 1, 0), min(start + size + 1, count)
            inside = slice(first - start + 1, last - start + 1)
            copies[: inside.start], copies[inside.stop : size + 2] = 0, 0
            _shift(volume[:, first:last], _Y, copies[inside])
            yield frame, slice(start, start + size), around[:size], room[:size]


def _shift(volume: Tensor, axis: int, copies: Tensor) -> None:
    """Writes (channels, planes, y, z) to (planes, 3, channels, y, z): each voxel's neighbours on an axis."""
    before, here, after = copies.unbind(1)
    # Whole planes are shifted at once. What wraps around from the next row is then cleared.
    flat, step = volume.transpose(0, 1).flatten(2), copies.stride(axis)
    before.flatten(2)[..., step:] = flat[..., :-step]
    here.flatten(2).copy_(flat)
    after.flatten(2)[..., :-step] = flat[..., step:]
    before.select(axis, 0).zero_()
    after.select(axis, -1).zero_()


def _apply(matrix: Tensor, around: Tensor, room: Tensor, output: Tensor, bias: Tensor | None = None) -> None:
    """Writes (channels, planes, y, z) of the output."""
    torch.bmm(matrix.expand(len(around), -1, -1), around, out=room.flatten(1, 2).flatten(2))
    room[:, 0, ..., -1], room[:, 2, ..., 0] = 0, 0
    before, here, after = room.flatten(3).unbind(1)
    here[..., 1:].add_(before[..., :-1])
    if bias is not None:
        here.add_(bias[:, None])
    output = output.transpose(0, 1).flatten(2)
    torch.add(here[..., :-1], after[..., 1:], out=output[..., :-1])
    output[..., -1] = here[..., -1]
