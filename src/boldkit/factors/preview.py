"""The few numbers that a bundle keeps so that its report can be drawn without the scans."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from nibabel.orientations import apply_orientation, io_orientation
from torch import Tensor

from boldkit.factors.kernel import Kernel
from boldkit.factors.scaled import in_space_order
from boldkit.study import Scan

_MAX_LEVELS = 20
_MAX_POINTS = 3000


def preview_slices(kernel: Kernel, real: Tensor, rendered: Tensor) -> dict[str, Any]:
    """(frames, rows, columns) of the slice with most signal: axial, unless the scan is one other slice."""
    space = kernel.space
    corner = space.indices.min(0)
    volumes = np.full((*(space.indices.max(0) - corner + 1), 2 * len(real)), np.nan, dtype=np.float32)
    volumes[tuple((space.indices - corner).T)] = in_space_order(kernel, torch.cat([real, rendered])).T
    orientation = io_orientation(space.grid.affine)
    volumes = apply_orientation(volumes, orientation)
    axis = 2 if min(volumes.shape[:3]) > 1 else int(np.argmin(volumes.shape[:3]))
    stack = np.moveaxis(volumes, axis, 0)
    best = stack[np.nansum(stack[..., : len(real)] ** 2, axis=(1, 2, 3)).argmax()].T
    width, height = np.delete(space.grid.voxel_size[np.argsort(orientation[:, 0])], axis)
    return {"real": best[: len(real)], "reconstructed": best[len(real) :], "aspect": float(height / width)}


def preview_carpets(kernel: Kernel, real: Tensor, rendered: Tensor) -> dict[str, Any]:
    """(1, locations, frames) of up to 100 locations."""
    both = [
        in_space_order(kernel, image)[:, :: -(-kernel.n_voxels // 100)].T[None] for image in (real, rendered)
    ]
    return {"real": both[0], "reconstructed": both[1], "frames": None, "aspect": None}


def labelled_points(points: np.ndarray, scans: Sequence[Scan], **more: np.ndarray) -> dict[str, Any]:
    """Points with their scans' labels, in an order that does not tell whose they are."""
    labels = pd.DataFrame([dict(scan.labels) for scan in scans]).drop(
        columns="participant_id", errors="ignore"
    )
    n_people = len({scan.participant_id for scan in scans})
    colours = dict(more)
    for name, column in labels.items():
        numbers = pd.to_numeric(column, errors="coerce")
        if numbers.count() == column.count() and numbers.nunique() > 6:
            column = pd.qcut(numbers, 3, duplicates="drop", precision=1).astype(object)
        # A label that is different for everybody is another name for them.
        if 1 < column.nunique() <= _MAX_LEVELS and (n_people == 1 or column.nunique() < n_people):
            colours.setdefault(str(name), column.fillna("n/a").to_numpy())
    order = np.argsort(points[:, 0])[:: -(-len(points) // _MAX_POINTS)]
    return {
        "points": points[order].astype(np.float32),
        "colours": {name: np.asarray(values).astype(str)[order] for name, values in colours.items()},
    }
