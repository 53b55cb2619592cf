"""The perceptual loss: distance between early features of a pretrained image network."""

from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from boldkit.errors import InputError
from boldkit.nn.tff.hardware import favours_products
from boldkit.nn.tff.settings import VGG16
from boldkit.nn.tff.tiled_vgg import TiledVGG

RESNET18 = "timm/resnet18.a1_in1k"
_REMEDY = (
    f"Give --set perceptual_weights= a safetensors file or hub name ({VGG16} or {RESNET18}), "
    "or go without by --set perceptual_loss=false."
)
_SMALLEST_TILED = 32  # pixels on a side. Below it, too much of the tiles is padding.
_VGG_LAYERS = {
    "features.0": (64, 3, 3, 3),
    "features.2": (64, 64, 3, 3),
    "features.5": (128, 64, 3, 3),
    "features.7": (128, 128, 3, 3),
}
_RESNET_LAYERS = {"conv1": (64, 3, 7, 7)} | {
    f"layer1.{block}.conv{n}": (64, 64, 3, 3) for block in "01" for n in "12"
}


class PerceptualLoss(nn.Module):
    """Frozen first layers of VGG16 (to relu2_2) or ResNet-18 (to layer1), which are never saved."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.is_vgg, layers = _read_layers(_locate(str(source)))
        for index, (weight, bias) in enumerate(layers):
            # A slice is grey, so the first kernel is summed over its colours.
            weight = weight.sum(dim=1, keepdim=True) if index == 0 else weight
            self.register_buffer(f"weight{index}", weight.to(memory_format=torch.channels_last), False)
            self.register_buffer(f"bias{index}", bias, False)

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        """(slices,) loss between two stacks of (slices, height, width)."""
        if self.is_vgg and favours_products(predicted) and min(predicted.shape[1:]) >= _SMALLEST_TILED:
            return self._tiled(predicted, target)
        with torch.no_grad():
            wanted = self.features(target)
        return sum(map(_MeanSquaredDistance.apply, self.features(predicted), wanted))

    def features(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        x = slices.contiguous()[..., None].permute(0, 3, 1, 2)
        if self.is_vgg:
            first = self._convolve(1, self._convolve(0, x).relu_()).relu_()
            x = F.max_pool2d(first, [min(2, side) for side in first.shape[2:]])
            return first, self._convolve(3, self._convolve(2, x).relu_()).relu_()
        first = self._convolve(0, x, stride=2).relu_()
        x = F.max_pool2d(first, 3, 2, 1)
        for index in (1, 3):
            x = self._convolve(index + 1, self._convolve(index, x).relu_()).add_(x).relu_()
        return first, x

    def _convolve(self, index: int, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self._layer(index)
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def _layer(self, index: int) -> tuple[Tensor, Tensor]:
        return self.get_buffer(f"weight{index}"), self.get_buffer(f"bias{index}")

    @cached_property
    def _tiled(self) -> TiledVGG:
        return TiledVGG([self._layer(index) for index in range(len(_VGG_LAYERS))])


class _MeanSquaredDistance(torch.autograd.Function):
    """For each slice. Autograd's own version would make five passes over the features, in float32."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, features: Tensor, wanted: Tensor) -> Tensor:
        difference = features - wanted
        ctx.save_for_backward(difference)
        rows = difference.permute(0, 2, 3, 1).flatten(1)
        return torch.linalg.vector_norm(rows, dim=1).float().square() / rows.shape[1]

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: Tensor) -> tuple[Tensor, None]:
        (difference,) = ctx.saved_tensors  # type: ignore[attr-defined]
        scale = (2 / difference[0].numel() * gradient).to(difference.dtype)
        return difference.mul_(scale[:, None, None, None]), None


def _locate(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source.endswith(".safetensors") or source.count("/") != 1 or Path(source).exists():
        raise InputError(f"The perceptual loss's weights, {source}, are not a file. {_REMEDY}")
    from huggingface_hub import hf_hub_download  # slow to import

    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's client has many kinds, which change between its releases
        raise InputError(
            f"The perceptual loss's weights, {source}, did not download ({type(error).__name__}). {_REMEDY}"
        ) from error


def _read_layers(path: Path) -> tuple[bool, list[tuple[Tensor, Tensor]]]:
    """Whether the file is a VGG, and its first convolutions with any batch norm folded in."""
    try:
        with safe_open(path, "pt") as file:
            is_vgg = "features.0.weight" in file.keys()  # noqa: SIM118
            layers = []
            for name, shape in (_VGG_LAYERS if is_vgg else _RESNET_LAYERS).items():
                weight = file.get_tensor(f"{name}.weight").float()
                if weight.shape != shape:
                    raise SafetensorError(f"{name} has the shape {tuple(weight.shape)}")
                if is_vgg:
                    layers.append((weight, file.get_tensor(f"{name}.bias").float()))
                    continue
                gain, shift, mean, variance = (
                    file.get_tensor(f"{name.replace('conv', 'bn')}.{part}").float()
                    for part in ("weight", "bias", "running_mean", "running_var")
                )
                gain = gain / (variance + 1e-5).sqrt()
                layers.append((weight * gain[:, None, None, None], shift - mean * gain))
    except SafetensorError as error:
        raise InputError(f"{path} does not hold VGG16 or ResNet-18 weights ({error}). {_REMEDY}") from error
    return is_vgg, layers
