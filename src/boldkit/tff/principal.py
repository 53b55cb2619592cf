"""A closed-form start for pre-training: the principal components of the frames' codes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.study import Scan
from boldkit.tff.inputs import Box
from boldkit.tff.network import Autoencoder
from boldkit.tff.sampling import fixed_batches
from boldkit.training import Runtime, seeded

_MOST_FRAMES = 8_000
_MOST_VALUES = 20_000_000


@torch.no_grad()
def start_from_principal_components(
    network: Autoencoder, box: Box, scans: Sequence[Scan], runtime: Runtime, seed: int
) -> None:
    """Set the linear maps around the bottleneck to what gradient descent would need long to find."""
    backbone = network.backbone.to(runtime.device).eval()
    if not isinstance(backbone.projection, nn.Linear):
        return
    length = 4
    wanted = min(_MOST_FRAMES, _MOST_VALUES // backbone.layout.code_size) // length
    batches = fixed_batches(scans, length, 1, most=-(-wanted // len(scans)))
    chosen = np.random.default_rng(seed).permutation(len(batches))[:wanted]
    codes = []
    for some in np.array_split(
        np.sort(chosen), -(-len(chosen) * length // backbone.frames_per_pass(runtime.device))
    ):
        batch = box.read(
            [(scans[position], start, stop) for i in some for position, start, stop in batches[i]]
        )
        frames = backbone.channels(box.unpack(batch, runtime.device))
        codes.append(backbone.encoder(frames).cpu()[batch.valid.flatten()])
    backbone.cpu()
    samples = torch.cat(codes)
    centre = samples.mean(dim=0)
    rank = min(backbone.width, *samples.shape)
    with seeded(seed):
        _, values, directions = torch.svd_lowrank(
            samples.sub_(centre), min(2 * rank, *samples.shape), niter=4
        )
    directions, spread = directions[:, :rank], values[:rank] / len(samples) ** 0.5
    rotation = _varimax(directions * spread)
    rotation = rotation[:, (spread.square() @ rotation.square()).argsort(descending=True)]
    # Whitened, so that a component holds what its region does not share with the others.
    scale = spread + 0.01 * spread.mean() + 1e-6
    encoding = (directions / scale) @ rotation
    backbone.projection.weight[:rank] = encoding.T
    backbone.projection.bias[:rank] = -centre @ encoding
    network.expansion.weight[:, :rank] = (directions * scale) @ rotation
    network.expansion.bias[:] = centre


def _varimax(loadings: Tensor) -> Tensor:
    """The rotation that makes each column large in few places, so that components resemble regions."""
    rotation = torch.eye(loadings.shape[1])
    for _ in range(40):
        rotated = loadings @ rotation
        left, _, right = torch.linalg.svd(loadings.T @ (rotated**3 - rotated * rotated.square().mean(dim=0)))
        rotation = left @ right
    return rotation
