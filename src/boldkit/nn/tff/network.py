"""TFF's networks: the backbone that all stages share, and what each stage puts on top of it."""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from boldkit.nn.tff.cells import PooledMasker, Row
from boldkit.nn.tff.convolutional import Pyramid
from boldkit.nn.tff.inputs import VolumeMasker, Windows
from boldkit.nn.tff.layers import MAX_FOLD
from boldkit.nn.tff.patches import Patches
from boldkit.nn.tff.readouts import Readout
from boldkit.nn.tff.settings import TFFSettings
from boldkit.nn.tff.transformer import Transformer

Masker = VolumeMasker | PooledMasker

# In values that the encoder keeps for its backward pass, of which a frame of the paper's grid has 21 million.
PASS_BUDGET = {"cpu": 16_000_000, "accelerator": 450_000_000}
GRAPH_BUDGET = {"cpu": 450_000_000, "accelerator": 900_000_000}


def layout_of(settings: TFFSettings, shape: tuple[int, ...]) -> Row | Patches | Pyramid:
    if settings.encoder == "linear":
        return Row(shape)
    if settings.encoder == "patches":
        return Patches(shape, settings.channels, settings.patch)
    return Pyramid(shape, settings.channels, tuple(settings.blocks))


class Backbone(nn.Module):
    def __init__(self, settings: TFFSettings, shape: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        self.layout = layout_of(settings, shape)
        is_row = isinstance(self.layout, Row)
        self.sees_anatomy = settings.anatomy in ("network", "both")
        self.voxel_channel = settings.voxel_channel and not is_row
        self.silenced_share = dropout if is_row else 0.0
        self.width = width = settings.width
        self.encoder = self.layout.encoder(1 + self.voxel_channel, dropout)
        code_size = self.layout.code_size
        self.projection = nn.Identity() if code_size == width and not is_row else nn.Linear(code_size, width)
        self.transformer = Transformer(settings)

    def forward_features(self, batch: Windows) -> Tensor:
        """(windows, 1 + frames, width) tokens, CLS first."""
        return self.transformer(self.frame_vectors(batch), batch.valid)

    def channels(self, batch: Windows) -> Tensor:
        """(windows × frames, channels, x, y, z)."""
        voxel = batch.voxel.float()
        first = (
            torch.addcmul(batch.mean, batch.deviation, voxel)
            if self.sees_anatomy
            else batch.amplitude * voxel
        )
        return (torch.stack([first, voxel], dim=2) if self.voxel_channel else first[:, :, None]).flatten(0, 1)

    def frame_vectors(self, batch: Windows) -> Tensor:
        """(windows, frames, width). A window too large to keep is encoded again in the backward pass."""
        if self.training and self.silenced_share:
            batch = batch.without_some(self.silenced_share)
        too_large = batch.valid.numel() * self.layout.activations > _budget(GRAPH_BUDGET, batch)
        codes = [
            checkpoint(self._encode, batch.part(*where), use_reentrant=False)
            if too_large and torch.is_grad_enabled()
            else self._encode(batch.part(*where))
            for where in self.passes(batch)
        ]
        return self.projection(torch.cat(codes)).unflatten(0, batch.valid.shape)

    def frames_per_pass(self, device: torch.device) -> int:
        return max(_budget(PASS_BUDGET, device) // self.layout.activations // MAX_FOLD, 1) * MAX_FOLD

    def passes(self, batch: Windows) -> Iterator[tuple[slice, slice]]:
        """(windows, frames) of the few frames to convolve at a time, in order."""
        count, length = batch.valid.shape
        frames = self.frames_per_pass(batch.valid.device)
        together = max(frames // length, 1)
        for first in range(0, count, together):
            for start in range(0, length, frames):
                yield slice(first, first + together), slice(start, start + frames)

    def micro_batches(self, batch: Windows, multiple: int = 1) -> Iterator[slice]:
        """The windows to back-propagate at a time, so that memory does not grow with the batch."""
        count, length = batch.valid.shape
        together = (
            max(_budget(GRAPH_BUDGET, batch) // (multiple * length * self.layout.activations), 1) * multiple
        )
        return (slice(first, first + together) for first in range(0, count, together))

    def _encode(self, batch: Windows) -> Tensor:
        return self.encoder(self.channels(batch))


class Autoencoder(nn.Module):
    """Stages 1 and 2."""

    def __init__(self, settings: TFFSettings, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.backbone = Backbone(settings, shape, settings.pretrain_dropout)
        self.expansion = nn.Linear(settings.width, self.backbone.layout.code_size)
        self.decoder = self.backbone.layout.decoder(settings.pretrain_dropout)
        self.readout = Readout(settings)

    def codes(self, batch: Windows, through_transformer: bool, masked_share: float = 0.0) -> Tensor:
        """(windows, frames, code size), for the decoder."""
        vectors = self.backbone.frame_vectors(batch)
        if through_transformer:
            if masked_share:
                vectors = vectors * (torch.rand_like(vectors[..., :1]) >= masked_share)
            transformer = self.backbone.transformer
            vectors = transformer.in_time(transformer(vectors, batch.valid)[:, 1:])
        return self.expansion(vectors)


def _budget(budgets: dict[str, int], where: Windows | torch.device) -> int:
    device = where.valid.device if isinstance(where, Windows) else where
    return budgets["cpu"] if device.type == "cpu" else int(budgets["accelerator"] * _room(device))


@cache
def _room(device: torch.device) -> float:
    """Its memory, in units of the 12 GB that the budgets fill. Past 4, tensors outgrow 32-bit indices."""
    return (
        min(torch.cuda.get_device_properties(device).total_memory / 12e9, 4) if device.type == "cuda" else 1.0
    )
