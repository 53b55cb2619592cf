"""From the importance of edges, regions or components to tables and a map of the brain."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from boldkit.geometry import Attribution, Geometry, Parcels
from boldkit.geometry.spaces import space_of_image
from boldkit.study import Study

# A region's few strongest edges should outweigh the noise in all its others.
_EDGE_POWER = 4


def of_edges(strength: np.ndarray) -> np.ndarray:
    """(regions,) importance from that of the edges, which are ordered as `connectomes.edges` gives them."""
    count = round((1 + np.sqrt(1 + 8 * len(strength))) / 2)
    powers = np.asarray(strength, dtype=float) ** _EDGE_POWER
    return sum(np.bincount(ends, powers, count) for ends in np.tril_indices(count, -1)) ** (1 / _EDGE_POWER)


def on_edges(regions: Parcels, study: Study, weights: np.ndarray) -> Attribution:
    """From the weights of the edges, which may be followed by one for each region."""
    edges, of_regions = np.split(weights, [math.comb(len(regions.labels), 2)])
    importance = np.maximum(of_edges(edges), np.abs(of_regions)) if len(of_regions) else of_edges(edges)
    return replace(regions.to_brain(importance, study), edges=_edge_table(regions.names(), edges))


def on_components(
    space: Geometry, study: Study, maps: np.ndarray, names: Sequence[str], edges: np.ndarray
) -> Attribution:
    """Each location takes the highest of the (components, locations) maps, each as tall as its importance."""
    importance, heights = of_edges(edges), np.abs(maps)
    table = pd.DataFrame({"region": names, "importance": importance})
    if space.coordinates is not None:
        table[["x", "y", "z"]] = space.coordinates[heights.argmax(axis=1)]
    heights *= (importance / np.maximum(heights.max(axis=1), 1e-30))[:, None]
    found = space.to_brain(heights.max(axis=0), study)
    if found.image is None:  # the series' own regions are all that can be shown
        return found
    return Attribution(found.image, table, _edge_table(names, edges))


def with_signs(draw: Callable[[np.ndarray], Attribution], weights: np.ndarray) -> Attribution:
    """What `draw`, which takes sizes, makes of the positive weights, less what it makes of the negative."""
    return _summed([draw(np.maximum(weights, 0)), draw(np.maximum(-weights, 0))], lambda i, _: (1, -1)[i])


def blended(parts: Sequence[Attribution], weights: Sequence[float]) -> Attribution:
    """A weighted sum of attributions, each scaled to a peak of 1. They must share their regions."""
    signed = {}
    for name in dict.fromkeys(name for part in parts for name in part.signed):
        signed[name] = blended([part.signed.get(name, Attribution(None)) for part in parts], weights)
    return replace(
        _summed(parts, lambda i, values: weights[i] / (np.abs(values).max() or 1.0)), signed=signed
    )


def _summed(parts: Sequence[Attribution], factor: Callable[[int, np.ndarray], float]) -> Attribution:
    def total(arrays: dict[int, np.ndarray]) -> np.ndarray:
        return np.sum([factor(i, array) * array for i, array in arrays.items()], axis=0)

    def table(name: str) -> pd.DataFrame | None:
        tables = {i: found for i, part in enumerate(parts) if (found := getattr(part, name)) is not None}
        columns = {i: found["importance"].to_numpy() for i, found in tables.items()}
        return tables[min(tables)].assign(importance=total(columns)) if tables else None

    images = {i: part.image for i, part in enumerate(parts) if part.image is not None}
    image = None
    if images:
        space = space_of_image(images[min(images)])
        image = space.image(total({i: space.sampled(picture) for i, picture in images.items()}))
    return Attribution(image, table("regions"), table("edges"))


def _edge_table(names: Sequence[str], edges: np.ndarray) -> pd.DataFrame:
    later, earlier = np.tril_indices(len(names), -1)
    ends = np.array(names, dtype=object)
    return pd.DataFrame({"region": ends[earlier], "other": ends[later], "importance": edges})
