"""The coordinates by which a table names a region."""

from functools import lru_cache

import numpy as np
import pandas as pd

from boldkit.geometry.atlas import Atlas
from boldkit.geometry.spaces import Space

_COLUMNS = ["x", "y", "z", "other_x", "other_y", "other_z"]
_LEAST_SHARE, _APART_MM = 0.2, 5.0


@lru_cache(maxsize=2)
def places_of(space: Space, atlas: Atlas) -> pd.DataFrame:
    """By label: `x, y, z`, and `other_x` and so on if some region has a second part."""
    labels = atlas.on(space.grid, space.voxels)
    members = pd.Series(labels).groupby(labels).indices
    table = pd.DataFrame(np.nan, [label for label in members if label], _COLUMNS)
    if space.coordinates is not None:
        table[:] = np.reshape(
            [_inner_points(space.coordinates[members[label]]) for label in table.index], (-1, 6)
        )
    return table.round(1) if table["other_x"].notna().any() else table[_COLUMNS[:3]].round(1)


def _inner_points(points: np.ndarray) -> np.ndarray:
    """(6,) of a region's (points, 3): the one nearest its centre, and NaN unless it has another part.

    The centre itself may lie outside it. A region with a part in each hemisphere gets the left one first.
    """
    parts = [points[points[:, 0] < 0], points[points[:, 0] > 0]]
    if not all(
        len(part) >= _LEAST_SHARE * len(points) and abs(part[:, 0].mean()) > _APART_MM for part in parts
    ):
        parts = [points]
    nearest = [part[np.linalg.norm(part - part.mean(axis=0), axis=1).argmin()] for part in parts]
    return np.concatenate([*nearest, np.full(3, np.nan)])[:6]
