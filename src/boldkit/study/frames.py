"""Reading any frames of any scan through a geometry, quickly and in little memory."""

import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from boldkit.study.atlas import Atlas
from boldkit.study.geometry import Geometry
from boldkit.study.parcels import Parcels
from boldkit.study.scan import Scan
from boldkit.study.volume import Volume

_VALUES_AT_ONCE = 2**23


def learn_geometry(scans: Sequence[Scan], atlas: Atlas | None = None) -> Geometry:
    """The voxels of images, or else regions: the atlas's, or the columns of series."""
    return Volume.learn(scans) if atlas is None and all(s.grid for s in scans) else Parcels.of(scans, atlas)


class Frames:
    """The stored scans of some samples as `Geometry.series` gives them, computed once into a scratch file.

    `reduce` maps (frames, locations) to the columns that are kept.
    """

    def __init__(
        self,
        geometry: Geometry,
        scans: Sequence[Scan],
        scaled: bool = False,
        reduce: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self._first: dict[Path, int] = {}
        count = 0
        with tempfile.NamedTemporaryFile(prefix="boldkit-", delete=False) as file:
            self._path = Path(file.name)
            weakref.finalize(self, self._path.unlink, missing_ok=True)
            for whole in {scan.folder: scan.whole() for scan in scans}.values():
                self._first[whole.folder], count = count, count + whole.n_frames
                for part in geometry.series(whole.parts(_VALUES_AT_ONCE // geometry.n_locations + 1), scaled):
                    values = np.asarray(reduce(part), dtype=np.float32, order="C")
                    file.write(values.data)
        self.n_columns: int = values.shape[1]

    def read(self, scan: Scan, start: int, stop: int) -> np.ndarray:
        """(frames, columns) float32. Frames count from the sample's first, and may lie before or after it."""
        return self.read_many([(scan, start, stop)])[0]

    def read_many(self, spans: Sequence[tuple[Scan, int, int]]) -> list[np.ndarray]:
        parts = [np.empty((stop - start, self.n_columns), np.float32) for _, start, stop in spans]
        # Unlike a memory map, reading keeps the file out of the process's memory, and none stays open.
        with self._path.open("rb", buffering=0) as file:
            for (scan, start, _), part in zip(spans, parts, strict=True):
                file.seek(4 * self.n_columns * (self._first[scan.folder] + scan.start + start))
                file.readinto(part.data)
        return parts
