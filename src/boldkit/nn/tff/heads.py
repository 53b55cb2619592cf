"""Stage 3's network: the backbone, and a head on its tokens. `tff-linear` has one on its frames instead."""

import math

import torch
from torch import Tensor, nn

from boldkit.nn.tff.inputs import Windows
from boldkit.nn.tff.network import Backbone
from boldkit.nn.tff.readouts import Readout, frame_means, frame_products
from boldkit.nn.tff.settings import TFFSettings

POOLINGS = {"linear": frame_means, "quadratic": frame_products}


class Predictor(nn.Module):
    def __init__(self, settings: TFFSettings, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.backbone, self.outputs = Backbone(settings, shape, settings.dropout), outputs
        self.readout, width = Readout(settings), settings.width
        self.anatomy = _silent(math.prod(shape), min(outputs, width)) if settings.reads_anatomy else None
        self.head: nn.Module | None = None
        if settings.readout == "summary":
            hidden = min(width, 256)
            self.head = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), _silent(hidden, outputs))
        elif settings.readout != "none":
            self.head = _silent(
                self.readout.size + (self.anatomy.out_features if self.anatomy else 0), outputs
            )
        self.pool = POOLINGS.get(settings.frame_head)
        if self.pool:
            pooled = self.pool(torch.zeros(1, 1, width, device="cpu"), torch.ones(1, 1, device="cpu"))
            self.frame_head = _silent(pooled.shape[1], outputs)

    def forward(self, batch: Windows) -> Tensor:
        """(windows, outputs)."""
        return self.read_out(self.backbone.frame_vectors(batch), batch.valid, batch.mean)

    def read_out(self, vectors: Tensor, valid: Tensor, mean: Tensor) -> Tensor:
        parts = []
        features = self.features(vectors, valid, mean) if self.head else None
        # Thousands of small terms cancel here, which bf16 would round away.
        with torch.autocast(vectors.device.type, enabled=False):
            if self.head and features is not None:
                parts.append(self.head(features.float()))
            if self.pool:
                parts.append(self.frame_head(self.pool(vectors, valid)))
        return torch.stack(parts).sum(dim=0)

    def features(self, vectors: Tensor, valid: Tensor, mean: Tensor) -> Tensor:
        """(windows, features) that the head reads. `mean` is the mean image: (windows or 1, 1, x, y, z)."""
        transformer = self.backbone.transformer
        if self.readout.kind == "summary":
            return transformer(vectors, valid, slice(1))[:, 0]
        if self.anatomy is None:
            return self.readout(transformer(vectors, valid, slice(1, None)), valid, transformer)
        # So few values cannot tell the training people apart, as a whole mean image would.
        with torch.autocast(vectors.device.type, enabled=False):
            anatomy = self.anatomy(mean.flatten(1))
        count = anatomy.shape[1]
        summary = nn.functional.pad(anatomy, (0, self.backbone.width - count))
        tokens = transformer(vectors, valid, summary=summary)
        return torch.cat([self.readout(tokens[:, 1:], valid, transformer), tokens[:, 0, :count]], dim=1)


def _silent(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
