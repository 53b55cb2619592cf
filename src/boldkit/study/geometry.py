"""Where a scan's columns lie. A model sees frames × locations, and asks its geometry for the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import nibabel as nib
import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from boldkit.study.scan import Scan


@dataclass(frozen=True)
class Attribution:
    """Values in the brain, such as where a model's predictions come from.

    `image` is a map, or None for region series without an atlas. `regions` (`region, importance`) and `edges`
    (`region, other, importance`) are tables, where there are regions.
    """

    image: nib.Nifti1Image | None
    regions: pd.DataFrame | None = None
    edges: pd.DataFrame | None = None


class Geometry(Protocol):
    """Learned from the training scans, and then the same for every scan."""

    @property
    def n_locations(self) -> int: ...

    def check(self, scans: Sequence["Scan"]) -> object:
        """Refuse the scans that do not fit."""

    def series(self, scans: Sequence["Scan"], scaled: bool = False) -> Iterator[np.ndarray]:
        """Each sample's (frames, locations) float32, z-scored over its whole scan. Empty locations read 0.

        If `scaled`, locations keep their amplitudes, in units of the scan's median one.
        """

    def signal(self, scan: "Scan") -> np.ndarray:
        """(frames, locations) in the scan's own units, with its mean."""

    def mean(self, scan: "Scan") -> np.ndarray:
        """(locations,) over the whole stored scan."""

    def patches(self, most: int) -> np.ndarray:
        """(locations,) numbers from 0, which join neighbours until about `most` groups are left."""

    def to_brain(self, values: np.ndarray, scans: Sequence["Scan"]) -> Attribution:
        """(locations,) values as a map and a table, in the form that suits these scans."""


def standardised(series: np.ndarray) -> np.ndarray:
    """(frames, locations) z-scores, which are 0 where a location never changes."""
    centred = series - series.mean(axis=0, dtype=np.float64)
    spread = centred.std(axis=0)
    return np.divide(centred, spread, out=np.zeros_like(centred), where=spread > 1e-9 * spread.max())


def relative(spread: np.ndarray) -> np.ndarray:
    """(locations,) standard deviations, in units of the median among those that vary."""
    return np.asarray(spread / np.median(spread[spread > 0])) if spread.any() else spread
