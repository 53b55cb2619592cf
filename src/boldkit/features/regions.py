"""Where a model's regions come from, and the features that describe each region on its own."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from boldkit.core.estimator import WithAtlas
from boldkit.errors import InputError
from boldkit.features.base import Features
from boldkit.features.learned import default_count, learn_parcels
from boldkit.features.spectra import log_powers, on_the_clock
from boldkit.files import write_table
from boldkit.geometry import Atlas, Attribution, Parcels, learn_dense
from boldkit.geometry.map_files import write_map
from boldkit.parameters import Count
from boldkit.sampling.trials import trial_patterns
from boldkit.study import Study


class OnRegions(WithAtlas):
    """Takes region series, or images with an `atlas`, or else learns `n_regions` parcels."""

    n_regions: Count | None = None

    region_source_ = ""
    """Once it has regions of its own: "atlas", "learned" or "series"."""

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self.atlas is None and self.region_source_ == "atlas":
            twin.atlas = self.regions_.atlas
        return twin

    def _given_atlas(self) -> Atlas | None:
        return self.atlas.atlas if isinstance(self.atlas, Parcels) else super()._given_atlas()

    def _learn_regions(self, study: Study) -> None:
        if isinstance(self.atlas, Parcels):  # handed down by the model, which has checked them
            self.regions_: Parcels = self.atlas
            return
        atlas = self._given_atlas()
        self.region_source_ = "series" if atlas is None else "atlas"
        if atlas is None and all(scan.grid for scan in study):
            space = learn_dense(study)
            atlas = learn_parcels(study, space, self.n_regions or default_count(space))
            self.region_source_ = "learned"
        elif self.n_regions:
            source = "the atlas has its own" if atlas else "region series have their own"
            raise InputError(f"n_regions is for learning regions from images, and {source}. Leave it unset.")
        self.regions_ = Parcels.of(study, atlas)
        self.empty_regions_ = self.regions_.check(study)

    def write_tables(self, folder: Path) -> None:
        if not self.region_source_:  # it has no regions, or they are its model's
            return
        labels = self.regions_.labels
        empty = [self.empty_regions_.get(label, 0) for label in labels]
        table, atlas = pd.DataFrame({"label": labels, "empty_in_scans": empty}), self.regions_.atlas
        table = table.assign(name=self.regions_.names()) if atlas and atlas.names else table
        write_table(folder / "regions.tsv", table)
        if atlas:
            write_map(folder / "atlas", atlas.image)


class RegionFeatures(OnRegions, Features):
    """A base for features of region series. A subclass gives `measure`.

    Args:
        atlas: A label image or its path. Images are averaged through it, and series are drawn on it.
        n_regions: How many regions to learn from images that have no atlas.
    """

    keeps_amplitudes: ClassVar[bool] = False
    """Whether `measure` sees each region's amplitude, in units of the scan's median one, or z-scores."""

    keeps_gaps: ClassVar[bool] = False
    """Whether frames that are gone read 0, so that each of the others lies at its own time."""

    def measure(self, series: np.ndarray, tr: float | None) -> np.ndarray:
        """(regions,) or (values, regions), from one sample's (frames, regions) and its repetition time."""
        raise NotImplementedError

    def _learn(self, study: Study) -> np.ndarray:
        self._learn_regions(study)
        return self._filled(self._measured(study), study, learn=True)

    def _apply(self, study: Study) -> np.ndarray:
        self.regions_.check(study)
        return self._filled(self._measured(study), study)

    def _filled(self, values: np.ndarray, study: Study, learn: bool = False) -> np.ndarray:
        """Where a scan lacks a region, its features are the training mean. The lack tells of the site."""
        is_empty = self.regions_.are_empty(study)
        lacks = {
            row: self._of_regions(is_empty[row], values.shape[1])
            for row in np.flatnonzero(is_empty.any(axis=1))
        }
        if learn:
            counts = np.full(values.shape[1], len(values))
            for row, columns in lacks.items():
                values[row, columns], counts[columns] = 0, counts[columns] - 1
            self.stand_ins_: np.ndarray | None = (values.sum(axis=0, dtype=float) / counts.clip(1)).astype(
                "f"
            )
        for row, columns in lacks.items() if self.stand_ins_ is not None else ():
            values[row, columns] = self.stand_ins_[columns]  # type: ignore[index]
        return values

    def _of_regions(self, chosen: np.ndarray, width: int) -> np.ndarray:
        """The features that rest on any of the (regions,) `chosen`."""
        return np.flatnonzero(np.resize(chosen, width) & (width % len(chosen) == 0))

    def _series(self, study: Study) -> Iterable[tuple[np.ndarray, float | None]]:
        for scan, series in zip(study, self.regions_.series(study, self.keeps_amplitudes), strict=True):
            yield on_the_clock(series, scan.frame_numbers) if self.keeps_gaps else series, scan.tr

    def _measured(self, study: Study) -> np.ndarray:
        values = np.empty((len(study), 0), np.float32)
        for place, (scan, pair) in enumerate(zip(study, self._series(study), strict=True)):
            row = np.asarray(self.measure(*pair), dtype=np.float32).ravel()
            values = values if place else np.empty((len(study), len(row)), np.float32)
            if len(row) != values.shape[1] or not np.isfinite(row).all():
                raise InputError(
                    f"{type(self).__name__}.measure must give {values.shape[1]} finite values for every "
                    f"sample, and for {scan.name} gives {np.isfinite(row).sum()} among {len(row)}. "
                    "Allow for empty regions, which read 0."
                )
            values[place] = row
        return values

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        if len(weights) % self.regions_.n_locations:
            raise InputError(f"{type(self).__name__} has no value for each region, and so no map.")
        return self.regions_.to_brain(weights.reshape(-1, self.regions_.n_locations).max(axis=0), study)


class SpectrumFeatures(RegionFeatures):
    """Each region's log power in four bands of frequency and in all.

    Args:
        atlas, n_regions: As for `RegionFeatures`.
    """

    keeps_amplitudes = keeps_gaps = True

    def measure(self, series: np.ndarray, tr: float | None) -> np.ndarray:
        """(5, regions)."""
        return log_powers(series, tr)


class ResponseFeatures(RegionFeatures):
    """Each region's response to an event: its estimate, with a `lag` its frames' mean, or a map's value.

    Args:
        atlas, n_regions: As for `RegionFeatures`.
    """

    def _measured(self, study: Study) -> np.ndarray:
        if all(scan.is_activation_map for scan in study):
            return np.array([self.regions_.mean(scan) for scan in study], np.float32)
        return trial_patterns(study, lambda run: next(self.regions_.series([run])))
