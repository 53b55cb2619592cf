"""From a window's vectors or tokens to the features that a head reads."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.settings import PRODUCT_RANK, TFFSettings
from boldkit.nn.tff.transformer import Transformer

# Components have a variance near 1. This keeps a quiet window from swinging its features.
_VARIANCE_FLOOR = 0.25


def frame_means(vectors: Tensor, valid: Tensor) -> Tensor:
    """(windows, width) mean of (windows, frames, width): the pattern of an event or an image."""
    return (vectors.float() * valid[..., None]).sum(dim=1) / valid.sum(dim=1, keepdim=True)


def in_steps(vectors: Tensor, valid: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Each window averaged or repeated to that many steps, and their mask. With 0 steps it stays as it is."""
    if not steps:
        return vectors, valid
    frames, numbers = (torch.arange(count, device=valid.device) for count in (valid.shape[1], steps + 1))
    bounds = (numbers * valid.sum(dim=1, keepdim=True) // steps)[..., None]
    inside = (frames >= bounds[:, :-1]) & (frames < bounds[:, 1:].maximum(bounds[:, :-1] + 1))
    return inside / inside.sum(dim=2, keepdim=True) @ vectors.float(), inside.any(dim=2)


def frame_products(vectors: Tensor, valid: Tensor) -> Tensor:
    """(windows, features) log variances and correlations of the leading components: amplitudes and couplings.

    Products give a transformer almost no gradient at its start, and in a small study it never finds them.
    """
    with torch.autocast(vectors.device.type, enabled=False):
        scores, variances = _standardised(vectors[..., :PRODUCT_RANK].float(), valid)
        return torch.cat([variances.log(), _pairs(scores.mT @ scores)], dim=1)


POOLINGS = {"means": frame_means, "products": frame_products}


def pooled_embedding(vectors: Tensor, valid: Tensor, pooling: str) -> Tensor:
    """(windows, values): the frames' mean, and then their products if those are what a head reads."""
    return torch.cat([POOLINGS[name](vectors, valid) for name in dict.fromkeys(["means", pooling])], dim=1)


def product_prior(width: int) -> np.ndarray:
    """(features,) how likely each of those is to matter. Later components hold more noise."""
    prior = 1 / (1 + np.square(np.arange(min(width, PRODUCT_RANK), dtype=np.float32) / (1.5 * PRODUCT_RANK)))
    return np.concatenate([np.square(prior), np.outer(prior, prior)[np.triu_indices(len(prior), 1)]])


class Readout(nn.Module):
    """Of the frames' tokens: all side by side (`positions`), their `mean`, or their `products` over time."""

    centre: Tensor
    basis: Tensor
    decoding: Tensor

    def __init__(self, settings: TFFSettings) -> None:
        super().__init__()
        self.kind, self.settings, width = settings.readout, settings, settings.width
        self.size = width * (settings.window if self.kind == "positions" else 1)
        if self.kind == "products":
            self.rank = settings.n_regions or min(width, settings.rank)
            self.register_buffer("centre", torch.zeros(settings.n_regions or width))
            self.register_buffer("basis", torch.eye(len(self.centre), self.rank))
            if settings.n_regions:
                self.register_buffer("decoding", torch.zeros(width, settings.n_regions))
            self.size = self.rank**2

    @property
    def blocks(self) -> list[slice]:
        """Where the products have their couplings, their log variances and their leads."""
        middle = (self.size + self.rank) // 2
        return [slice(self.rank, middle), slice(self.rank), slice(middle, self.size)]

    def forward(self, tokens: Tensor, valid: Tensor, transformer: Transformer, inputs: Tensor) -> Tensor:
        """(windows, frames, width) to (windows, size). `inputs` are from `Embedder.frame_vectors`."""
        if self.kind == "positions":
            missing = self.settings.window - valid.shape[1]
            return F.pad(tokens.float() * valid[..., None], (0, 0, 0, missing)).flatten(1)
        if self.kind == "mean":
            return frame_means(transformer.in_time(tokens), valid)
        with torch.autocast(tokens.device.type, enabled=False):
            series = (self.series(tokens, transformer, inputs) - self.centre) @ self.basis
            scores, variances = _standardised(series, valid)
            ahead = _filtered(scores, self.settings.lag_filter).mT @ scores
            if self.settings.damping:
                scores = _standardised(_damped(series * valid[..., None], self.settings.damping), valid)[0]
            if self.settings.n_regions:
                variances = _standardised(inputs[..., -self.rank :], valid)[1]
            return torch.cat([variances.log(), _pairs(scores.mT @ scores), _pairs(ahead - ahead.mT)], dim=1)

    def series(self, tokens: Tensor, transformer: Transformer, inputs: Tensor) -> Tensor:
        """The tokens as a series again. Of regions: their z-scores, plus what the transformer changed."""
        series, width = transformer.in_time(tokens).float(), self.settings.width
        if not self.settings.n_regions:
            return series
        return inputs[..., width : -self.rank] + (series - inputs[..., :width]) @ self.decoding

    def settle(self, series: Tensor) -> None:
        """Whiten these (frames, width) tokens, turning them as little as can be.

        A product then holds what two components share with each other and with no third.
        """
        self.centre.copy_(series.mean(dim=0))
        centred = (series - self.centre).cpu().double()  # Apple's GPUs have neither float64 nor eigh
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(series))
        scales = (variances.clamp(min=0) + 0.01 * variances.mean() + 1e-12).rsqrt()
        self.basis.copy_(((directions * scales) @ directions.T)[:, : self.rank].float())


def _standardised(series: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Scores whose products sum to correlations, and the (windows, components) variances."""
    series = series * (valid / valid.sum(dim=1, keepdim=True).sqrt())[..., None]
    variances = series.square().sum(dim=1) + _VARIANCE_FLOOR
    return series * variances.rsqrt()[:, None], variances


def _pairs(matrices: Tensor) -> Tensor:
    size = matrices.shape[1]
    rows, columns = torch.triu_indices(size, size, 1, device=matrices.device)
    return matrices.flatten(1).index_select(1, rows * size + columns)


def _filtered(series: Tensor, weights: Sequence[float]) -> Tensor:
    """Each frame's weighted sum of the frames before it."""
    places = torch.arange(series.shape[1], device=series.device)
    lags = (places[:, None] - places).clamp(0, len(weights) + 1)
    return series.new_tensor([0, *weights, 0])[lags] @ series


def _damped(series: Tensor, strength: float) -> Tensor:
    """With the window's strongest patterns weakened, as a connectome's logarithm weakens them."""
    identity = torch.eye(series.shape[1], device=series.device)
    factor = torch.linalg.cholesky(
        (identity + strength * series @ series.mT / series.shape[2]) / (1 + strength)
    )
    return torch.linalg.solve_triangular(factor, series, upper=False)
