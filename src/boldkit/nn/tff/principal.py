"""A closed-form start for the network: the frames' principal components, and their whitening in time."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from boldkit.linear.components import in_chunks, principal_components, time_whitening, varimax
from boldkit.nn.sampling import spread_windows
from boldkit.nn.tff.inference import in_batches
from boldkit.nn.tff.network import Autoencoder, Backbone, FrameEncoder, Masker
from boldkit.nn.tff.pooled import Gain
from boldkit.nn.tff.readouts import in_steps
from boldkit.nn.tff.settings import TFFSettings
from boldkit.study import Scan
from boldkit.training import Runtime

_MOST_FRAMES = 8_000
_FRAMES_IN_A_ROW = 4
_CHUNK_FRAMES = 1_024


@torch.no_grad()
def start_in_closed_form(
    network: Autoencoder,
    masker: Masker,
    settings: TFFSettings,
    scans: Sequence[Scan],
    runtime: Runtime,
    seed: int,
) -> None:
    """Set the linear maps around the transformer to what gradient descent would need long to find."""
    backbone = network.backbone.to(runtime.device).eval()
    # For a transformer whitening goes half way, since the weakest components are mostly noise.
    if inverse := project_on_components(backbone, masker, scans, runtime.device, seed, whiten=False):
        decoding, centre = inverse
        network.expansion.weight[:] = nn.functional.pad(decoding, (0, settings.width - decoding.shape[1]))
        network.expansion.bias[:] = centre
    whiten_time(backbone, masker, settings, scans, runtime.device, seed)


@torch.no_grad()
def whiten_time(
    backbone: Backbone,
    masker: Masker,
    settings: TFFSettings,
    scans: Sequence[Scan],
    device: torch.device,
    seed: int,
) -> None:
    """Set the transformer's whitening from these scans' windows, or their steps."""
    spans = spread_windows(scans, settings.span, _MOST_FRAMES * 2 // settings.window, seed)
    parts = (
        in_steps(backbone.frame_vectors(batch).cpu(), batch.valid.cpu(), settings.steps)
        for batch in in_batches(backbone.to(device), masker, spans, device)
    )
    backbone.transformer.whitening.copy_(time_whitening(parts, len(backbone.transformer.whitening)))
    backbone.cpu()


@torch.no_grad()
def project_on_components(
    backbone: FrameEncoder,
    masker: Masker,
    scans: Sequence[Scan],
    device: torch.device,
    seed: int,
    whiten: bool,
) -> tuple[Tensor, Tensor] | None:
    """Set the projection to the codes' principal components, rotated by varimax, and whitened or half so.

    Returns the (code size, components) matrix and the offset that undo it, if there is anything to project.
    """
    if not isinstance(backbone.projection, nn.Linear):
        return None
    rows, centre, count = components_of(backbone, masker, scans, device, seed, backbone.width)
    if not len(rows):  # nothing varies
        return None
    directions, spread = nn.functional.normalize(rows).T, rows.norm(dim=1) / count**0.5
    rotation = varimax(directions * spread)
    rotation = rotation[:, (spread.square() @ rotation.square()).argsort(descending=True)]
    # Whitened, a component holds what its region does not share with the others.
    scale = spread + 0.01 * spread.mean() + 1e-6
    if masker.unit and not whiten:  # maps are few, so their weak components are each one person's noise
        scale = spread.square().mean().sqrt()
    elif not whiten:
        scale = scale.sqrt() * (spread.square() / scale).mean().sqrt()
    set_projection(backbone, (directions / scale) @ rotation, centre)
    return (directions * scale) @ rotation, centre


def components_of(
    backbone: FrameEncoder, masker: Masker, scans: Sequence[Scan], device: torch.device, seed: int, count: int
) -> tuple[Tensor, Tensor, int]:
    """The codes' principal components, their centre, and how many frames those come from."""
    # Regions are few enough to afford more frames, which their weak components need.
    most = _MOST_FRAMES * (4 if backbone.layout.code_size <= _CHUNK_FRAMES else 1)
    spans = spread_windows(scans, _FRAMES_IN_A_ROW, most // _FRAMES_IN_A_ROW, seed)

    def codes() -> Iterator[Tensor]:
        for batch in in_batches(backbone, masker, spans, device):
            yield backbone.encoder(backbone.channels(batch))[batch.valid.flatten()].cpu()

    frames = sum(stop - start for _, start, stop in spans)
    sums = torch.stack([torch.stack([rows.sum(dim=0), rows.abs().sum(dim=0)]) for rows in codes()]).sum(dim=0)
    centre, used = sums[0] / frames, sums[1] > 0  # much of a volume's box lies outside the brain
    chunks = in_chunks(((rows - centre)[:, used] for rows in codes()), _CHUNK_FRAMES)
    found = principal_components(chunks, count, spare=2 * backbone.width) if used.any() else torch.zeros(0, 0)
    components = torch.zeros(len(found), len(used))
    components[:, used] = found
    return components, centre, frames


def set_projection(backbone: FrameEncoder, encoding: Tensor, centre: Tensor) -> None:
    """To (code size, up to width) weights of the centred codes."""
    assert isinstance(backbone.projection, nn.Linear)
    weight = nn.functional.pad(encoding, (0, backbone.width - encoding.shape[1])).T
    backbone.projection.weight.copy_(weight)
    backbone.projection.bias.zero_()
    if isinstance(backbone.encoder, Gain):
        backbone.encoder.centre.add_(centre.to(backbone.encoder.centre.device))
    else:
        backbone.projection.bias.copy_(-weight @ centre)
