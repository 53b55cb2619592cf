"""Scans as the factor models read them: scaled, in the kernel's order, and cut into sequences."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldkit.errors import InputError
from boldkit.factors.kernel import Frames, Kernel
from boldkit.factors.settings import Scaling
from boldkit.geometry import Parcels
from boldkit.study import Scan

CHUNK_FRAMES = 256


class ScaledScan:
    """A scan less its `centre` (each voxel's mean, or one mean for all), over one `scale` for all voxels."""

    scale: Any

    def __init__(self, scan: Scan, kernel: Kernel, scaling: Scaling) -> None:
        self.scan, self.kernel, self.scaling = scan, kernel, scaling
        self.view = kernel.space.view(scan)
        mean, std, covered = self.view.mean, self.view.std, self.view.covered
        if isinstance(kernel.space, Parcels) and scaling == "voxel" and covered.any():
            # Regions differ in amplitude mostly through their size, so each is z-scored.
            self.centre, self.scale = mean, std
            self.gain, self.offset = torch.from_numpy(covered[kernel.order]).float(), torch.zeros(len(mean))
            return
        self.centre = mean.copy() if scaling == "voxel" else covered * mean[covered].mean()
        self.scale = float(np.sqrt(np.mean((std**2 + (mean - self.centre) ** 2)[covered], dtype=float)))
        if not self.scale > 0:
            raise InputError(f"{scan.name} does not vary over time in the model's voxels. Leave it out.")
        self.gain = torch.from_numpy((std / self.scale)[kernel.order])
        self.offset = torch.from_numpy(((mean - self.centre) / self.scale)[kernel.order])

    def rows(self, start: int = 0, stop: int | None = None) -> Tensor:
        """(frames, voxels) float32."""
        stored = self.view.compact(start, stop)
        # numpy owns the memory: freed, torch's aligned blocks leave holes that the next scan's do not fit.
        values = torch.from_numpy(np.empty(stored.shape, dtype=np.float32))
        values.copy_(torch.from_numpy(np.take(stored, self.kernel.order, axis=1, mode="clip")))
        return values.mul_(self.gain).add_(self.offset)

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[Tensor]:
        stop = self.scan.n_frames if stop is None else stop
        for first in range(start, stop, CHUNK_FRAMES):
            yield self.rows(first, min(first + CHUNK_FRAMES, stop))

    def products(self, shapes: Tensor, start: int = 0, stop: int | None = None) -> tuple[Tensor, ...]:
        """Y Fᵀ (frames, factors), F Fᵀ, and each frame's sum of squares, in float64."""
        projections, energies = [], []
        for rows in self.chunks(start, stop):
            projected, gram = self.kernel.products(Frames(rows[None]), shapes[None].float())
            projections.append(projected[0])
            energies.append(rows.square_().sum(1))
        return torch.cat(projections).double(), gram[0].double(), torch.cat(energies).double()

    def restore(self, rows: Tensor) -> np.ndarray:
        """Scaled (frames, voxels) back in the scan's own units and the space's order."""
        return in_space_order(self.kernel, rows) * self.scale + self.centre


def in_space_order(kernel: Kernel, rows: Tensor) -> np.ndarray:
    values = np.empty(rows.shape, dtype=np.float32)
    values[..., kernel.order] = rows.numpy()
    return values


def longest_stretch(scan: Scan) -> int:
    return max(stop - start for start, stop in scan.segments())


def sequence_starts(scan: Scan, length: int) -> list[int]:
    """Where whole sequences begin. They neither overlap nor span a scrubbed frame."""
    return [first for start, stop in scan.segments() for first in range(start, stop - length + 1, length)]


def covering_sequences(scan: Scan, length: int) -> list[tuple[int, int]]:
    """(start, stop) of sequences that hold every frame: the last of a stretch takes what is left over."""
    spans: list[tuple[int, int]] = []
    for start, stop in scan.segments():
        starts = list(range(start, max(stop - length, start) + 1, length))
        spans += zip(starts, [*starts[1:], stop], strict=True)
    return spans


def check_lengths(scans: Sequence[Scan], length: int) -> None:
    short = [scan for scan in scans if longest_stretch(scan) < length]
    if short:
        worst = min(short, key=longest_stretch)
        others = f" So are {len(short) - 1} more scans." if len(short) > 1 else ""
        raise InputError(
            f"{worst.name} is shorter than a sequence: it has {longest_stretch(worst)} frames in a row, and "
            f"sequence_length is {length}.{others} Lower it with --set, or leave the short scans out."
        )
