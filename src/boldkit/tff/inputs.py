"""From stored scans to the network's two channels, in a box cropped around the brain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from boldkit.storable import storable
from boldkit.study import Scan, Space

INTENSITY_QUANTILE = 0.8
_LARGEST_AMPLITUDE = 4.0
_KEPT_BYTES = 24_000_000

Window = tuple[Scan, int, int]


class Windows(NamedTuple):
    """A batch, as it travels to the device. The global channel is `mean + deviation * voxel`."""

    voxel: Tensor
    """(windows, frames, x, y, z) float16, with 0 outside the brain and in padding."""
    mean: Tensor
    """(windows, 1, x, y, z), as are the next two."""
    deviation: Tensor
    amplitude: Tensor
    """Each voxel's deviation, as a multiple of what is usual there."""
    valid: Tensor
    """(windows, frames), False for the padding of a short window."""

    def part(self, windows: slice, frames: slice = slice(None)) -> "Windows":
        static = (self.mean[windows], self.deviation[windows], self.amplitude[windows])
        return Windows(self.voxel[windows, frames], *static, self.valid[windows, frames])

    def to(self, device: torch.device) -> "Windows":
        return Windows(*(item.to(device) for item in self))

    def global_channel(self) -> Tensor:
        return torch.addcmul(self.mean, self.deviation, self.voxel.float())


@storable
@dataclass(frozen=True, eq=False)
class Box:
    """All that is learned about the training scans before the network: their mask, crop and usual noise."""

    space: Space
    corner: tuple[int, ...]
    size: tuple[int, ...]
    usual_deviation: np.ndarray
    """(voxels,) mean over scans of each voxel's deviation, relative to the scan's median."""

    @classmethod
    def learn(cls, scans: Sequence[Scan], space: Space, size: tuple[int, ...]) -> "Box":
        corner = space.indices.min(axis=0) - (np.array(size) - extent_of(space)) // 2
        stored = {scan.folder: scan for scan in scans}.values()
        usual = sum(_relative(space.view(scan).std) for scan in stored) / len(stored)
        return cls(space, tuple(corner.tolist()), size, np.asarray(usual, dtype=np.float32))

    @cached_property
    def _axes(self) -> list[int]:
        # Convolutions run along the last axis, which should not be one voxel long.
        return sorted(range(3), key=lambda axis: self.size[axis] > 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size, in the network's order of axes."""
        return tuple(self.size[axis] for axis in self._axes)

    @property
    def slice_axis(self) -> int:
        """The network's axis across which slices are cut: the axial one, unless the scan is another slice."""
        return 0 if self.shape[0] == 1 else 2

    @cached_property
    def mask(self) -> np.ndarray:
        mask = np.zeros(self.size, dtype=bool)
        mask[tuple((self.space.indices - self.corner).T)] = True
        return mask.reshape(self.shape)

    def read(self, windows: Sequence[Window]) -> Windows:
        longest = max(stop - start for _, start, stop in windows)
        voxel = np.zeros((len(windows), longest, *self.shape), dtype=np.float16)
        static = np.zeros((3, len(windows), 1, *self.shape), dtype=np.float32)
        valid = np.zeros((len(windows), longest), dtype=bool)
        for row, (scan, start, stop) in enumerate(windows):
            # Assigning through a mask copies whole runs of voxels, where indices would go one by one.
            for volume, frame in zip(voxel[row], self.space.view(scan).compact(start, stop), strict=False):
                volume[self.mask] = frame
            static[:, row, 0] = self._static_volumes(scan)
            valid[row, : stop - start] = True
        return Windows(*map(torch.from_numpy, (voxel, *static, valid)))

    def _static_volumes(self, scan: Scan) -> np.ndarray:
        """(3, x, y, z). On a small grid these take longer to make than a window to read, so some are kept."""
        if (volumes := self._kept.get(scan.folder)) is None:
            volumes = np.zeros((3, *self.shape), dtype=np.float32)
            for volume, values in zip(volumes, self.static_maps(scan), strict=True):
                volume[self.mask] = values
            if len(self._kept) * volumes.nbytes < _KEPT_BYTES:
                self._kept[scan.folder] = volumes
        return volumes

    @cached_property
    def _kept(self) -> dict[Path, np.ndarray]:
        return {}

    def static_maps(self, scan: Scan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(voxels,) `mean`, `deviation` and `amplitude`, as in `Windows`."""
        view = self.space.view(scan)
        mean, std, share = view.mean, view.std, view.overlap
        centred = (mean - mean.mean(dtype=np.float64).item() / share) * view.covered
        spread = float(np.sqrt((np.square(centred).mean() + np.square(std).mean()) / share)) or 1.0
        amplitude = _relative(std) / np.maximum(self.usual_deviation, 1e-3)
        return centred / spread, std / spread, np.minimum(amplitude, _LARGEST_AMPLITUDE)

    def intensity_thresholds(self, batch: Windows) -> Tensor:
        """(windows,) the quantile of |voxel channel| over each window's brain voxels."""
        n_voxels = len(self.space.voxels)
        thresholds = []
        for voxel, length in zip(batch.voxel.numpy(), batch.valid.sum(dim=1).tolist(), strict=True):
            # Without their sign, floats sort as their bits do. What lies outside the brain is 0: lowest.
            magnitudes = voxel.view(np.uint16).ravel() & 0x7FFF
            above = int((1 - INTENSITY_QUANTILE) * (length * n_voxels - 1) + 1e-6)
            magnitudes.partition(-1 - above)
            thresholds.append(max(magnitudes[-1 - above], 1))
        return torch.from_numpy(np.array(thresholds, dtype=np.uint16).view(np.float16))


def extent_of(space: Space) -> tuple[int, ...]:
    return tuple((np.ptp(space.indices, axis=0) + 1).tolist())


def _relative(std: np.ndarray) -> np.ndarray:
    # About a thousand voxels give the median well enough.
    sample = std[:: len(std) // 1000 + 1]
    varying = sample[sample > 0]
    return std / np.partition(varying, len(varying) // 2)[len(varying) // 2] if len(varying) else std
