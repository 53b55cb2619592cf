"""A linear layer whose products run in oneDNN, since MKL leaves AVX-512 unused on AMD's CPUs."""

from typing import Any

import torch
from torch import Tensor, nn

from boldkit.nn.tff import hardware

_FEWEST_ROWS = 128


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not hardware.favours_onednn(x) or x.numel() < _FEWEST_ROWS * x.shape[-1]:
        return nn.functional.linear(x, weight, bias)
    return _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias).unflatten(0, x.shape[:-1])


def _product(rows: Tensor, others: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows · othersᵀ + bias."""
    return torch.ops.mkldnn._linear_pointwise(rows, others, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        return (
            _product(slope, weight.T) if wanted[0] else None,
            _product(slope.T, x.T) if wanted[1] else None,
            slope.sum(dim=0) if wanted[2] else None,
        )
