"""The geometry of region series: read as they are, or averaged from images through an atlas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from boldkit.errors import InputError, warn
from boldkit.files import digest
from boldkit.geometry.atlas import Atlas, SoftAtlas, check_count
from boldkit.geometry.base import Attribution
from boldkit.geometry.places import places_of
from boldkit.geometry.spaces import Space, learn_dense, require_template
from boldkit.readers.region_labels import UNNAMED, are_unnamed, fit_together, labels_in_atlas
from boldkit.storable import storable
from boldkit.study import one_per_run
from boldkit.study.memo import remembered
from boldkit.study.scaling import relative, standardised
from boldkit.study.scan import Scan
from boldkit.text import some

MIN_COVERED = 0.1
_CHUNK_FRAMES = 64
# A region fades by this share towards its rim, so that a map peaks at a centre and not in a corner.
_FADE = 0.1


@storable
@dataclass(frozen=True, eq=False)
class Parcels:
    """The regions that a model works on, and the masker that gives their series.

    Images are averaged within an atlas's regions, as by nilearn's `NiftiLabelsMasker`, or fitted to its soft
    maps. The columns of region series are joined to the regions by label, never by position.
    """

    labels: tuple[str, ...]
    atlas: Atlas | None = None
    source: "Parcels | None" = None
    """The regions of the series, where they are another atlas's. Each of these is then a mean of those."""

    @classmethod
    def of(cls, scans: Sequence[Scan], atlas: Atlas | None) -> "Parcels":
        """The atlas's labels where there are images, or else all that the series have."""
        if atlas is not None and any(scan.grid for scan in scans):
            require_template(scans, "the atlas" if atlas.in_template else "")
            return cls(tuple(map(str, atlas.labels)), atlas)
        if image := next((scan for scan in scans if scan.grid), None):
            raise InputError(
                f"The study mixes region series with images, such as {image.name}. "
                "Give the series' atlas with --atlas, or use one kind."
            )
        labels = tuple(
            dict.fromkeys(label for regions in dict.fromkeys(s.regions for s in scans) for label in regions)
        )
        if atlas is not None and are_unnamed(labels) and len(labels) != len(atlas.labels):
            _refuse_if_turned(scans[0], len(atlas.labels))
        check_count(len(labels), scans[0].name)
        return cls(labels, atlas)

    def atlas_labels(self) -> np.ndarray | None:
        """Each column's label in the atlas, or None if they cannot be matched."""
        if self.atlas is None:
            return None
        found = labels_in_atlas(
            self.labels, {int(label): self.atlas.name(label) for label in self.atlas.labels}
        )
        return None if found is None else np.array(found)

    def names(self) -> list[str]:
        """What tables call the columns: by the atlas's names, or else by its labels, or else as they are."""
        if self.atlas is None or (labels := self.atlas_labels()) is None:
            return list(self.labels)
        return [
            self.atlas.name(label) if label > 0 else heading
            for heading, label in zip(self.labels, labels, strict=True)
        ]

    @property
    def has_no_names(self) -> bool:
        return are_unnamed(self.labels)

    @property
    def n_locations(self) -> int:
        return len(self.labels)

    @cached_property
    def coordinates(self) -> np.ndarray | None:
        """(regions, 3) centres in millimetres, if the atlas places nearly all. The rest lie in the middle."""
        if self.atlas is None or (labels := self.atlas_labels()) is None:
            return None
        centres = _painting(self.atlas.space, self.atlas, tuple(labels))[2]
        placed = np.isfinite(centres[:, 0])
        return (
            np.where(placed[:, None], centres, centres[placed].mean(axis=0)) if placed.mean() > 0.9 else None
        )

    @property
    def positions(self) -> np.ndarray | None:
        return self.coordinates

    def patches(self, most: int, scans: Sequence[Scan] = ()) -> np.ndarray:
        return np.arange(len(self.labels))

    def signal(self, scan: Scan) -> np.ndarray:
        return np.asarray((self._averaging(scan) @ scan.signal().T).T)

    def mean(self, scan: Scan) -> np.ndarray:
        return np.asarray(self._averaging(scan) @ scan.mean)

    def view(self, scan: Scan) -> "RegionView":
        return RegionView(self, scan)

    def image(self, values: np.ndarray) -> pd.DataFrame:
        """(regions,) or (rows, regions) values, as a table with a column for each region."""
        return pd.DataFrame(np.atleast_2d(values), columns=self.names())

    def layout(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"grid": None, "regions": self.labels}, {}

    def to_brain(self, values: np.ndarray, scans: Sequence[Scan]) -> Attribution:
        """The map is on the scans' grid, or on the atlas's where they are series."""
        table = pd.DataFrame({"region": self.names(), "importance": values})
        atlas, labels = self.atlas, self.atlas_labels()
        if atlas is not None and labels is None:
            warn(
                f"The series' {len(self.labels)} columns are not the atlas's {len(atlas.labels)} labels, "
                "so there is no map. Give the series a header of the atlas's labels, and fit again."
            )
        if atlas is None or labels is None:
            return Attribution(None, table)
        images = tuple(one_per_run(scan for scan in scans if scan.grid))
        if not images or any(scan.copies for scan in images):  # a cache would keep the copies
            space = learn_dense(images) if images else atlas.space
        else:
            space = _space_of(images)
        rows, fading, _ = _painting(space, atlas, tuple(labels))
        table = table.join(places_of(space, atlas).reindex(labels).reset_index(drop=True))
        return Attribution(space.image(values[rows] * fading), table)

    @cached_property
    def key(self) -> str:
        return digest([self.labels, self.atlas and self.atlas.key, self.source and self.source.key])

    def series(self, scans: Sequence[Scan], scaled: bool = False) -> Iterator[np.ndarray]:
        folder, whole = None, np.empty(0)
        for scan in scans:
            if scan.folder != folder:
                folder, whole = scan.folder, self._whole_series(scan, scaled)
            yield whole[scan.start : scan.stop]

    def connectome(self, scan: Scan) -> np.ndarray:
        """(regions, regions) of a scan that is a precomputed connectome. Regions that it lacks read 0."""
        if self.source or not scan.is_connectome:
            raise InputError(f"{scan.name} is no connectivity matrix of the model's atlas. Give one kind.")
        chosen = self._averaging(scan)
        matrix = np.array(chosen @ (chosen @ scan.connectome).T)
        np.fill_diagonal(matrix, 1)
        return matrix

    def _whole_series(self, scan: Scan, scaled: bool) -> np.ndarray:
        if scan.grid is None and scan.onset is None:  # reading it again costs about as much as copying it
            return self._extract(scan.whole(), scaled)
        kept = remembered(scan, (self.key, scaled), lambda: (self._extract(scan.whole(), scaled),))
        return kept[0].copy()

    def _empty(self, scan: Scan) -> tuple[np.ndarray]:
        if scan.is_activation_map and not scan.grid:
            return (self.mean(scan) == 0,)
        _require_time(scan)
        return (self._averaging(scan) @ scan.std == 0,)

    def are_empty(self, scans: Sequence[Scan]) -> np.ndarray:
        """(scans, regions): whether the region lies outside the scan, or is constant in it."""
        return np.array(
            [remembered(scan, (self.key, "empty"), partial(self._empty, scan))[0] for scan in scans]
        )

    def check(self, scans: Sequence[Scan]) -> dict[str, int]:
        """Refuse scans that do not fit. Warn of empty regions, and return in how many scans each is."""
        stored = one_per_run(scans)
        headings = {scan.regions for scan in stored}
        if len(stored) > 2 and len(headings) == 1 and (first := scans[0]).regions:
            (self.source or self)._refuse_other_atlas(first, strictly=True)
        counts = self.are_empty(stored).sum(axis=0)
        empty = {label: int(count) for label, count in zip(self.labels, counts, strict=True) if count}
        if empty:
            names = (name for name, count in zip(self.names(), counts, strict=True) if count)
            listed = some((name.replace(UNNAMED, "region ") for name in names), 12)
            warn(
                f"{len(empty)} of {len(self.labels)} regions are empty or constant in at least one scan, "
                f"where they count as missing: {listed}."
            )
        return empty

    @cached_property
    def overlaps(self) -> sparse.csr_matrix:
        """(regions, the source's regions) shares of each region. One that is hardly covered has none."""
        assert self.source and self.atlas
        ours, theirs = (parcels.rows_in(self.atlas.space) for parcels in (self, self.source))
        rows, columns = ours[both := (ours >= 0) & (theirs >= 0)], theirs[both]
        covered, sizes = (
            np.bincount(regions, minlength=self.n_locations) for regions in (rows, ours[ours >= 0])
        )
        shares = (covered >= MIN_COVERED * sizes) / np.maximum(covered, 1)
        shape = self.n_locations, self.source.n_locations
        return sparse.csr_matrix((shares[rows].astype(np.float32), (rows, columns)), shape=shape)

    def rows_in(self, space: Space) -> np.ndarray:
        """The region at each of its locations, or -1."""
        labels = self.atlas_labels()
        assert self.atlas and labels is not None
        found = pd.Series(self.atlas.on(space.grid, space.voxels))
        return np.asarray(found.map({label: row for row, label in enumerate(labels)}).fillna(-1), int)

    def _is_as_stored(self, scan: Scan) -> bool:
        return scan.grid is None and scan.regions == self.labels and self.source is None

    def _extract(self, scan: Scan, scaled: bool) -> np.ndarray:
        _require_time(scan)
        if self._is_as_stored(scan):
            signal = scan.normalised() * scan.std
        elif (columns := scan.columns) is not None:
            spreading = sparse.csr_matrix((scan.std, columns, np.arange(len(columns) + 1)))
            signal = ((self._averaging(scan) @ spreading) @ scan.kept_frames.astype(np.float32).T).T
        else:
            averaging = self._averaging(scan)
            weighted = averaging.multiply(scan.std).tocsr() if sparse.issparse(averaging) else None
            starts = range(0, scan.n_frames, _CHUNK_FRAMES)
            chunks = (scan.normalised(start, start + _CHUNK_FRAMES) for start in starts)
            parts = [
                averaging @ (chunk * scan.std).T if weighted is None else weighted @ chunk.T
                for chunk in chunks
            ]
            signal = np.hstack(parts).T
        scores = standardised(signal)
        if scaled:  # a series' mean product with its own z-scores is its standard deviation
            scores *= relative(np.einsum("ij,ij->j", signal, scores))
        return scores.astype(np.float32)

    def _averaging(self, scan: Scan) -> Any:
        """(regions, the scan's voxels or columns) weights, or for soft maps their `Unmixing`."""
        if self._is_as_stored(scan):
            return _identity(len(self.labels))
        if self.source and scan.grid is None:
            return self.overlaps @ self.source._averaging(scan)
        rows = self._rows_of_columns(scan) if scan.grid is None else self._rows_of_voxels(scan, scan.grid)
        if scan.grid and isinstance(self.atlas, SoftAtlas):
            if self.labels != tuple(map(str, self.atlas.labels)):
                raise InputError(f"{scan.name} is an image, and the model knows only some of the maps.")
            return self.atlas.unmixing(scan.grid, scan.voxels)
        columns = np.flatnonzero(rows >= 0)
        weights = 1 / np.bincount(rows[columns])[rows[columns]]
        return sparse.csr_matrix(
            (weights.astype(np.float32), (rows[columns], columns)), shape=(len(self.labels), len(rows))
        )

    def _rows_of_columns(self, scan: Scan) -> np.ndarray:
        self._refuse_other_atlas(scan)
        row_of = {label: row for row, label in enumerate(self.labels)}
        return np.array([row_of.get(label, -1) for label in scan.regions])

    def _refuse_other_atlas(self, scan: Scan, strictly: bool = False) -> None:
        if not fit_together(scan.regions, self.labels, strictly):
            _refuse_if_turned(scan, len(self.labels))
            raise InputError(
                f"{scan.name} has {len(scan.regions)} regions ({', '.join(scan.regions[:3])}, …), which are "
                f"not the model's {len(self.labels)} ({', '.join(self.labels[:3])}, …), and seem to be "
                "another atlas's. Use series from one atlas, with its labels as their header."
            )

    def _rows_of_voxels(self, scan: Scan, grid: Any) -> np.ndarray:
        row_of = {label: row for row, label in enumerate(self.labels)}
        found = self.atlas.on(grid, scan.voxels) if self.atlas else np.zeros(1, dtype=int)
        present, place = np.unique(found, return_inverse=True)
        rows = np.array([row_of.get(str(label), -1) if label else -1 for label in present])
        if self.atlas is None or not set(self.labels) <= set(map(str, self.atlas.labels)):
            raise InputError(
                f"{scan.name} is an image, and the model was fitted on region series with no atlas of their "
                "labels. Give it series, or fit it again with that --atlas."
            )
        reached = np.sum(rows >= 0)
        if reached < 2 or (np.mean(found > 0) < 0.5 and reached < MIN_COVERED * len(self.labels)):
            raise InputError(
                f"The grid of {scan.name} ({grid}) does not fit the atlas ({self.atlas.grid}): "
                f"it reaches only {reached} of {len(self.labels)} regions. Use scans and an atlas that are "
                "registered to one template."
            )
        return rows[place]


class RegionView:
    """A scan's regions, with the readers of a `View`."""

    def __init__(self, regions: Parcels, scan: Scan) -> None:
        self.scan, self._averaging = scan, regions._averaging(scan)
        whole = (self._averaging @ (scan.whole().normalised() * scan.std).T).T
        self.mean, self.std = self._averaging @ scan.mean, whole.std(axis=0)
        self._scores, self.covered = standardised(whole)[scan.start : scan.stop].astype("f"), self.std > 0

    def normalised(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._scores[start:stop]

    def compact(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._scores[start:stop].astype(np.float16)

    def signal(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.asarray(self._scores[start:stop] * self.std + self.mean)

    def uncleaned(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.asarray((self._averaging @ self.scan.uncleaned(start, stop).T).T)


_space_of = lru_cache(maxsize=1)(learn_dense)
_identity = lru_cache(maxsize=1)(partial(sparse.identity, dtype=np.float32, format="csr"))


@lru_cache(maxsize=2)
def _painting(space: Space, atlas: Atlas, labels: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Each voxel's region and the share of its value that it shows, and the regions' (regions, 3) centres."""
    found = atlas.on(space.grid, space.voxels)
    rows, fading, centres = np.zeros(len(found), int), np.zeros(len(found)), np.full((len(labels), 3), np.nan)
    voxels_of = pd.Series(found).groupby(found).indices
    for row, label in enumerate(labels):
        if (inside := voxels_of.get(label)) is not None:
            rows[inside], fading[inside] = row, 1
            if space.coordinates is None:
                continue
            centres[row] = space.coordinates[inside].mean(axis=0)
            distances = np.linalg.norm(space.positions[inside] - space.positions[inside].mean(axis=0), axis=1)
            distances -= distances.min()
            fading[inside] = 1 - _FADE * distances / (distances.max() or 1.0)
    return rows, fading, centres


def _require_time(scan: Scan) -> None:
    if scan.whole().n_frames < 2:
        other = "voxel-linear" if scan.grid else "best"
        raise InputError(f"{scan.name} has one frame, and this model needs time. Try {other}.")


def _refuse_if_turned(scan: Scan, n_regions: int) -> None:
    if scan.whole().n_frames == n_regions:
        raise InputError(
            f"{scan.name} has {n_regions} rows, one for each region, so it seems to be transposed. "
            "Give it as frames × regions."
        )
