"""Running a trained network over whole scans."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from boldkit.nn.sampling import spread_windows
from boldkit.nn.tff.inputs import Window, Windows
from boldkit.nn.tff.network import Backbone, Embedder, FrameEncoder, Masker
from boldkit.nn.tff.readouts import Readout
from boldkit.nn.tff.settings import EncoderSettings
from boldkit.storable import storable
from boldkit.study import Scan, windows
from boldkit.training import Runtime, load_weights, on_device, seeded

Module = TypeVar("Module", bound=torch.nn.Module)

_WINDOWS_AT_ONCE, _FRAMES_TO_SETTLE = 64, 20_000
_MIN_FRAMES_READ, _FRAMES_AT_ONCE = 16, 2048


def restored(build: Callable[[], Module], weights: Mapping[str, np.ndarray]) -> Module:
    """The frozen network that `build` makes, with those of the weights that it has a place for."""
    # Drawing the paper's 100 million starting weights takes longer than predicting a short scan.
    with torch.device("meta"):
        network = build()
    tensors = {
        name: torch.from_numpy(np.require(weights[name], requirements="W")) for name in network.state_dict()
    }
    network.load_state_dict(tensors, assign=True)
    return network.eval().requires_grad_(False)


@storable
@dataclass(frozen=True, eq=False)
class FittedEncoder:
    """All that turns a scan's frames into vectors."""

    masker: Masker
    settings: EncoderSettings
    weights: dict[str, np.ndarray]

    def module(self) -> FrameEncoder:
        with seeded(0):  # which leaves the user's generator as it was
            encoder = FrameEncoder(self.settings, self.masker.shape)
        load_weights(encoder, {name: np.array(self.weights[name]) for name in encoder.state_dict()})
        return encoder.eval().requires_grad_(False)


def frame_vectors(encoder: FrameEncoder | Embedder, masker: Masker, scan: Scan, runtime: Runtime) -> Tensor:
    """(frames, width). Each frame is encoded once, however many windows hold it."""
    step = max(encoder.frames_per_pass(runtime.device), _MIN_FRAMES_READ)
    parts = [[(scan, start, min(start + step, scan.n_frames))] for start in range(0, scan.n_frames, step)]
    return torch.cat(
        [
            encoder.frame_vectors(masker.unpack(batch))[0]
            for batch in on_device(masker.read, parts, runtime.device)
        ]
    )


def over_windows(
    read: Callable[[Tensor, Tensor], Tensor], vectors: Tensor, scan: Scan, window: int, stride: int
) -> Tensor:
    """What `read(vectors, valid)` makes of each of the scan's windows."""
    spans = windows(scan, window, stride)
    results = []
    for first in range(0, len(spans), _WINDOWS_AT_ONCE):
        cut = [vectors[start:stop] for start, stop in spans[first : first + _WINDOWS_AT_ONCE]]
        valid = pad_sequence([part.new_ones(len(part), dtype=torch.bool) for part in cut], batch_first=True)
        results.append(read(pad_sequence(cut, batch_first=True), valid))
    return torch.cat(results)


def mean_image(masker: Masker, scan: Scan, device: torch.device) -> Tensor:
    """(1, 1, x, y, z), as in `Windows`."""
    image = np.zeros(masker.shape, np.float32)
    image[masker.mask] = masker.mean_image(scan)
    return torch.from_numpy(image).to(device)[None, None]


def in_batches(
    encoder: FrameEncoder, masker: Masker, spans: Sequence[Window], device: torch.device
) -> Iterator[Windows]:
    """These windows, in order, as many at a time as suits the encoder."""
    frames = min(encoder.frames_per_pass(device), _FRAMES_AT_ONCE)
    step = max(frames // max(stop - start for _, start, stop in spans), 1)
    parts = [spans[first : first + step] for first in range(0, len(spans), step)]
    return map(masker.unpack, on_device(masker.read, parts, device))


@torch.no_grad()
def settle_products(
    readout: Readout,
    backbone: Backbone,
    masker: Masker,
    scans: Sequence[Scan],
    device: torch.device,
    seed: int,
) -> None:
    spans = spread_windows(scans, window := readout.settings.window, _FRAMES_TO_SETTLE // window, seed)
    series = [
        backbone.transformer.in_time(backbone.forward_features(batch)[:, 1:])[batch.valid]
        for batch in in_batches(backbone, masker, spans, device)
    ]
    readout.settle(torch.cat(series))
