"""The default encoder's input: regions, or voxels pooled into small cells, as one row of locations."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from boldkit.geometry import Attribution, Geometry
from boldkit.geometry.frames import Frames
from boldkit.nn.tff.inputs import LARGEST_AMPLITUDE, Packed, Window, Windows, median_deviation
from boldkit.storable import storable
from boldkit.study import Scan, one_per_run

MOST_CELLS = 4_000


@storable
@dataclass(frozen=True, eq=False)
class PooledMasker:
    """Reads any scan as (frames, cells) z-scores, with the mask and pooling of the training scans."""

    space: Geometry
    cell_of: np.ndarray
    """(locations,) numbers of their cells."""
    usual_deviation: np.ndarray
    """(cells,) mean over the training scans of each cell's deviation, relative to the scan's median."""
    unit: float = 0.0
    """What activation maps are divided by. Other images are scaled each by itself."""

    @classmethod
    def learn(cls, scans: Sequence[Scan], space: Geometry, unit: float = 0.0) -> "PooledMasker":
        cell_of = space.patches(MOST_CELLS, scans)
        masker = cls(space, cell_of, np.zeros(cell_of.max() + 1, np.float32), unit)
        stored = one_per_run(scans)
        deviations = (masker._frames.deviation(scan) for scan in stored)
        usual = sum(std / median_deviation(std) for std in deviations) / len(stored)
        masker.usual_deviation[:] = np.maximum(usual, 1e-3)
        return masker

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, 1, len(self.usual_deviation)

    @property
    def mask(self) -> np.ndarray:
        return np.ones(self.shape, dtype=bool)

    def read(self, windows: Sequence[Window]) -> Packed:
        """`moments` holds the mean, the deviation and the amplitude, and `scaling` what makes z-scores."""
        lengths = np.array([stop - start for _, start, stop in windows])
        voxel = np.zeros((len(windows), lengths.max(), self.shape[2]), dtype=np.float16)
        for row, (scan, start, stop) in zip(voxel, windows, strict=True):
            self._frames.read(scan, start, stop, row[: stop - start])
        static = np.array([self._static(scan) for scan, _, _ in windows])
        valid = np.arange(lengths.max()) < lengths[:, None]
        scores = torch.from_numpy(voxel).float().mul_(torch.from_numpy(static[:, 3:]))
        return Packed(scores, torch.from_numpy(static[:, :3]), torch.empty(0), torch.from_numpy(valid))

    def unpack(self, batch: Packed, device: torch.device | None = None) -> Windows:
        voxel, moments, _, valid = (item.to(device or item.device) for item in batch)
        mean, deviation, amplitude = moments[:, :, None, None].split(1, dim=1)
        return Windows(voxel[:, :, None, None], mean, deviation, amplitude, valid)

    def mean_image(self, scan: Scan) -> np.ndarray:
        return np.asarray(self._static(scan)[0])

    def amplitude_image(self, scan: Scan) -> np.ndarray:
        return np.asarray(self._static(scan)[2])

    def scores(self, scan: Scan) -> np.ndarray:
        return np.asarray(self._frames.read(scan, 0, scan.n_frames) * self._static(scan)[3])

    def patches(self, most: int) -> np.ndarray:
        return np.arange(self.shape[2])

    def to_brain(self, values: np.ndarray, scans: Sequence[Scan]) -> Attribution:
        return self.space.to_brain(values[self.cell_of], scans)

    def _static(self, scan: Scan) -> np.ndarray:
        if scan.folder not in self._statics:
            std, mean = self._frames.deviation(scan), self.space.mean(scan)
            covered = np.bincount(self.cell_of, mean != 0)
            mean = np.bincount(self.cell_of, mean) / np.maximum(covered, 1)
            centre, spread = (mean[covered > 0].mean(), mean[covered > 0].std()) if covered.any() else (0, 0)
            scan_deviation = median_deviation(np.asarray(scan.std))
            spread = float(np.hypot(spread, scan_deviation if std.any() else 0)) or 1.0
            centre, spread = (0, self.unit) if self.unit else (centre, spread)
            self._statics[scan.folder] = np.array(
                [
                    (mean - centre) * (covered > 0) / spread,
                    std * scan_deviation / spread,
                    np.minimum(std / median_deviation(std) / self.usual_deviation, LARGEST_AMPLITUDE),
                    np.divide(1, std, out=np.zeros_like(std), where=std > 1e-4),
                ],
                dtype=np.float32,
            )
        return self._statics[scan.folder]

    @cached_property
    def _frames(self) -> Frames:
        sizes, places = np.bincount(self.cell_of), np.arange(len(self.cell_of))
        pooling = sparse.csr_matrix((1 / sizes[self.cell_of], (self.cell_of, places)), dtype=np.float32)
        return Frames(self.space, True, pooling if sizes.max() > 1 else None)

    @cached_property
    def _statics(self) -> dict[Path, np.ndarray]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True)
class Row:
    """The layout of the linear encoder, whose code is the cells themselves."""

    shape: tuple[int, ...]

    @property
    def code_size(self) -> int:
        return self.shape[2]

    @property
    def activations(self) -> int:
        return 3 * self.shape[2]

    def encoder(self, inputs: int, dropout: float) -> nn.Module:
        return Gain(self.code_size)

    def decoder(self, dropout: float) -> nn.Module:
        return nn.Unflatten(1, self.shape)


class Gain(nn.Module):
    """A weight for each cell, by which fine-tuning can attend to some before the projection mixes them."""

    centre: Tensor

    def __init__(self, cells: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(cells))
        self.register_buffer("centre", torch.zeros(cells))

    def forward(self, frames: Tensor) -> Tensor:
        """(frames, 1, 1, 1, cells) to (frames, cells)."""
        return (frames.flatten(1) - self.centre) * self.gain
