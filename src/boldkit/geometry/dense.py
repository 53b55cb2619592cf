"""What volumes and surfaces share: some places of a grid, and any scan seen through them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse

from boldkit.errors import InputError
from boldkit.geometry.base import Attribution
from boldkit.study.scaling import relative
from boldkit.study.scan import Scan

MIN_OVERLAP = 0.5
_CHUNK_FRAMES = 64


@dataclass(frozen=True, eq=False)
class Dense:
    """The base of `Volume` and `Surface`: a mask whose every location is a column of its own."""

    grid: Any
    voxels: np.ndarray
    """Ascending flat, C-ordered positions on the grid."""

    def image(self, values: np.ndarray) -> Any:
        raise NotImplementedError

    def mixing(self, scan: Scan) -> sparse.csr_matrix:
        """(locations, the scan's) weights, for a scan on another grid."""
        raise NotImplementedError

    @property
    def n_locations(self) -> int:
        return len(self.voxels)

    def series(self, scans: Sequence[Scan], scaled: bool = False) -> Iterator[np.ndarray]:
        for _, parts in groupby(scans, lambda scan: scan.folder):
            view = None
            for scan in parts:
                view = view or View(self, scan.whole())
                scores = view.normalised(scan.start, scan.stop)
                yield scores * relative(view.std) if scaled else scores

    def signal(self, scan: Scan) -> np.ndarray:
        return self.view(scan).signal()

    def mean(self, scan: Scan) -> np.ndarray:
        return self.view(scan).mean

    def layout(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"grid": self.grid}, {"voxels": self.voxels}

    def to_brain(self, values: np.ndarray, scans: Sequence[Scan]) -> Attribution:
        return Attribution(self.image(values))

    def view(self, scan: Scan) -> "View":
        return _view(self, scan) if scan.copies is None else View(self, scan)  # a cache would keep the copies


class View:
    """A scan on a space's voxels, with the same readers as the scan. Voxels that it lacks read 0."""

    def __init__(self, space: Dense, scan: Scan) -> None:
        self.scan = scan
        self._columns: np.ndarray | None = None
        self._mixing: sparse.csr_matrix | None = None
        self.covered = np.ones(len(space.voxels), dtype=bool)
        if grid_of(scan) != space.grid:
            self._mixing = space.mixing(scan)
            self.covered = self._mixing.getnnz(axis=1) > 0
        elif not np.array_equal(scan.voxels, space.voxels):
            self._columns = np.searchsorted(scan.voxels, space.voxels).clip(max=len(scan.voxels) - 1)
            self.covered = scan.voxels[self._columns] == space.voxels

    @property
    def overlap(self) -> float:
        return float(self.covered.mean())

    @property
    def mean(self) -> np.ndarray:
        return self._project(self.scan.mean)

    @property
    def std(self) -> np.ndarray:
        return self._project(self.scan.std) if self._mixing is None else self._mixed_std

    def compact(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The z-scores as float16, possibly read-only: the cheapest form to copy to a device."""
        if self._mixing is None:
            return self._project(self.scan.stored[start:stop])
        return self.normalised(start, stop).astype(np.float16)

    def normalised(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        if self._mixing is None:
            return self.compact(start, stop).astype(np.float32)
        mixed = self._project(self.scan.normalised(start, stop) * self.scan.std)
        return np.divide(mixed, self.std, out=np.zeros_like(mixed), where=self.std > 0)

    def signal(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._project(self.scan.signal(start, stop))

    def uncleaned(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._project(self.scan.uncleaned(start, stop))

    def _project(self, values: np.ndarray) -> np.ndarray:
        if self._mixing is not None:
            return np.ascontiguousarray((self._mixing @ values.T).T)
        if self._columns is None:
            return values
        taken = np.take(values, self._columns, axis=-1)
        taken[..., ~self.covered] = 0
        return taken

    @cached_property
    def _mixed_std(self) -> np.ndarray:
        # Neighbours are correlated to an unknown degree, so their mixture's deviation has to be measured.
        whole = self.scan.whole()
        squares = np.zeros(len(self.covered))
        for start in range(0, whole.n_frames, _CHUNK_FRAMES):
            mixed = self._project(whole.normalised(start, start + _CHUNK_FRAMES) * whole.std)
            squares += np.square(mixed).sum(axis=0)
        return np.sqrt(squares / whole.n_frames).astype(np.float32)


_view = lru_cache(maxsize=64)(View)


def grid_of(scan: Scan) -> Any:
    if scan.grid is None:
        raise InputError(
            f"{scan.name} is a region series, with no voxel coordinates, and this model needs images. "
            "Give it images, or choose a model for regions, such as tangent."
        )
    return scan.grid
