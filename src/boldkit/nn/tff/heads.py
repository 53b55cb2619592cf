"""From windows to outputs: stage 3's network, and a linear head on the frames alone."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.nn.tff.inputs import Windows
from boldkit.nn.tff.network import Embedder, FrameEncoder
from boldkit.nn.tff.settings import TFFSettings


class Predictor(Embedder):
    """The backbone, and a head on its tokens."""

    def __init__(self, settings: TFFSettings, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__(settings, shape, settings.dropout)
        self.outputs, width = outputs, settings.width
        self.anatomy = _zeros(math.prod(shape), min(outputs, width)) if settings.reads_anatomy else None
        if settings.readout == "summary":
            hidden = min(width, 256)
            self.head: nn.Module = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), _zeros(hidden, outputs))
        else:
            self.head = _zeros(
                self.readout.size + (self.anatomy.out_features if self.anatomy else 0), outputs
            )

    def forward(self, batch: Windows) -> Tensor:
        """(windows, outputs)."""
        return self.read_out(self.frame_vectors(batch), batch.valid, batch.mean)

    def read_out(self, vectors: Tensor, valid: Tensor, mean: Tensor | None = None) -> Tensor:
        """The same, from the frames' vectors. `mean` is the mean image: (windows or 1, 1, x, y, z)."""
        features = self._features(vectors, valid, mean)
        # Thousands of small terms cancel here, which bf16 would round away.
        with torch.autocast(vectors.device.type, enabled=False):
            return self.head(features.float())

    def summarise(self, vectors: Tensor, valid: Tensor) -> Tensor:
        """CLS."""
        return self.backbone.transformer(vectors, valid, slice(1))[:, 0]

    def _features(self, vectors: Tensor, valid: Tensor, mean: Tensor | None) -> Tensor:
        if self.readout.kind == "summary":
            return self.summarise(vectors, valid)
        summary, count = None, 0
        if self.anatomy is not None and mean is not None:
            # So few values cannot tell the training people apart, as a whole mean image would.
            count = self.anatomy.out_features
            with torch.autocast(vectors.device.type, enabled=False):
                summary = nn.functional.pad(self.anatomy(mean.flatten(1)), (0, self.backbone.width - count))
        tokens, valid = self.tokens(vectors, valid, summary)
        pooled = self.readout(tokens[:, 1:], valid, self.backbone.transformer, vectors)
        return torch.cat([pooled, tokens[:, 0, :count]], dim=1) if count else pooled


class LinearProbe(nn.Module):
    """(features, outputs) weights on the pooled vectors of a frozen encoder, for their gradients."""

    def __init__(
        self, encoder: FrameEncoder, pooling: Callable[[Tensor, Tensor], Tensor], weights: np.ndarray
    ) -> None:
        super().__init__()
        self.backbone, self.pooling, self.outputs = encoder, pooling, weights.shape[1]
        self.weights = nn.Parameter(torch.tensor(weights, dtype=torch.float32), requires_grad=False)

    def forward(self, batch: Windows) -> Tensor:
        return self.pooling(self.backbone.frame_vectors(batch), batch.valid) @ self.weights


def _zeros(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
