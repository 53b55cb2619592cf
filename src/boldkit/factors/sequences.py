"""The training scans, cut into sequences of one length and read a minibatch at a time."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from boldkit.factors.kernel import Frames, Kernel
from boldkit.factors.pooled import WeightMoments, fit_pooled
from boldkit.factors.refine import Solution
from boldkit.factors.scaled import ScaledScan, Scaling, sequence_starts
from boldkit.factors.settings import FactorSettings
from boldkit.study import Study

_START_FRAMES = 3000


class Sequences:
    """A study as the list of its sequences, which are read from disk when they are needed."""

    def __init__(self, study: Study, kernel: Kernel, scaling: Scaling, length: int) -> None:
        self.study, self.kernel, self.scaling, self.length = study, kernel, scaling, length
        self.places = [
            (index, start) for index, scan in enumerate(study) for start in sequence_starts(scan, length)
        ]
        self.energies = torch.empty(len(self))
        # Each scan's gain and offset wait on disk, so that memory does not grow with the study.
        with tempfile.TemporaryFile() as file:
            for scan in study:
                scaled = ScaledScan(scan, kernel, scaling)
                file.write(torch.stack([scaled.gain, scaled.offset]).float().numpy().data)
            file.flush()
            self._scalings = np.memmap(file, np.float32, "r", shape=(len(study), 2, kernel.n_voxels))
        for key, rows in enumerate(self.rows(range(len(self)))):
            self.energies[key] = rows.square_().sum()

    def __len__(self) -> int:
        return len(self.places)

    def parts(self, keys: Sequence[int]) -> Iterator[tuple[ScaledScan, int]]:
        """The scan and first frame of each sequence."""
        for index, places in groupby((self.places[key] for key in keys), lambda place: place[0]):
            scaled = ScaledScan(self.study[index], self.kernel, self.scaling)
            yield from ((scaled, start) for _, start in places)

    def batch(self, keys: Sequence[int]) -> Frames:
        """Left in float16, for the kernel to scale tile by tile."""
        places = [self.places[key] for key in keys]
        values = np.empty((len(keys), self.length, self.kernel.n_voxels), dtype=np.float16)

        def read(place: tuple[int, int], out: np.ndarray) -> None:
            index, start = place
            stored = self.kernel.space.view(self.study[index]).compact(start, start + self.length)
            # "clip" only spares numpy a buffer: every position is in range.
            np.take(stored, self.kernel.order, axis=1, out=out, mode="clip")

        with ThreadPoolExecutor(torch.get_num_threads()) as readers:
            list(readers.map(read, places, values))
        gain, offset = torch.from_numpy(self._scalings[[index for index, _ in places]]).unbind(1)
        return Frames(torch.from_numpy(values), gain, offset if self.scaling == "scan" else None)

    def rows(self, keys: Sequence[int]) -> Iterator[Tensor]:
        return (scaled.rows(start, start + self.length) for scaled, start in self.parts(keys))

    def spread_out(self, n_frames: int) -> list[int]:
        """Sequences from all over the study that hold about this many frames."""
        count = min(len(self), math.ceil(n_frames / self.length))
        return sorted(torch.randperm(len(self))[:count].tolist())

    def pooled(self, settings: FactorSettings) -> tuple[Solution, WeightMoments]:
        """A TFA of a sample of the sequences."""
        keys = self.spread_out(_START_FRAMES)
        groups = np.array_split(keys, min(len(keys), math.ceil(len(keys) * self.length / 150)))
        return fit_pooled(
            self.kernel, lambda: (torch.cat([*self.rows(group.tolist())]) for group in groups), settings
        )
