"""Where a scan's columns lie. A model sees frames × locations, and asks its geometry for the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from boldkit.study.scan import Scan

LEVEL = 0.05
"""Of the test of a map."""
TEST_COLUMNS = ["measure", "effect", "difference", "p_adjusted"]
"""What that test adds to a map's tables."""


@dataclass(frozen=True)
class Attribution:
    """Values in the brain, such as where a model's predictions come from.

    `image` is a map, or None for region series without an atlas. `regions` (`region, importance`) and `edges`
    (`region, other, importance`) are tables, where there are regions.
    """

    image: Any
    regions: pd.DataFrame | None = None
    edges: pd.DataFrame | None = None
    signed: Mapping[str, "Attribution"] = field(default_factory=dict, kw_only=True)
    """For each class, or for a regression's "prediction": what is higher, or lower, as it rises."""
    effect: Any = field(default=None, kw_only=True)
    p_adjusted: Any = field(default=None, kw_only=True)
    """Images, where the map was tested. The tables then have columns of these names."""

    @property
    def networks(self) -> pd.DataFrame | None:
        """The regions' mean importance in each network that the atlas names, and how many are significant."""
        if self.regions is None or "network" not in self.regions:
            return None
        by_network = self.regions.groupby("network")
        table = by_network["importance"].agg(regions="size", importance="mean")
        if "p_adjusted" in self.regions:
            table["significant"] = by_network["p_adjusted"].agg(lambda p: (p <= LEVEL).sum())
        return table.sort_values("importance", ascending=False).reset_index()

    @property
    def patterns(self) -> pd.DataFrame | None:
        """`region`, and the signed map's value there for each class."""
        return self._side_by_side("regions", ["region"])

    @property
    def edge_patterns(self) -> pd.DataFrame | None:
        return self._side_by_side("edges", ["region", "other"])

    def _side_by_side(self, part: str, keys: list[str]) -> pd.DataFrame | None:
        tables = {name: getattr(signed, part) for name, signed in self.signed.items()}
        if not tables or any(table is None for table in (getattr(self, part), *tables.values())):
            return None
        columns = {
            name + "_" * (name in keys): table.set_index(keys)["importance"] for name, table in tables.items()
        }
        return getattr(self, part)[keys].join(pd.DataFrame(columns), on=keys)


class Geometry(Protocol):
    """Learned from the training scans, and then the same for every scan."""

    @property
    def n_locations(self) -> int: ...

    @property
    def coordinates(self) -> Any:
        """(locations, 3) places in millimetres, or None if they are not known."""

    @property
    def positions(self) -> Any:
        """The same, laid out so that the distance between two is that within the tissue."""

    def view(self, scan: Scan) -> Any:
        """One scan's `mean`, `std`, `covered`, and readers of its frames, at these locations."""

    def image(self, values: np.ndarray) -> Any:
        """(locations,) or (maps, locations) values, in the form that such data are stored in."""

    def check(self, scans: Sequence[Scan]) -> object:
        """Refuse the scans that do not fit."""

    def series(self, scans: Sequence[Scan], scaled: bool = False) -> Iterator[np.ndarray]:
        """Each sample's (frames, locations) float32, z-scored over its whole scan. Empty locations read 0.

        If `scaled`, locations keep their amplitudes, in units of the scan's median one.
        """

    def signal(self, scan: Scan) -> np.ndarray:
        """(frames, locations) in the scan's own units, with its mean."""

    def mean(self, scan: Scan) -> np.ndarray:
        """(locations,) over the whole stored scan."""

    def patches(self, most: int, scans: Sequence[Scan] = ()) -> np.ndarray:
        """(locations,) numbers from 0, which join neighbours until about `most` groups are left."""

    def layout(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The fields and stored arrays of a scan whose columns are these locations."""

    def to_brain(self, values: np.ndarray, scans: Sequence[Scan]) -> Attribution:
        """(locations,) values as a map and a table, in the form that suits these scans."""
