"""From a backbone's tokens to predictions."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


class Network(nn.Module):
    """A backbone, whose `forward_features` turns windows into (batch, tokens, width), and a head."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, windows: Tensor) -> Tensor:
        """(batch, frames, regions) to (batch, outputs)."""
        return self.head(self.backbone.forward_features(windows))  # type: ignore[operator]


class MeanHead(nn.Module):
    """A linear map of the mean token."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.linear(tokens.mean(dim=1))


class FlatHead(nn.Sequential):
    """A perceptron on all tokens side by side. `widths` run from the inputs to the outputs."""

    def __init__(self, widths: Sequence[int], dropout: float, standardise: bool = True) -> None:
        # People differ little beside what they share, and weight decay would shrink that little to nothing.
        first = nn.BatchNorm1d(widths[0], affine=False) if standardise else nn.Identity()
        super().__init__(first, nn.Dropout(dropout), *perceptron(widths, dropout))

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens.flatten(1))


def perceptron(widths: Sequence[int], dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])
