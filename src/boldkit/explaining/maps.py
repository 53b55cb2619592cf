"""Importance maps: on the scans' grid, by region, averaged over folds, and as files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage

from boldkit.errors import InputError
from boldkit.files import read_output, write_image, write_table
from boldkit.study import Atlas, Attribution, Parcels, Study, Volume

IMAGE = "attribution.nii.gz"
_PEAKS, _MM_BETWEEN_PEAKS = 20, 20.0
_PLACE = ["x", "y", "z"]


def space_of(study: Study, atlas: Atlas | None) -> Volume | None:
    """The voxels to draw on: the scans' own, or for region series the atlas's."""
    if images := [scan for scan in study if scan.grid]:
        return Volume.learn(images)
    return Volume(atlas.grid, np.flatnonzero(atlas.volume)) if atlas else None


def sampled(image: nib.Nifti1Image, space: Volume) -> np.ndarray:
    """(voxels,) values of an image on any grid."""
    position = np.round(apply_affine(np.linalg.inv(image.affine), space.coordinates), 3)
    volume = np.asarray(image.dataobj, dtype=np.float32)
    return np.asarray(ndimage.map_coordinates(volume, position.T, order=1, mode="grid-constant"))


def located(found: Attribution, space: Volume | None, atlas: Atlas | None) -> Attribution:
    """With the image on `space`, and a ranked table of the atlas's regions, its own, or else its peaks."""
    edges = None if found.edges is None else _ranked(found.edges)
    if space is not None and found.image is not None:
        values = sampled(found.image, space)
    elif space is not None and atlas is not None:
        values = _painted(found.regions, space, atlas)
    else:
        return Attribution(None, _ranked(found.regions), edges)
    regions = found.regions
    if atlas is not None:
        regions = _by_atlas(values, space, atlas)
    elif regions is None:
        regions = _peaks(values, space)
    return Attribution(space.image(values), _ranked(regions), edges)


def check_atlas(study: Study, atlas: Atlas) -> None:
    """Refuse, before any training, an atlas that `located` would refuse after it."""
    space = space_of(study, atlas)
    assert space is not None
    if study[0].grid is None:
        _painted(pd.DataFrame({"region": study[0].regions, "importance": 0.0}), space, atlas)
    _by_atlas(np.zeros(len(space.voxels)), space, atlas)


def over_folds(
    folds: Iterable[Attribution], space: Volume | None, shared_regions: bool
) -> tuple[Attribution, float | None]:
    """The mean of the folds' maps, each scaled to sum to 1, and their mean correlation in pairs.

    Tables are averaged only with `shared_regions`: where regions are learned, each fold has others.
    """
    maps, regions, edges = [], [], []
    for fold in folds:
        if space is not None and fold.image is not None:
            maps.append(_as_shares(sampled(fold.image, space)))
        if shared_regions and fold.regions is not None:
            regions.append(_as_shares(fold.regions.set_index("region")["importance"]))
        if shared_regions and fold.edges is not None:
            edges.append(_as_shares(fold.edges.set_index(["region", "other"])["importance"]))
    image = space.image(np.mean(maps, axis=0)) if space is not None and maps else None
    compared = np.array(maps) if maps else pd.concat(regions, axis=1).fillna(0).to_numpy().T
    return Attribution(image, _mean_table(regions), _mean_table(edges)), _agreement(compared)


def write_attribution(folder: Path, attribution: Attribution) -> None:
    """Write the parts that it has, and remove those that an earlier one left."""
    parts = {IMAGE: attribution.image, "regions.tsv": attribution.regions, "edges.tsv": attribution.edges}
    for name, part in parts.items():
        if part is None:
            (folder / name).unlink(missing_ok=True)
        else:
            (write_image if name == IMAGE else write_table)(folder / name, part)


def read_attribution(folder: Path) -> Attribution:
    image: Any = nib.load(folder / IMAGE, mmap=False) if (folder / IMAGE).exists() else None
    paths = (folder / "regions.tsv", folder / "edges.tsv")
    return Attribution(
        image, *(read_output(path, ["region", "other"]) if path.exists() else None for path in paths)
    )


def projections(image: nib.Nifti1Image, space: Volume) -> list[dict[str, Any]]:
    """The map's largest value along each axis, as a share of its peak, with −1 outside the brain."""
    values = sampled(image, space)
    upright = nib.as_closest_canonical(space.image(1 + values / (values.max() or 1)))
    volume, sizes = np.asarray(upright.dataobj, dtype=float) - 1, upright.header.get_zooms()
    volume = volume[ndimage.find_objects((volume >= 0).astype(int))[0]]
    views = []
    for axis in np.flatnonzero(np.array(volume.shape) == 1)[:1].tolist() or range(3):
        across, up = (float(size) for other, size in enumerate(sizes) if other != axis)
        views.append({"axis": axis, "aspect": up / across, "rows": volume.max(axis).T.round(2).tolist()})
    return views


def _painted(regions: pd.DataFrame, space: Volume, atlas: Atlas) -> np.ndarray:
    """(voxels,) values from a table in the order of the series' columns."""
    names = tuple(regions["region"].astype(str))
    labels = Parcels(names, atlas).atlas_labels()
    if labels is None:
        raise InputError(
            f"The {len(names)} regions of the series ({', '.join(names[:3])}, …) are not the labels of "
            "--atlas. Give the atlas that they came from, and series with its labels as their header."
        )
    importance = regions["importance"].groupby(np.array(labels)).max()
    return np.asarray(importance.reindex(atlas.at(space.coordinates), fill_value=0))


def _by_atlas(values: np.ndarray, space: Volume, atlas: Atlas) -> pd.DataFrame:
    """The mean, so that a large region has no advantage."""
    voxels = pd.DataFrame({"region": atlas.at(space.coordinates), "importance": values})
    voxels[_PLACE] = space.coordinates
    table = voxels[voxels["region"] > 0].groupby("region", as_index=False).mean()
    if table.empty:
        raise InputError(
            f"No region of --atlas ({atlas.grid}) lies within the scans ({space.grid}). "
            "Use an atlas in the scans' template space."
        )
    return table.round(dict.fromkeys(_PLACE, 1))


def _peaks(values: np.ndarray, space: Volume) -> pd.DataFrame:
    left = values.astype(float)
    rows: list[tuple[Any, ...]] = []
    while len(rows) < _PEAKS and left.max() >= 0:
        place = space.coordinates[left.argmax()]
        rows.append((f"peak-{len(rows) + 1}", left.max(), *place.round(1)))
        left[np.linalg.norm(space.coordinates - place, axis=1) < _MM_BETWEEN_PEAKS] = -1
    return pd.DataFrame(rows, columns=["region", "importance", *_PLACE])


def _ranked(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _as_shares(values: Any) -> Any:
    return values / (values.sum() or 1)


def _mean_table(folds: list[pd.Series]) -> pd.DataFrame | None:
    if not folds:
        return None
    return pd.concat(folds, axis=1).fillna(0).mean(axis=1).rename("importance").reset_index()


def _agreement(maps: np.ndarray) -> float | None:
    varying = maps[np.ptp(maps, axis=1) > 0]
    if len(varying) < 2:
        return None
    return float(np.corrcoef(varying)[np.triu_indices(len(varying), 1)].mean())
