"""Altered copies of scans, in a temporary folder that lasts as long as any of them."""

import tempfile
import weakref
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.geometry.base import Geometry
from boldkit.study.scan import Scan
from boldkit.study.store import remove_scans


class Copies:
    """Scans whose frames were changed, as by removing confounds, kept apart from the originals."""

    def __init__(self, maker: object) -> None:
        self.maker, self._numbers = maker, count()
        self._folder = Path(tempfile.mkdtemp(prefix="boldkit-"))
        weakref.finalize(self, remove_scans, self._folder)

    def __reduce__(self) -> Any:
        return type(None), ()  # another process only borrows the files

    def on_geometry(
        self, scan: Scan, geometry: Geometry, frames: np.ndarray, mean: np.ndarray, std: np.ndarray
    ) -> dict[str, Any]:
        """Store (frames, locations) z-scores in place of a whole scan's. Returns the fields that change."""
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        fields, arrays = geometry.layout()
        arrays |= {"frames": frames.astype(np.float16), "frame_numbers": scan.frame_numbers}
        arrays |= {"removed_series": scan.removed_series}
        arrays |= {"seconds": scan.times - scan.start_time} if scan.is_uneven else {}
        for name, array in (arrays | {"mean": mean.astype("f"), "std": std.astype("f")}).items():
            np.save(folder / f"{name}.npy", array)
        return fields | {"folder": folder, "copies": self}
