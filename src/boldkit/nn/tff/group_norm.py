"""GroupNorm for large channels-last volumes on a CPU.

torch's own backward pass walks each group of 4 channels alone, which takes as long as the convolution
beside it. Batch norm's kernel sums all channels at once, and the rest is two multiply-adds.
"""

from typing import Any

import torch
from torch import Tensor

_WIDE = 16  # channels, which fill any vector unit


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last_3d)
        sizes = (len(x), x.shape[1], x[0, 0].numel(), groups)
        output, mean, scale = torch.native_group_norm(x, weight, bias, *sizes, eps)
        ctx.save_for_backward(x, weight, mean, scale)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, scale = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last_3d)
        members = x.shape[1] // mean.shape[1]
        mean, scale = (values.float().repeat_interleave(members, dim=1) for values in (mean, scale))
        sums = [_sums(*row) for row in zip(_rows(gradient), _rows(x), mean, scale, strict=True)]
        of_weight, of_bias = (torch.stack(column) for column in zip(*sums, strict=True))

        def group_mean(totals: Tensor) -> Tensor:
            means = (totals * weight).unflatten(1, (-1, members)).mean(dim=2) / x[0, 0].numel()
            return means.repeat_interleave(members, dim=1)

        slope = -group_mean(of_weight) * scale.square()
        shift = -group_mean(of_bias) * scale - slope * mean
        # Tiled along a whole row of voxels, since broadcasting over a few channels is not vectorised.
        shift, slope, gain = (
            values.to(x.dtype).repeat(1, x.shape[-1])[:, None, None]
            for values in (shift, slope, weight * scale)
        )
        result = torch.addcmul(shift, slope, _rows(x)).addcmul_(gain, _rows(gradient))
        result = result.unflatten(3, (-1, x.shape[1])).movedim(-1, 1)
        return result, None, of_weight.sum(dim=0), of_bias.sum(dim=0), None


group_norm = _GroupNorm.apply


def _sums(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor) -> list[Tensor]:
    """One sample's gradients of weight and bias. Few channels are summed a row of voxels at a time."""
    voxels = x.shape[-1] // len(mean) if len(mean) < _WIDE else 1
    if voxels > 1:
        mean, scale = mean.repeat(voxels), scale.repeat(voxels)
    gradient, x = gradient.view(-1, len(mean)), x.view(-1, len(mean))
    _, *sums = torch.ops.aten.native_batch_norm_backward(
        gradient, x, scale, None, None, mean, scale, True, 0.0, [False, True, True]
    )
    return [total.view(voxels, -1).sum(dim=0) for total in sums]


def _rows(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(3)
