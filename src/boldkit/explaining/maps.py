"""Importance maps: on the scans' grid, by region, and averaged over folds."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from boldkit.errors import InputError
from boldkit.geometry import Atlas, Attribution, Parcels, Space, learn_dense
from boldkit.geometry.places import places_of
from boldkit.geometry.surface import Surface
from boldkit.readers.region_names import networks_in
from boldkit.readers.surfaces import STRUCTURES
from boldkit.study import Study

_KEYS = {"regions": ["region"], "edges": ["region", "other"]}
_PEAKS, _MM_BETWEEN_PEAKS = 20, 20.0
_PLACE = ["x", "y", "z"]


def space_of(study: Study, atlas: Atlas | None) -> Space | None:
    """The voxels to draw on: the scans' own, or for region series the atlas's."""
    if images := [scan for scan in study if scan.grid]:
        return learn_dense(images)
    return atlas.space if atlas else None


def located(
    found: Attribution, space: Space | None, atlas: Atlas | None, model_atlas: Atlas | None
) -> Attribution:
    """With the image on `space`, and a ranked table of the atlas's regions, its own, or else its peaks.

    `model_atlas` is that of the model's regions. Edges get the names that the table of regions has.
    """
    is_own = bool(
        atlas
        and model_atlas
        and atlas.grid == model_atlas.grid
        and np.array_equal(atlas.volume, model_atlas.volume)
    )
    atlas = model_atlas if is_own and atlas and not atlas.names else atlas
    names = None
    if atlas and found.edges is not None and found.regions is not None:
        names = _in_atlas(found.regions, atlas, is_own or found.image is None)
    whole = _located(found, space, atlas, names, None)
    signed = {
        name: _located(pattern, space, atlas, names, whole.regions) for name, pattern in found.signed.items()
    }
    return replace(whole, signed=signed)


def _located(
    found: Attribution,
    space: Space | None,
    atlas: Atlas | None,
    names: dict[str, str] | None,
    peaks: pd.DataFrame | None,
) -> Attribution:
    edges = found.edges
    if edges is not None:
        edges = _ranked(edges if names is None else _renamed(edges, names))
    if space is not None and found.image is not None:
        values = space.sampled(found.image)
    elif space is not None and atlas is not None:
        values = _painted(found.regions, space, atlas)
    else:
        return Attribution(None, _ranked(found.regions), edges)
    regions = found.regions
    if atlas is not None:
        regions = _by_atlas(values, space, atlas)
    elif regions is None and peaks is not None:
        regions = peaks.assign(
            importance=values[peaks.attrs["places"]] if "places" in peaks.attrs else np.nan
        )
    elif regions is None:
        regions = _peaks(values, space)
    return Attribution(space.image(values), _ranked(regions), edges)


def _in_atlas(regions: pd.DataFrame, atlas: Atlas, are_its_own: bool) -> dict[str, str]:
    """The atlas's name for each of the model's regions. Other regions go by what lies at their centre."""
    given = tuple(regions["region"].astype(str))
    if are_its_own or atlas.space.coordinates is None:
        return dict(zip(given, Parcels(given, atlas).names(), strict=True))
    space = atlas.space
    nearest = KDTree(space.coordinates).query(np.nan_to_num(regions[_PLACE]))[1]
    return dict(zip(given, map(atlas.name, atlas.volume.flat[space.voxels[nearest]]), strict=True))


def _renamed(edges: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """Of several edges between the same two names, the strongest."""
    ends = edges[["region", "other"]].apply(lambda end: end.astype(str).map(names))
    if len(set(names.values())) == len(names):
        return edges.assign(**ends)
    edges = edges.assign(region=ends.min(axis=1), other=ends.max(axis=1)).query("region != other")
    return edges.sort_values("importance", key=abs, ascending=False).drop_duplicates(["region", "other"])


def check_atlas(study: Study, atlas: Atlas) -> None:
    """Refuse, before any training, an atlas that `located` would refuse after it."""
    space = space_of(study, atlas)
    assert space is not None
    if study[0].grid is None:
        _painted(pd.DataFrame({"region": study[0].regions, "importance": 0.0}), space, atlas)
    _by_atlas(np.zeros(len(space.voxels)), space, atlas)


def over_folds(
    folds: Iterable[Attribution], space: Space | None, shared_regions: bool
) -> tuple[Attribution, float | None]:
    """The mean of the folds' maps, each scaled to sum to 1, and their mean correlation in pairs.

    Tables are averaged only with `shared_regions`: where regions are learned, each fold has others.
    """
    means = _Means(space, shared_regions)
    signed: dict[str, _Means] = {}
    fold_maps = []
    for fold in folds:
        fold_maps.append(means.add(fold))
        for name, pattern in fold.signed.items():
            signed.setdefault(name, _Means(space, shared_regions)).add(pattern)
    mean = replace(means.result(), signed={name: pattern.result() for name, pattern in signed.items()})
    return mean, _agreement(pd.concat(fold_maps, axis=1).fillna(0).to_numpy().T)


class _Means:
    def __init__(self, space: Space | None, shared_regions: bool) -> None:
        self.space, self.tables = space, _KEYS if shared_regions else {}
        self.sums: dict[str, pd.Series] = {}
        self.count = 0

    def add(self, fold: Attribution) -> pd.Series:
        """Returns the fold's map, or else its regions."""
        parts = {}
        if self.space is not None and fold.image is not None:
            parts["image"] = pd.Series(self.space.sampled(fold.image))
        for name, keys in self.tables.items():
            if (table := getattr(fold, name)) is not None:
                parts[name] = table.set_index(keys)["importance"]
        for name, values in parts.items():
            shares, total = values / (values.abs().sum() or 1), self.sums.get(name)
            self.sums[name] = shares if total is None else pd.concat([total, shares], axis=1).sum(axis=1)
        self.count += 1
        return next(iter(parts.values()), pd.Series(dtype=float))

    def result(self) -> Attribution:
        means = {name: (total / self.count).rename("importance") for name, total in self.sums.items()}
        image = self.space.image(means.pop("image").to_numpy()) if self.space and "image" in means else None
        return Attribution(image, **{name: values.reset_index() for name, values in means.items()})


def _painted(regions: pd.DataFrame, space: Space, atlas: Atlas) -> np.ndarray:
    """(voxels,) values from a table in the order of the series' columns."""
    names = tuple(regions["region"].astype(str))
    labels = Parcels(names, atlas).atlas_labels()
    if labels is None:
        raise InputError(
            f"The {len(names)} regions of the series ({', '.join(names[:3])}, …) are not the labels of "
            "--atlas. Give the atlas that they came from, and series with its labels as their header."
        )
    importance = regions["importance"].groupby(np.array(labels)).max()
    return np.asarray(importance.reindex(atlas.on(space.grid, space.voxels), fill_value=0))


def _by_atlas(values: np.ndarray, space: Space, atlas: Atlas) -> pd.DataFrame:
    """The mean, so that a large region has no advantage."""
    voxels = pd.DataFrame({"region": atlas.on(space.grid, space.voxels), "importance": values})
    table = voxels[voxels["region"] > 0].groupby("region", as_index=False).mean()
    if table.empty:
        raise InputError(
            f"No region of --atlas ({atlas.grid}) lies within the scans ({space.grid}). "
            "Use an atlas in the scans' template space."
        )
    table = table.join(places_of(space, atlas), on="region")
    if networks := atlas.networks or networks_in(atlas.names):
        table["network"] = table["region"].map(networks)
    if atlas.names:
        table = table.assign(region=table["region"].map(atlas.name), label=table["region"])
    return table


def _peaks(values: np.ndarray, space: Space) -> pd.DataFrame:
    """Without a mesh there are no distances, and these are the highest vertices."""
    left, places = values.astype(float), list[int]()
    while len(places) < _PEAKS and left.max() >= 0:
        places.append(int(left.argmax()))
        left[places[-1]] = -1
        if space.positions is not None:
            left[
                np.linalg.norm(space.positions - space.positions[places[-1]], axis=1) < _MM_BETWEEN_PEAKS
            ] = -1
    table = pd.DataFrame(
        {"region": [f"peak-{n + 1}" for n in range(len(places))], "importance": values[places]}
    )
    table[_PLACE] = np.nan if space.coordinates is None else space.coordinates[places].round(1)
    if isinstance(space, Surface):
        table["structure"] = [
            STRUCTURES[number].removeprefix("CIFTI_STRUCTURE_") for number in space.structures[places]
        ]
        table["vertex"] = pd.Series(space.axis.vertex[places], dtype="Int64").where(
            lambda vertex: vertex >= 0
        )
    table.attrs["places"] = places
    return table


def _ranked(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _agreement(maps: np.ndarray) -> float | None:
    varying = maps[np.ptp(maps, axis=1) > 0]
    if len(varying) < 2:
        return None
    return float(np.corrcoef(varying)[np.triu_indices(len(varying), 1)].mean())
