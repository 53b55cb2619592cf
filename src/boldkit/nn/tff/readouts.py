"""From a window's vectors or tokens to the features that a head reads."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.settings import TFFSettings
from boldkit.nn.tff.transformer import Transformer

PRODUCT_RANK = 64
# Components have a variance near 1. This keeps a quiet window from swinging its features.
_VARIANCE_FLOOR = 0.25


def frame_means(vectors: Tensor, valid: Tensor) -> Tensor:
    """(windows, width) mean of (windows, frames, width): the pattern of an event or an image."""
    return (vectors.float() * valid[..., None]).sum(dim=1) / valid.sum(dim=1, keepdim=True)


def frame_products(vectors: Tensor, valid: Tensor, lagged: bool = False) -> Tensor:
    """(windows, features) log variances and correlations of the leading components: amplitudes and couplings.

    If `lagged`, then also how far each component's correlation with another's next frame exceeds the reverse.
    Products give a transformer almost no gradient at its start, and in a small study it never finds them.
    """
    with torch.autocast(vectors.device.type, enabled=False):
        leading = vectors[..., :PRODUCT_RANK].float() * valid[..., None]
        counts = valid.sum(dim=1)[:, None, None]
        products = leading.mT @ leading / counts
        variances = products.diagonal(dim1=1, dim2=2) + _VARIANCE_FLOOR
        matrices = [products]
        if lagged:
            ahead = leading[:, :-1].mT @ leading[:, 1:] / counts
            matrices.append(ahead - ahead.mT)
    rank, scale = leading.shape[2], variances.rsqrt()
    rows, columns = torch.triu_indices(rank, rank, 1, device=vectors.device)
    scales = scale[:, None] * scale[:, :, None]
    pairs = [(matrix * scales).flatten(1).index_select(1, rows * rank + columns) for matrix in matrices]
    return torch.cat([variances.log(), *pairs], dim=1)


POOLINGS = {"means": frame_means, "products": frame_products}


def pooled_embedding(vectors: Tensor, valid: Tensor, pooling: str) -> Tensor:
    """(windows, values): the frames' mean, and then their products if those are what a head reads."""
    return torch.cat([POOLINGS[name](vectors, valid) for name in dict.fromkeys(["means", pooling])], dim=1)


def product_prior(width: int, lagged: bool = False) -> np.ndarray:
    """(features,) how likely each of those is to matter. Later components hold more noise."""
    prior = 1 / (1 + np.square(np.arange(min(width, PRODUCT_RANK), dtype=np.float32) / (1.5 * PRODUCT_RANK)))
    return np.concatenate(
        [np.square(prior), *[np.outer(prior, prior)[np.triu_indices(len(prior), 1)]] * (1 + lagged)]
    )


class Readout(nn.Module):
    """Of the frames' tokens: all side by side (`positions`), their `mean`, or their `products` over time."""

    centre: Tensor
    basis: Tensor

    def __init__(self, settings: TFFSettings) -> None:
        super().__init__()
        self.kind, self.window, width = settings.readout, settings.window, settings.width
        self.size = width * (self.window if self.kind == "positions" else 1)
        if self.kind == "products":
            self.register_buffer("centre", torch.zeros(width))
            self.register_buffer("basis", torch.eye(width, min(width, PRODUCT_RANK)))
            self.size = len(product_prior(width, lagged=True))

    def forward(self, tokens: Tensor, valid: Tensor, transformer: Transformer) -> Tensor:
        """(windows, frames, width) to (windows, size)."""
        if self.kind == "positions":
            missing = self.window - valid.shape[1]
            return F.pad(tokens.float() * valid[..., None], (0, 0, 0, missing)).flatten(1)
        series = transformer.in_time(tokens)
        if self.kind == "products":
            with torch.autocast(tokens.device.type, enabled=False):
                return frame_products((series.float() - self.centre) @ self.basis, valid, lagged=True)
        return frame_means(series, valid)

    def settle(self, series: Tensor) -> None:
        """Whiten these (frames, width) tokens, turning them as little as can be.

        A product then holds what two components share with each other and with no third.
        """
        self.centre.copy_(series.mean(dim=0))
        centred = (series - self.centre).cpu().double()  # Apple's GPUs have neither float64 nor eigh
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(series))
        scales = (variances.clamp(min=0) + 0.01 * variances.mean() + 1e-12).rsqrt()
        self.basis.copy_(((directions * scales) @ directions.T)[:, : self.basis.shape[1]].float())
