"""TFF's networks: the backbone that all stages share, and what each stage puts on top of it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from boldkit.models.tff.settings import layout_of
from boldkit.nn.tff.inputs import Windows
from boldkit.nn.tff.layers import MAX_FOLD
from boldkit.nn.tff.transformer import Transformer

# In values that the encoder keeps for its backward pass, of which a frame of the paper's grid has 21 million.
PASS_BUDGET = {"cpu": 16_000_000, "accelerator": 450_000_000}
GRAPH_BUDGET = {"cpu": 450_000_000, "accelerator": 900_000_000}


class Backbone(nn.Module):
    def __init__(self, settings: dict[str, Any], shape: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        self.layout = layout_of(settings, shape)
        self.sees_anatomy = settings["anatomy"] in ("network", "both")
        self.voxel_channel = settings["voxel_channel"]
        self.width = width = settings["width"]
        self.encoder = self.layout.encoder(1 + self.voxel_channel, dropout)
        code_size = self.layout.code_size
        self.projection = nn.Identity() if code_size == width else nn.Linear(code_size, width)
        self.transformer = Transformer(
            settings["window"], width, settings["n_layers"], settings["n_heads"], settings["feedforward"]
        )

    def channels(self, batch: Windows) -> Tensor:
        """(windows × frames, channels, x, y, z)."""
        voxel = batch.voxel.float()
        first = (
            torch.addcmul(batch.mean, batch.deviation, voxel)
            if self.sees_anatomy
            else batch.amplitude * voxel
        )
        return torch.stack([first, voxel] if self.voxel_channel else [first], dim=2).flatten(0, 1)

    def frame_vectors(self, batch: Windows) -> Tensor:
        """(windows, frames, width). A window too large to keep is encoded again in the backward pass."""
        too_large = batch.valid.numel() * self.layout.activations > _budget(GRAPH_BUDGET, batch)
        codes = [
            checkpoint(self._encode, batch.part(*where), use_reentrant=False)
            if too_large and torch.is_grad_enabled()
            else self._encode(batch.part(*where))
            for where in self.passes(batch)
        ]
        return self.projection(torch.cat(codes)).unflatten(0, batch.valid.shape)

    def summary(self, vectors: Tensor, valid: Tensor) -> Tensor:
        """(windows, width): the transformer's output at CLS."""
        return self.transformer(vectors, valid, slice(1))[:, 0]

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

    def micro_batches(self, batch: Windows) -> Iterator[slice]:
        """The windows to back-propagate at a time, so that memory does not grow with the batch."""
        count, length = batch.valid.shape
        together = max(_budget(GRAPH_BUDGET, batch) // (length * self.layout.activations), 1)
        return (slice(first, first + together) for first in range(0, count, together))

    def _encode(self, batch: Windows) -> Tensor:
        return self.encoder(self.channels(batch))


class Autoencoder(nn.Module):
    """Stages 1 and 2."""

    def __init__(self, settings: dict[str, Any], shape: tuple[int, ...]) -> None:
        super().__init__()
        self.backbone = Backbone(settings, shape, settings["pretrain_dropout"])
        self.expansion = nn.Linear(settings["width"], self.backbone.layout.code_size)
        self.decoder = self.backbone.layout.decoder(settings["pretrain_dropout"])

    def codes(self, batch: Windows, through_transformer: bool, masked_share: float = 0.0) -> Tensor:
        """(windows, frames, code size), for the decoder."""
        vectors = self.backbone.frame_vectors(batch)
        if through_transformer:
            if masked_share:
                vectors = vectors * (torch.rand_like(vectors[..., :1]) >= masked_share)
            vectors = self.backbone.transformer(vectors, batch.valid)[:, 1:]
        return self.expansion(vectors)


def _budget(budgets: dict[str, int], where: Windows | torch.device) -> int:
    device = where.valid.device if isinstance(where, Windows) else where
    return budgets["cpu" if device.type == "cpu" else "accelerator"]
