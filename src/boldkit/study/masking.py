"""Which voxels of one scan are brain."""

from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from boldkit.errors import InputError
from boldkit.readers.headers import same_place
from boldkit.readers.images import Volumes
from boldkit.readers.sources import open_source
from boldkit.study.censoring import is_blank
from boldkit.study.scaling import is_signed

LEAD_FRAMES = 3
_DARK = 0.2


def open_mask(mask: Any) -> Volumes:
    image = open_source(mask, "The mask")
    if not isinstance(image, Volumes) or image.n_frames > 1:
        raise InputError(f"{image.name} is not a 3D image, as a mask must be. Check the path.")
    return image


def brain_of(scan: Volumes, mask: Any) -> np.ndarray:
    """(x, y, z) truth values: the mask where there is one, or else what the first frames show."""
    if mask is not None:
        return _on_grid(open_mask(mask), scan)
    lead: list[np.ndarray] = []
    for frame in (frame for chunk in scan.chunks() for frame in chunk):
        if scan.n_frames == 1 or not is_blank(frame.reshape(1, -1))[0]:
            lead.append(frame)
        if len(lead) == LEAD_FRAMES:
            break
    inside = automatic_mask(np.stack(lead).transpose(0, 3, 2, 1)) if lead else np.zeros(scan.shape, bool)
    if not inside.any():
        raise InputError(f"{scan.name} holds only zeros or NaN. Check it, or give --mask.")
    return inside


def automatic_mask(lead: np.ndarray) -> np.ndarray:
    """Every voxel with a value, less a dark and noisy surround where there clearly is one.

    `lead` is the (frames, x, y, z) start of a scan. Later frames have no say, or forecasts would see them.
    """
    inside = np.isfinite(lead).all(axis=0) & (lead != 0).any(axis=0)
    edges = _edges(inside.shape)
    if inside[edges].mean() < 0.1 or (len(lead) == 1 and is_signed(lead[0][inside])):
        return inside
    values = np.where(inside, lead, 0)
    image = values.mean(axis=0)
    lowest, bright = np.percentile(image[inside], [1, 99])
    background = np.median(image[edges & inside])
    head = inside & (image > background + _DARK * (bright - background))
    has_dark_surround = lowest > -_DARK * bright and background < _DARK * bright and head.any()
    if not has_dark_surround or head[edges].mean() > head.mean() / 2:
        return inside
    # Anatomy holds still from frame to frame. What does not is signal around zero, and all of it counts.
    if np.median(values[:, head].std(axis=0) / image[head]) > 0.1:
        return inside
    return inside & _solid(head)


def _edges(shape: tuple[int, ...]) -> np.ndarray:
    """The edges of the field of view. Its faces may cut through the brain, as those of a slab do."""
    ends = [np.isin(np.arange(side), (0, side - 1)).astype(np.int8) for side in shape]
    return np.asarray(ends[0][:, None, None] + ends[1][:, None] + ends[2] >= 2)


def _solid(head: np.ndarray) -> np.ndarray:
    """Without specks of noise around it or holes in it."""
    from scipy import ndimage

    parts, _ = ndimage.label(head)
    sizes = np.bincount(parts[head])
    large = (sizes >= sizes.max() / 10)[parts] & head
    return np.asarray(ndimage.binary_fill_holes(large.squeeze())).reshape(head.shape)


def _on_grid(mask: Volumes, scan: Volumes) -> np.ndarray:
    values = np.nan_to_num(next(mask.chunks())[0].T)
    # Interpolation leaves a faint halo round a mask of zeros and ones.
    inside = values >= values.max() / 2 if 0 < values.max() < 1.5 else values != 0
    if mask.shape != scan.shape or not same_place(mask.affine, scan.affine, scan.shape):
        positions = np.indices(scan.shape, dtype=np.int32).reshape(3, -1).T
        in_mask = apply_affine(np.linalg.inv(mask.affine) @ scan.affine, positions)
        nearest = np.floor(in_mask + 0.5001).astype(int)
        within = ((nearest >= 0) & (nearest < mask.shape)).all(axis=1)
        inside = (within & inside[tuple(nearest.clip(0, np.array(mask.shape) - 1).T)]).reshape(scan.shape)
    if not inside.any():
        raise InputError(
            f"{mask.name} is empty, or covers no voxel of {scan.name}, so they are not registered to each "
            "other. Give a mask in the scan's space."
        )
    return inside
