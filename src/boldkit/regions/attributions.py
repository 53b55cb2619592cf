"""From the importance of edges, regions or components to tables and a map of the brain."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from nilearn.image import new_img_like, resample_to_img

from boldkit.errors import warn
from boldkit.estimator import Attribution
from boldkit.regions.atlas import Regions
from boldkit.study import Space, Study

# A region's few strongest edges should outweigh the noise in all its others.
_EDGE_POWER = 4
# A region fades by this share towards its rim, so that a map peaks at a centre and not in a corner.
_FADE = 0.1


def of_edges(strength: np.ndarray) -> np.ndarray:
    """(regions,) importance from that of the edges, which are ordered as `connectomes.edges` gives them."""
    count = round((1 + np.sqrt(1 + 8 * len(strength))) / 2)
    powers = np.asarray(strength, dtype=float) ** _EDGE_POWER
    return sum(np.bincount(ends, powers, count) for ends in np.tril_indices(count, -1)) ** (1 / _EDGE_POWER)


def on_regions(
    regions: Regions, study: Study, importance: np.ndarray, edges: np.ndarray | None = None
) -> Attribution:
    """The map is on the scans' grid, or on the atlas's where they are series."""
    table = pd.DataFrame({"region": regions.labels, "importance": importance})
    edge_table = None if edges is None else _edge_table(regions.labels, edges)
    atlas, labels = regions.atlas, regions.atlas_labels()
    if atlas is not None and labels is None:
        warn(
            f"The series' {len(regions.labels)} columns are not the atlas's {len(atlas.labels)} labels, "
            "so there is no map. Give the series a header of the atlas's labels, and fit again."
        )
    if atlas is None or labels is None:
        return Attribution(None, table, edge_table)
    images = [scan for scan in study if scan.grid]
    space = Space.learn(images) if images else Space(atlas.grid, np.flatnonzero(atlas.volume))
    found = atlas.at(space.coordinates)
    values, centres = np.zeros(len(found)), np.full((len(labels), 3), np.nan)
    for row, label in enumerate(labels):
        if len(inside := np.flatnonzero(found == label)):
            centres[row] = space.coordinates[inside].mean(axis=0)
            distances = np.linalg.norm(space.coordinates[inside] - centres[row], axis=1)
            distances -= distances.min()
            values[inside] = importance[row] * (1 - _FADE * distances / (distances.max() or 1.0))
    table[["x", "y", "z"]] = centres
    return Attribution(space.image(values), table, edge_table)


def on_components(space: Space, maps: np.ndarray, names: Sequence[str], edges: np.ndarray) -> Attribution:
    """Each voxel takes the highest of the (components, voxels) maps, each as tall as its importance."""
    importance, heights = of_edges(edges), np.abs(maps)
    table = pd.DataFrame({"region": names, "importance": importance})
    table[["x", "y", "z"]] = space.coordinates[heights.argmax(axis=1)]
    heights *= (importance / np.maximum(heights.max(axis=1), 1e-30))[:, None]
    return Attribution(space.image(heights.max(axis=0)), table, _edge_table(names, edges))


def blended(parts: Sequence[Attribution], weights: Sequence[float]) -> Attribution:
    """A weighted sum of attributions, each scaled to a peak of 1. They must share their regions."""

    def blend(arrays: dict[int, np.ndarray]) -> np.ndarray:
        return np.sum([weights[i] * array / (array.max() or 1.0) for i, array in arrays.items()], axis=0)

    def table(name: str) -> pd.DataFrame | None:
        tables = {i: found for i, part in enumerate(parts) if (found := getattr(part, name)) is not None}
        columns = {i: found["importance"].to_numpy() for i, found in tables.items()}
        return tables[min(tables)].assign(importance=blend(columns)) if tables else None

    images = {i: part.image for i, part in enumerate(parts) if part.image is not None}
    if not images:
        return Attribution(None, table("regions"), table("edges"))
    first = images[min(images)]
    volumes = {i: resample_to_img(image, first, "nearest").get_fdata() for i, image in images.items()}
    return Attribution(
        new_img_like(first, blend(volumes).astype(np.float32)), table("regions"), table("edges")
    )


def _edge_table(names: Sequence[str], edges: np.ndarray) -> pd.DataFrame:
    later, earlier = np.tril_indices(len(names), -1)
    ends = np.array(names, dtype=object)
    return pd.DataFrame({"region": ends[earlier], "other": ends[later], "importance": edges})
