"""VGG16's perceptual loss on tiles, a few slices at a time, so that its features stay in the cache."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from boldkit.nn.tff.winograd import Layer, pooled, tiled

_PIXELS_PER_THREAD = 14_000


class TiledVGG:
    def __init__(self, layers: list[tuple[Tensor, Tensor]]) -> None:
        (weight, bias), *others = layers
        # One grey channel is too few for Winograd's method, so the first layer is a product with patches.
        self.first = torch.cat([weight.flatten(1).T, bias[None]])
        self.others = [Layer(*layer) for layer in others]

    def __call__(self, predicted: Tensor, target: Tensor) -> Tensor:
        """(slices,) loss between two stacks of (slices, height, width)."""
        return _InParts.apply(predicted, target, self, predicted.requires_grad and torch.is_grad_enabled())

    def features(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        count, height, width = slices.shape
        patches = F.unfold(slices[:, None], 3, padding=1).mT.reshape(count, height, width, -1)
        x = (tiled(F.pad(patches, (0, 1), value=1.0)) @ self.first).relu_()
        first, half = self.others[0](x, (height, width)), (height // 2, width // 2)
        return first, self.others[2](self.others[1](pooled(first, half), half), half)


class _InParts(torch.autograd.Function):
    """A slice's gradient is taken as soon as its loss, so that no features are kept."""

    @staticmethod
    def forward(ctx: Any, predicted: Tensor, target: Tensor, vgg: TiledVGG, learns: bool) -> Tensor:
        _, height, width = predicted.shape
        pixels = height * width, (height // 2) * (width // 2)
        step = max(torch.get_num_threads() * _PIXELS_PER_THREAD // pixels[0], 1)
        losses, gradients = predicted.new_zeros(len(predicted)), torch.empty_like(predicted)
        for start in range(0, len(predicted), step):
            some = slice(start, start + step)
            slices, wanted = predicted[some].detach().requires_grad_(learns), vgg.features(target[some])
            with torch.enable_grad():
                features = vgg.features(slices)
            slopes = []
            for made, real, count in zip(features, wanted, pixels, strict=True):
                difference, values = torch.sub(made, real, out=real), count * real.shape[-1]
                norms = torch.linalg.vector_norm(difference.flatten(3), dim=3)
                losses[some] += norms.square().sum(dim=(0, 1)) / values
                slopes.append(difference.mul_(2 / values))
            if learns:
                (gradients[some],) = torch.autograd.grad(features, slices, slopes)
        ctx.save_for_backward(gradients)
        return losses

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * gradient[:, None, None], None, None, None
