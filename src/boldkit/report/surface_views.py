"""Projecting values on a cortical surface to flat side views of each hemisphere, for figures."""

import numpy as np
from scipy.spatial import KDTree

from boldkit.geometry.surface import Surface

_PIXELS_ACROSS, _CANDIDATES = 110, 12


def surface_views(space: Surface, values: np.ndarray) -> dict[str, np.ndarray]:
    """By title, each hemisphere from outside and from inside, with NaN beside it. Empty without a mesh."""
    if (mesh := space.grid.mesh) is None:
        return {}
    whole = np.zeros(space.grid.shape)
    whole[space.voxels] = values
    views = {}
    for side, vertices in enumerate(np.split(np.arange(space.grid.n_vertices), [mesh.n_left])):
        depth, plane = mesh.points[2, vertices, 0], mesh.points[2, vertices, 1:]
        step, tree = np.ptp(plane[:, 0]) / _PIXELS_ACROSS, KDTree(plane)
        axes = (
            np.arange(low, high + step, step) for low, high in zip(plane.min(0), plane.max(0), strict=True)
        )
        distances, near = tree.query(np.stack(np.meshgrid(*axes), axis=2), _CANDIDATES)
        inside = distances[..., 0] < max(step, np.sqrt(np.prod(np.ptp(plane, axis=0)) / len(vertices)) * 1.3)
        for is_outer in (True, False):
            towards = depth[near] * (1 if is_outer == bool(side) else -1)
            # The nearest of the vertices that lie on the viewer's half.
            is_seen = towards >= (towards.max(axis=2, keepdims=True) + towards.min(axis=2, keepdims=True)) / 2
            rows = np.where(
                inside,
                whole[vertices][np.take_along_axis(near, is_seen.argmax(axis=2)[..., None], 2)[..., 0]],
                np.nan,
            )
            title = f"{('left', 'right')[side]}, {'lateral' if is_outer else 'medial'}"
            views[title] = rows[:, :: 1 if is_outer == bool(side) else -1]
    return views
