"""Stage 3's network: the published head on CLS, and beside it the default preset's head on single frames."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.nn.tff.inputs import Windows
from boldkit.nn.tff.network import Backbone

_PRODUCT_RANK = 64
# Components have a variance near 1. This keeps a quiet window from swinging its features.
_VARIANCE_FLOOR = 0.25


def frame_means(vectors: Tensor, valid: Tensor) -> Tensor:
    """(windows, width) mean of (windows, frames, width): the pattern of an event or an image."""
    return (vectors.float() * valid[..., None]).sum(dim=1) / valid.sum(dim=1, keepdim=True)


def frame_products(vectors: Tensor, valid: Tensor) -> Tensor:
    """(windows, pairs) log variances and correlations of the leading components: amplitudes and couplings.

    Products give a transformer almost no gradient at its start, and in a small study it never finds them.
    """
    with torch.autocast(vectors.device.type, enabled=False):
        leading = vectors[..., :_PRODUCT_RANK].float() * valid[..., None]
        products = leading.mT @ leading / valid.sum(dim=1)[:, None, None]
    variances = products.diagonal(dim1=1, dim2=2) + _VARIANCE_FLOOR
    correlations = products * (variances[:, None] * variances[:, :, None]).rsqrt()
    rows, columns = torch.triu_indices(leading.shape[2], leading.shape[2], 1, device=vectors.device)
    return torch.cat([variances.log(), correlations[:, rows, columns]], dim=1)


def product_prior(width: int) -> np.ndarray:
    """(pairs,) how likely each of those is to matter. Later components hold more noise."""
    own = 1 / (1 + np.square(np.arange(min(width, _PRODUCT_RANK), dtype=np.float32) / (1.5 * _PRODUCT_RANK)))
    return np.concatenate([np.square(own), np.outer(own, own)[np.triu_indices(len(own), 1)]])


POOLINGS = {"linear": frame_means, "quadratic": frame_products}


class Predictor(nn.Module):
    def __init__(self, settings: dict[str, Any], shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.backbone = Backbone(settings, shape, settings["dropout"])
        width = settings["width"]
        hidden = min(width, 256)
        self.head = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), _silent(hidden, outputs))
        self.pool = POOLINGS.get(settings["frame_head"])
        if self.pool:
            pooled = self.pool(torch.zeros(1, 1, width, device="cpu"), torch.ones(1, 1, device="cpu"))
            self.frame_head = _silent(pooled.shape[1], outputs)

    def forward(self, batch: Windows) -> Tensor:
        """(windows, outputs)."""
        return self.read_out(self.backbone.frame_vectors(batch), batch.valid)

    def read_out(self, vectors: Tensor, valid: Tensor) -> Tensor:
        outputs = self.head(self.backbone.summary(vectors, valid)).float()
        if self.pool is None:
            return outputs
        # Thousands of small terms cancel here, which bf16 would round away.
        with torch.autocast(vectors.device.type, enabled=False):
            return outputs + self.frame_head(self.pool(vectors, valid))


def _silent(inputs: int, outputs: int) -> nn.Linear:
    """Start at zero, so that an untrained head adds nothing to what the others say."""
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
