"""From stored scans to the network's two channels, in a box cropped around the brain."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boldkit.geometry import Attribution, Volume
from boldkit.storable import storable
from boldkit.study import Scan, one_per_run

INTENSITY_QUANTILE = 0.8
LARGEST_AMPLITUDE = 4.0

Window = tuple[Scan, int, int]


class Packed(NamedTuple):
    """A batch as it travels to the device: brain voxels alone, and not yet normalised."""

    voxel: Tensor
    """(windows, frames, voxels) float16."""
    moments: Tensor
    """(windows, 2, voxels): each voxel's mean and deviation in its scan."""
    scaling: Tensor
    """(windows, 3), as in `Scaling`."""
    valid: Tensor


class Scaling(NamedTuple):
    """Of one scan, over its brain."""

    centre: float
    spread: float
    median_deviation: float


class Windows(NamedTuple):
    """A batch of volumes on the device. The global channel is `mean + deviation * voxel`."""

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

    def without_some(self, share: float) -> "Windows":
        """With a random share of the voxels silent for a whole window, and the others louder to match."""
        kept = (torch.rand_like(self.amplitude) >= share) / (1 - share)
        return self._replace(voxel=self.voxel * kept)

    def with_noise(self, most: float) -> "Windows":
        """With up to that much of another window added, backwards: noise that looks like the brain's own."""
        if not most:
            return self
        share = most * (2 * torch.rand_like(self.amplitude[:, :, :1, :1, :1]) - 1)
        voxel = self.voxel.float()  # under bf16, autocast refuses to promote float16
        noise = voxel.roll(1, dims=0).flip(1) * self.valid[:, :, None, None, None]
        return self._replace(voxel=torch.addcmul(voxel, share, noise) * (1 + share.square()).rsqrt())

    def global_channel(self) -> Tensor:
        return torch.addcmul(self.mean, self.deviation, self.voxel.float())


@storable
@dataclass(frozen=True, eq=False)
class VolumeMasker:
    """All that is learned about the training scans before the network: their mask, crop and usual noise."""

    space: Volume
    corner: tuple[int, ...]
    size: tuple[int, ...]
    usual_deviation: np.ndarray
    """(voxels,) mean over scans of each voxel's deviation, relative to the scan's median."""
    unit: float = 0.0
    """What activation maps are divided by. Other images are scaled each by itself."""

    @classmethod
    def learn(
        cls, scans: Sequence[Scan], space: Volume, size: tuple[int, ...], unit: float = 0.0
    ) -> "VolumeMasker":
        corner = space.indices.min(axis=0) - (np.array(size) - extent_of(space)) // 2
        stored = one_per_run(scans)
        deviations = (space.view(scan).std for scan in stored)
        usual = sum(std / median_deviation(std) for std in deviations) / len(stored)
        return cls(space, tuple(corner.tolist()), size, np.maximum(usual, 1e-3, dtype=np.float32), unit)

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

    def read(self, windows: Sequence[Window]) -> Packed:
        longest = max(stop - start for _, start, stop in windows)
        voxel = np.empty((len(windows), longest, len(self.space.voxels)), dtype=np.float16)
        moments = np.empty((len(windows), 2, voxel.shape[2]), dtype=np.float32)
        valid = np.zeros((len(windows), longest), dtype=bool)
        for row, (scan, start, stop) in enumerate(windows):
            view = self.space.view(scan)
            voxel[row, : stop - start], voxel[row, stop - start :] = view.compact(start, stop), 0
            moments[row, 0], moments[row, 1] = view.mean, view.std
            if not view.covered.all():
                moments[row, 0, ~view.covered] = self._scaling(scan).centre
            valid[row, : stop - start] = True
        scaling = np.array([self._scaling(scan) for scan, _, _ in windows], dtype=np.float32)
        return Packed(*map(torch.from_numpy, (voxel, moments, scaling, valid)))

    def unpack(self, batch: Packed, device: torch.device | None = None) -> Windows:
        """Normalise and fill the box, on the device, or else where the batch is."""
        voxel, moments, scaling, valid = (item.to(device or item.device) for item in batch)
        if voxel.device not in self._on_device:
            arrays = (np.flatnonzero(self.mask), self.usual_deviation)
            self._on_device[voxel.device] = [torch.from_numpy(array).to(voxel.device) for array in arrays]
        places, usual = self._on_device[voxel.device]
        (mean, std), (centre, spread, median) = moments.unbind(1), scaling.T[..., None]
        amplitude = (std / median / usual).clamp(max=LARGEST_AMPLITUDE)
        static = torch.stack([(mean - centre) / spread, std / spread, amplitude], dim=1)

        def volumes(values: Tensor) -> Tensor:
            filled = values.new_zeros(*values.shape[:2], self.mask.size)
            return filled.scatter_(2, places.expand_as(values), values).unflatten(2, self.shape)

        mean, deviation, amplitude = volumes(static).split(1, dim=1)
        return Windows(volumes(voxel), mean, deviation, amplitude, valid)

    def mean_image(self, scan: Scan) -> np.ndarray:
        """(voxels,) the global channel's mean over time."""
        view, (centre, spread, _) = self.space.view(scan), self._scaling(scan)
        return (view.mean - centre) * view.covered / spread

    def amplitude_image(self, scan: Scan) -> np.ndarray:
        """(voxels,) as in `Windows`."""
        relative = self.space.view(scan).std / self._scaling(scan).median_deviation
        return np.minimum(relative / self.usual_deviation, LARGEST_AMPLITUDE)

    def scores(self, scan: Scan) -> np.ndarray:
        """(frames, voxels) of the voxel channel."""
        return self.space.view(scan).normalised()

    def patches(self, most: int) -> np.ndarray:
        return self.space.patches(most)

    def to_brain(self, values: np.ndarray, scans: Sequence[Scan]) -> Attribution:
        return self.space.to_brain(values, scans)

    def _scaling(self, scan: Scan) -> Scaling:
        if scan.folder not in self._scalings:
            view = self.space.view(scan)
            mean, std = view.mean[view.covered], view.std[view.covered]
            spread = float(np.sqrt(mean.var(dtype=float) + np.square(std).mean(dtype=float))) or 1.0
            centre, spread = (0.0, self.unit) if self.unit else (float(mean.mean(dtype=float)), spread)
            self._scalings[scan.folder] = Scaling(centre, spread, median_deviation(std))
        return self._scalings[scan.folder]

    @cached_property
    def _scalings(self) -> dict[Path, Scaling]:
        return {}

    @cached_property
    def _on_device(self) -> dict[torch.device, list[Tensor]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        # A worker that receives the masker may have no such device.
        return {field.name: getattr(self, field.name) for field in fields(self)}


def intensity_thresholds(batch: Packed) -> Tensor:
    """(windows,) the quantile of |voxel channel| over each window's brain voxels."""
    thresholds = []
    for voxel, length in zip(batch.voxel.half().numpy(), batch.valid.sum(dim=1).tolist(), strict=True):
        # Without their sign, floats sort as their bits do.
        magnitudes = voxel[:length].view(np.uint16).ravel() & 0x7FFF
        above = int((1 - INTENSITY_QUANTILE) * (len(magnitudes) - 1) + 1e-6)
        magnitudes.partition(-1 - above)
        thresholds.append(max(magnitudes[-1 - above], 1))
    return torch.from_numpy(np.array(thresholds, dtype=np.uint16).view(np.float16))


def extent_of(space: Volume) -> tuple[int, ...]:
    return tuple((np.ptp(space.indices, axis=0) + 1).tolist())


def median_deviation(std: np.ndarray) -> float:
    varying = std[std > 0]
    return float(np.median(varying)) if len(varying) else 1.0
