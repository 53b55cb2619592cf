"""From the importance of edges, regions or components to tables and a map of the brain."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from nilearn.image import new_img_like, resample_to_img

from boldkit.study import Attribution, Parcels, Study, Volume

# A region's few strongest edges should outweigh the noise in all its others.
_EDGE_POWER = 4


def of_edges(strength: np.ndarray) -> np.ndarray:
    """(regions,) importance from that of the edges, which are ordered as `connectomes.edges` gives them."""
    count = round((1 + np.sqrt(1 + 8 * len(strength))) / 2)
    powers = np.asarray(strength, dtype=float) ** _EDGE_POWER
    return sum(np.bincount(ends, powers, count) for ends in np.tril_indices(count, -1)) ** (1 / _EDGE_POWER)


def on_edges(regions: Parcels, study: Study, weights: np.ndarray) -> Attribution:
    """From the weights of the edges, which may be followed by one for each region."""
    edges, own = np.split(weights, [math.comb(len(regions.labels), 2)])
    importance = np.maximum(of_edges(edges), np.abs(own)) if len(own) else of_edges(edges)
    return replace(regions.to_brain(importance, study), edges=_edge_table(regions.labels, edges))


def on_components(space: Volume, maps: np.ndarray, names: Sequence[str], edges: np.ndarray) -> Attribution:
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
