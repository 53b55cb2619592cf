"""ST-GCN and Deep-fMRI. Both turn (batch, frames, regions) windows into tokens."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from boldkit.nn.heads import perceptron


class GraphBlock(nn.Module):
    def __init__(self, inputs: int, channels: int, kernel_size: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.pointwise = nn.Linear(inputs, channels)
        self.temporal = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, (1, kernel_size), (1, stride), (0, kernel_size // 2)),
            nn.BatchNorm2d(channels),
            nn.Dropout(dropout),
            nn.ReLU(inplace=True),
        )

    def forward(self, signal: Tensor, graph: Tensor) -> Tensor:
        """(batch, regions, frames, channels), in which layout mixing the regions is one matrix product."""
        # Mixing commutes with the channel map, and in the first block has only one channel to work on.
        mixed = self.pointwise((graph @ signal.flatten(2)).view(signal.shape))
        return self.temporal(mixed.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class STGCNBackbone(nn.Module):
    graph: Tensor

    def __init__(
        self,
        graph: Tensor,
        *,
        channels: int,
        n_blocks: int,
        kernel_size: int,
        temporal_stride: int,
        dropout: float,
    ) -> None:
        super().__init__()
        regions = len(graph)
        self.register_buffer("graph", graph)
        self.importance = nn.Parameter(torch.ones(regions, regions))
        self.normalise = nn.BatchNorm1d(regions)
        self.blocks = nn.ModuleList(
            GraphBlock(inputs, channels, kernel_size, temporal_stride, dropout)
            for inputs in [1] + [channels] * (n_blocks - 1)
        )

    def forward_features(self, windows: Tensor) -> Tensor:
        """(batch, regions, channels)."""
        squared = self.importance.square()
        graph = self.graph * (squared + squared.T)
        signal = self.normalise(windows.transpose(1, 2))[..., None]
        for block in self.blocks:
            signal = block(signal, graph)
        return signal.float().mean(dim=2)


class DeepFMRIBackbone(nn.Module):
    """One encoder for every region, and one scorer for every pair.

    With `pairing="concatenate"`, as published, a region becomes one vector and a pair is two of them side
    by side. With "product", a pair is the correlation over time of its two encodings in each channel.
    """

    pairs: Tensor

    def __init__(
        self,
        regions: int,
        window: int,
        *,
        channels: Sequence[int],
        pair_width: int,
        pairing: str,
    ) -> None:
        super().__init__()
        self.pairing = pairing
        self.register_buffer("pairs", torch.tril_indices(regions, regions, -1), persistent=False)
        if pairing == "concatenate":
            self.encoder = _published_encoder(channels, window, pair_width)
            self.first = nn.Linear(pair_width, 2 * pair_width)
            self.scorer = nn.Sequential(nn.ReLU(), *perceptron([pair_width, pair_width, 2], 0.0))
        else:
            self.encoder = _filter_bank(channels)
            self.scorer = perceptron([channels[-1], pair_width, 1], 0.0)

    def forward_features(self, windows: Tensor) -> Tensor:
        """(batch, pairs, 1)."""
        batch, frames, regions = windows.shape
        left, right = self.pairs
        encoded = self.encoder(windows.transpose(1, 2).reshape(batch * regions, 1, frames))
        if self.pairing == "concatenate":
            # An affine map of two vectors side by side is the sum of a map of each.
            as_left, as_right = self.first(encoded).view(batch, regions, -1).chunk(2, dim=-1)
            scores = self.scorer(as_left[:, left] + as_right[:, right]).softmax(dim=-1)[..., 0]
        else:
            series = encoded.view(batch, regions, *encoded.shape[1:]).transpose(1, 2)
            series = nn.functional.normalize(series - series.mean(dim=-1, keepdim=True), dim=-1, eps=1e-3)
            products = (series @ series.mT).flatten(2).index_select(2, left * regions + right)
            scores = self.scorer(products.mT)[..., 0]
        return scores[..., None]


def _published_encoder(channels: Sequence[int], window: int, width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([1, *channels]):
        layers += [nn.Conv1d(inputs, outputs, 3, padding=1), nn.BatchNorm1d(outputs), nn.LeakyReLU()]
        layers.append(nn.MaxPool1d(2, ceil_mode=True))
    for inputs in (channels[-1], 2 * width):
        layers += [nn.Conv1d(inputs, 2 * width, 3, padding=1), nn.LeakyReLU()]
    remaining = -(-window // 2 ** (len(channels) + 1))
    return nn.Sequential(
        *layers, nn.MaxPool1d(2, ceil_mode=True), nn.Flatten(), nn.Linear(2 * width * remaining, width)
    )


def _filter_bank(channels: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([1, *channels]):
        layers += [nn.Conv1d(inputs, outputs, 5, padding=2), nn.LeakyReLU(0.5)]
    return nn.Sequential(*layers[:-1])
