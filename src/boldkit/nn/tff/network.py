"""TFF's networks: the backbone that all stages share, and what each stage puts on top of it."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from boldkit.geometry import Geometry, Volume
from boldkit.nn.tff.convolutional import Pyramid
from boldkit.nn.tff.dense import Dense, linear
from boldkit.nn.tff.inputs import VolumeMasker, Windows, extent_of
from boldkit.nn.tff.layers import MAX_FOLD
from boldkit.nn.tff.patches import Patches
from boldkit.nn.tff.pooled import Gain, PooledMasker, Row
from boldkit.nn.tff.readouts import Readout, frame_means, in_steps
from boldkit.nn.tff.settings import EncoderSettings, TFFSettings
from boldkit.nn.tff.transformer import Transformer
from boldkit.sampling.kinds import sample_kind
from boldkit.study import Scan

Masker = VolumeMasker | PooledMasker

# In values that the encoder keeps for its backward pass, of which a frame of the paper's grid has 21 million.
PASS_BUDGET = {"cpu": 16_000_000, "accelerator": 450_000_000}
GRAPH_BUDGET = {"cpu": 450_000_000, "accelerator": 900_000_000}


def learn_masker(
    scans: Sequence[Scan], geometry: Geometry, settings: EncoderSettings, crop: tuple[int, ...] | None = None
) -> Masker:
    """The mask, crop and scaling that this encoder reads scans through. `crop` is used if the brain fits."""
    geometry.check(scans)
    unit = 0.0
    if settings.encoder != "convolutional" and sample_kind(scans) == "activation maps":  # scale is signal
        unit = float(np.sqrt(np.mean([np.square(geometry.mean(scan), dtype=float).mean() for scan in scans])))
    if settings.encoder == "linear" or not isinstance(geometry, Volume):
        return PooledMasker.learn(scans, geometry, unit)
    size = extent_of(geometry)
    if crop and all(np.less_equal(size, crop) & np.less_equal(crop, geometry.grid.shape)):
        size = crop
    padded = tuple(side + -side % settings.patch if side > 1 else 1 for side in size)
    return VolumeMasker.learn(scans, geometry, padded, unit)


def layout_of(settings: EncoderSettings, shape: tuple[int, ...]) -> Row | Patches | Pyramid:
    if settings.encoder == "linear":
        return Row(shape)
    if settings.encoder == "patches":
        return Patches(shape, settings.channels, settings.patch)
    return Pyramid(shape, settings.channels, tuple(settings.blocks))


class FrameEncoder(nn.Module):
    """Turns each frame into a vector, by itself: an encoder, and a projection to the settings' width."""

    def __init__(self, settings: EncoderSettings, shape: tuple[int, ...], dropout: float = 0.0) -> None:
        super().__init__()
        self.layout = layout_of(settings, shape)
        is_row = isinstance(self.layout, Row)
        self.sees_anatomy = settings.anatomy == "network"
        self.voxel_channel = settings.voxel_channel and not is_row
        self.silenced_share = dropout if is_row else 0.0
        self.width = width = settings.width
        self.encoder = self.layout.encoder(1 + self.voxel_channel, dropout)
        code_size = self.layout.code_size
        self.projection = nn.Identity() if code_size == width and not is_row else Dense(code_size, width)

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
        if self.training and isinstance(self.encoder, Gain) and isinstance(self.projection, Dense):
            # With the gains in the weights, no gradient need reach the frames, which saves a third.
            weight, bias = self.projection.weight * self.encoder.gain, self.projection.bias
            frames = self.channels(batch).flatten(1) - self.encoder.centre
            return linear(frames, weight, bias).unflatten(0, batch.valid.shape)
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


class Backbone(FrameEncoder):
    """With a transformer over the vectors of a window's frames."""

    def __init__(self, settings: TFFSettings, shape: tuple[int, ...], dropout: float) -> None:
        super().__init__(settings, shape, dropout)
        self.transformer = Transformer(settings)

    def forward_features(self, batch: Windows) -> Tensor:
        """(windows, 1 + frames, width) tokens, CLS first."""
        return self.transformer(self.frame_vectors(batch), batch.valid)


class Embedder(nn.Module):
    """The backbone, and the readout that pools its tokens. It is all that a pre-trained model runs."""

    def __init__(self, settings: TFFSettings, shape: tuple[int, ...], dropout: float = 0.0) -> None:
        super().__init__()
        self.backbone, self.readout = Backbone(settings, shape, dropout), Readout(settings)
        self.has_trained_transformer = 2 in settings.stages

    def frame_vectors(self, batch: Windows) -> Tensor:
        """The backbone's. A head that reads regions also gets their z-scores, plain and scaled."""
        vectors = self.backbone.frame_vectors(batch)
        if not self.readout.settings.n_regions:
            return vectors
        return torch.cat([vectors, batch.voxel.flatten(2), (batch.amplitude * batch.voxel).flatten(2)], dim=2)

    def frames_per_pass(self, device: torch.device) -> int:
        return self.backbone.frames_per_pass(device)

    def tokens(self, inputs: Tensor, valid: Tensor, summary: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(windows, 1 + frames or steps, width), CLS first, and the mask of the others."""
        vectors, valid = in_steps(inputs[..., : self.backbone.width], valid, self.readout.settings.steps)
        return self.backbone.transformer(vectors, valid, summary=summary), valid

    def embed(self, inputs: Tensor, valid: Tensor) -> Tensor:
        """(windows, values) from `frame_vectors`: what a head would read."""
        if self.readout.kind == "summary":
            return self.summarise(inputs, valid)
        tokens, valid = self.tokens(inputs, valid)
        pooled = self.readout(tokens[:, 1:], valid, self.backbone.transformer, inputs)
        if self.readout.kind != "products":
            return pooled
        return torch.cat([frame_means(tokens[:, 1:], valid), pooled], dim=1)

    def summarise(self, vectors: Tensor, valid: Tensor) -> Tensor:
        """The mean token. CLS has no part in pre-training, so it would mean nothing yet."""
        if self.has_trained_transformer:
            vectors = self.backbone.transformer(vectors, valid)[:, 1:]
        return frame_means(vectors, valid)


class Autoencoder(Embedder):
    """With the decoder by which stages 1 and 2 reconstruct."""

    def __init__(self, settings: TFFSettings, shape: tuple[int, ...]) -> None:
        super().__init__(settings, shape, settings.pretrain_dropout)
        layout = self.backbone.layout
        assert not isinstance(layout, Patches)
        self.expansion = Dense(settings.width, layout.code_size)
        self.decoder = layout.decoder(settings.pretrain_dropout)

    def codes(self, batch: Windows, through_transformer: bool) -> Tensor:
        """(windows, frames, code size), for the decoder."""
        vectors = self.backbone.frame_vectors(batch)
        if through_transformer:
            vectors = self.backbone.transformer(vectors, batch.valid)[:, 1:]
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
