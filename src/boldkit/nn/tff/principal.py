"""A closed-form start for pre-training: the principal components of the frames' codes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.nn.sampling import fixed_batches
from boldkit.nn.tff.inputs import Box, Window
from boldkit.nn.tff.network import Autoencoder, Backbone
from boldkit.progress import track
from boldkit.study import Scan
from boldkit.training import Runtime, on_device

_MOST_FRAMES = 8_000
_FRAMES_IN_A_ROW = 4
_PASSES = 5


@torch.no_grad()
def start_from_principal_components(
    network: Autoencoder, box: Box, scans: Sequence[Scan], runtime: Runtime, seed: int
) -> None:
    """Set the linear maps around the bottleneck to what gradient descent would need long to find."""
    backbone = network.backbone
    if not isinstance(backbone.projection, nn.Linear):
        return
    wanted = _MOST_FRAMES // _FRAMES_IN_A_ROW
    keys = [key for (key,) in fixed_batches(scans, _FRAMES_IN_A_ROW, 1, most=-(-wanted // len(scans)))]
    chosen = np.sort(np.random.default_rng(seed).permutation(len(keys))[:wanted])
    spans = [(scans[keys[i][0]], *keys[i][1:]) for i in chosen]
    count = sum(stop - start for _, start, stop in spans)
    rank = min(backbone.width, backbone.layout.code_size, max(count - 1, 1))
    backbone.to(runtime.device).eval()
    centre, directions, spread = _principal_components(
        lambda: _codes(backbone, box, spans, runtime), backbone.layout.code_size, rank, seed
    )
    backbone.cpu()
    rotation = _varimax(directions * spread)
    rotation = rotation[:, (spread.square() @ rotation.square()).argsort(descending=True)]
    # Whitened, so that a component holds what its region does not share with the others.
    scale = spread + 0.01 * spread.mean() + 1e-6
    encoding = (directions / scale) @ rotation
    backbone.projection.weight[:rank] = encoding.T
    backbone.projection.bias[:rank] = -centre @ encoding
    network.expansion.weight[:, :rank] = (directions * scale) @ rotation
    network.expansion.bias[:] = centre


def _codes(backbone: Backbone, box: Box, spans: list[Window], runtime: Runtime) -> Iterator[Tensor]:
    step = min(backbone.frames_per_pass(runtime.device), 256) // _FRAMES_IN_A_ROW
    parts = [spans[first : first + step] for first in range(0, len(spans), step)]
    for batch in on_device(box.read, parts, runtime.device):
        yield backbone.encoder(backbone.channels(box.unpack(batch)))[batch.valid.flatten()].cpu()


def _principal_components(
    batches: Callable[[], Iterator[Tensor]], size: int, rank: int, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, (size, rank) directions and their deviations, by subspace iteration over streamed rows."""
    product = torch.randn(size, min(2 * rank, size), generator=torch.Generator().manual_seed(seed))
    centre = next(batches()).mean(dim=0)
    for _ in track(range(_PASSES), "Principal components", _PASSES):
        basis = torch.linalg.qr(product).Q
        product, total, count = torch.zeros_like(basis), torch.zeros(size), 0
        for rows in batches():
            rows -= centre
            product.addmm_(rows.T, rows @ basis)
            total += rows.sum(dim=0)
            count += len(rows)
        shift = total / count
        product, centre = product / count - torch.outer(shift, shift @ basis), centre + shift
    variances, rotation = (part.flip(-1)[..., :rank] for part in torch.linalg.eigh(basis.T @ product))
    return centre, basis @ rotation, variances.clamp(min=0).sqrt()


def _varimax(loadings: Tensor) -> Tensor:
    """The rotation that makes each column large in few places, so that components resemble regions."""
    rotation = torch.eye(loadings.shape[1])
    for _ in range(40):
        rotated = loadings @ rotation
        left, _, right = torch.linalg.svd(loadings.T @ (rotated**3 - rotated * rotated.square().mean(dim=0)))
        rotation = left @ right
    return rotation
