"""The paper's TFF in plain fp32 PyTorch: the benchmarks' baseline, and the tests' reference.

It borrows the product's parameters by name, and none of its code.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.settings import TFFSettings


class PlainTFF:
    def __init__(
        self, network: nn.Module, settings: TFFSettings, shape: tuple[int, ...], dropout: float
    ) -> None:
        """`dropout` 0 switches the transformer's off too."""
        self.weights = {
            name: value.detach().contiguous().clone().requires_grad_()
            for name, value in network.named_parameters()
        }
        self.settings, self.dropout, self.token_dropout = settings, dropout, 0.1 if dropout else 0.0
        self.shapes = [[-(-side // 2**level) for side in shape] for level in range(len(settings.blocks))]

    def encode(self, windows: Tensor) -> Tensor:
        """(windows, frames, 2, x, y, z) to (windows, frames, width)."""
        x = windows.flatten(0, 1)
        for level, blocks in enumerate(self.settings.blocks):
            x = self._convolve(f"backbone.encoder.entries.{level}", x, stride=2 if level else 1)
            for block in range(blocks):
                x = self._block(f"backbone.encoder.levels.{level}.{block}", x)
        x = self._convolve("backbone.encoder.exit.1", self._activate("backbone.encoder.exit.0", x)).flatten(1)
        if "backbone.projection.weight" in self.weights:
            x = self._linear("backbone.projection", x)
        return x.unflatten(0, windows.shape[:2])

    def transform(self, vectors: Tensor) -> Tensor:
        """(windows, frames, width) to (windows, 1 + frames, width)."""
        name, rate = "backbone.transformer", self.token_dropout
        x = torch.cat([self.weights[f"{name}.summary_token"].expand(len(vectors), 1, -1), vectors], dim=1)
        x = F.dropout(self._norm(f"{name}.norm", x + self.weights[f"{name}.positions"][: x.shape[1]]), rate)
        for index in range(self.settings.n_layers):
            layer = f"{name}.layers.{index}"
            query, key, value = (
                part.unflatten(2, (self.settings.n_heads, -1)).transpose(1, 2)
                for part in self._linear(f"{layer}.query_key_value", x).chunk(3, dim=2)
            )
            attention = F.dropout((query @ key.mT / query.shape[-1] ** 0.5).softmax(dim=-1), rate)
            attended = self._linear(f"{layer}.attended", (attention @ value).transpose(1, 2).flatten(2))
            x = self._norm(f"{layer}.attention_norm", x + F.dropout(attended, rate))
            fed = self._linear(f"{layer}.feedforward.2", F.gelu(self._linear(f"{layer}.feedforward.0", x)))
            x = self._norm(f"{layer}.feedforward_norm", x + F.dropout(fed, rate))
        return x

    def decode(self, vectors: Tensor) -> Tensor:
        """(windows, frames, width) to (windows, frames, x, y, z)."""
        x = self._linear("expansion", vectors).view(-1, 2, *self.shapes[-1])
        x = self._convolve("decoder.entry", F.leaky_relu(F.group_norm(x, 1, *self._pair("decoder.norm"))))
        for level, shape in enumerate(self.shapes[-2::-1]):
            x = F.interpolate(self._convolve(f"decoder.halvings.{level}", x), shape)
            x = self._block(f"decoder.levels.{level}", x)
        x = self._convolve("decoder.output", self._convolve("decoder.exit", x))
        return x[:, 0].unflatten(0, vectors.shape[:2])

    def predict(self, windows: Tensor) -> Tensor:
        summary = self.transform(self.encode(windows))[:, 0]
        return self._linear("head.2", self._linear("head.0", summary).tanh())

    def reconstruction_losses(
        self, windows: Tensor, brain: Tensor, stage: int, vgg: dict[str, Tensor], slice_share: float
    ) -> dict[str, Tensor]:
        vectors = self.encode(windows)
        output = self.decode(self.transform(vectors)[:, 1:] if stage == 2 else vectors)
        target, magnitude = windows[:, :, 0], windows[:, :, 1].abs()
        error = (output - target).abs()
        intense = [
            own_error[own >= own[:, brain].quantile(0.8, interpolation="higher")].mean()
            for own_error, own in zip(error, magnitude, strict=True)
        ]
        chosen = torch.randperm(target.shape[-1])[: max(round(slice_share * target.shape[-1]), 1)]
        made, real = (volume[..., chosen].movedim(-1, 2).flatten(0, 2) for volume in (output, target))
        return {
            "l1": error.mean(),
            "intensity": torch.stack(intense).mean(),
            "perceptual": sum(map(F.mse_loss, vgg_features(made, vgg), vgg_features(real, vgg))),
        }

    def _block(self, name: str, x: Tensor) -> Tensor:
        y = self._convolve(f"{name}.branch.1", self._activate(f"{name}.branch.0", x))
        y = self._convolve(f"{name}.branch.3", self._activate(f"{name}.branch.2", y))
        return x + F.dropout(y, self.dropout)

    def _convolve(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self._pair(name)
        return F.conv3d(x, weight, bias, stride, [side // 2 for side in weight.shape[2:]])

    def _activate(self, name: str, x: Tensor) -> Tensor:
        return F.leaky_relu(F.group_norm(x, x.shape[1] // 4, *self._pair(name)), inplace=True)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self._pair(name))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, *self._pair(name))

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def vgg_features(slices: Tensor, vgg: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """relu1_2 and relu2_2 of (slices, height, width)."""

    def layer(index: int, x: Tensor) -> Tensor:
        return F.conv2d(x, vgg[f"features.{index}.weight"], vgg[f"features.{index}.bias"], padding=1).relu_()

    first = layer(2, layer(0, slices[:, None].repeat(1, 3, 1, 1)))
    return first, layer(7, layer(5, F.max_pool2d(first, 2)))


def random_vgg() -> dict[str, Tensor]:
    """The first layers of VGG16's layout. Random weights cost the same time, and are for nothing else."""
    vgg = {}
    for index, inputs, outputs in ((0, 3, 64), (2, 64, 64), (5, 64, 128), (7, 128, 128)):
        vgg[f"features.{index}.weight"] = torch.randn(outputs, inputs, 3, 3) * (2 / 9 / inputs) ** 0.5
        vgg[f"features.{index}.bias"] = 0.1 * torch.randn(outputs)
    return vgg


def plain_channels(signal: Tensor, brain: Tensor) -> Tensor:
    """(frames, brain voxels) of a whole scan to its (frames, 2, x, y, z) global and voxel channels."""
    channels = signal.new_zeros(len(signal), 2, *brain.shape)
    channels[:, 0, brain] = (signal - signal.mean()) / signal.std(correction=0)
    channels[:, 1, brain] = ((signal - signal.mean(dim=0)) / signal.std(dim=0, correction=0)).nan_to_num()
    return channels
