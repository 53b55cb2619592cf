"""Reading any frames of any scan through a geometry, quickly and in little memory."""

import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.geometry.atlas import Atlas
from boldkit.geometry.base import Geometry
from boldkit.geometry.parcels import Parcels
from boldkit.geometry.spaces import learn_dense
from boldkit.study.scan import Scan
from boldkit.study.study import Study

_VALUES_AT_ONCE = 2**23
_LARGEST = 6e4  # that float16 holds


def learn_geometry(scans: Sequence[Scan], atlas: Atlas | None = None) -> Geometry:
    """The voxels of images, or else regions: the atlas's, or the columns of series."""
    return learn_dense(scans) if atlas is None and all(s.grid for s in scans) else Parcels.of(scans, atlas)


def spread_over(study: Study, n_frames: int) -> Study:
    """Scans from all over the study that hold about this many frames."""
    share = min(1.0, n_frames / sum(scan.n_frames for scan in study))
    return study[
        np.unique(np.linspace(0, len(study) - 1, max(2, round(share * len(study)))).round().astype(int))
    ]


class Frames:
    """Scans as `Geometry.series` gives them, each computed once into a scratch file.

    `pooling` is a (columns, locations) matrix that makes the columns that are kept.
    """

    def __init__(self, geometry: Geometry, scaled: bool = False, pooling: Any = None) -> None:
        self._recipe = geometry, scaled, pooling
        self._columns = geometry.n_locations if pooling is None else pooling.shape[0]
        self._stored: dict[Path, tuple[int, np.ndarray]] = {}
        self._file: Any = None
        self._owner, self._turn = 0, threading.Lock()

    def __reduce__(self) -> Any:
        return Frames, self._recipe

    def read(self, scan: Scan, start: int, stop: int, out: np.ndarray | None = None) -> np.ndarray:
        """(frames, columns) float16. Frames count from the sample's first."""
        out = np.empty((stop - start, self._columns), np.float16) if out is None else out
        with self._turn:
            offset = self._entry(scan)[0] + 2 * self._columns * (scan.start + start)
            # Unlike a memory map, reading keeps the file out of the process's memory.
            self._file.seek(offset)
            self._file.readinto(out.data)
        return out

    def deviation(self, scan: Scan) -> np.ndarray:
        """(columns,) over the whole stored scan."""
        with self._turn:
            return self._entry(scan)[1]

    def _entry(self, scan: Scan) -> tuple[int, np.ndarray]:
        if self._owner != os.getpid():  # a forked worker must not share its parent's place in the file
            self._file, self._stored, self._owner = tempfile.TemporaryFile(), {}, os.getpid()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        if scan.folder not in self._stored:
            (geometry, scaled, pooling), whole = self._recipe, scan.whole()
            first, squares = self._file.seek(0, os.SEEK_END), np.zeros(self._columns)
            for part in geometry.series(whole.parts(_VALUES_AT_ONCE // geometry.n_locations + 1), scaled):
                values = (part if pooling is None else (pooling @ part.T).T).clip(-_LARGEST, _LARGEST)
                squares += np.square(values).sum(axis=0)
                self._file.write(np.asarray(values, dtype=np.float16, order="C").data)
            self._stored[scan.folder] = first, np.sqrt(squares / whole.n_frames).astype(np.float32)
        return self._stored[scan.folder]
