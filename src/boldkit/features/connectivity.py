"""Features of the connections between regions or components."""

import math
from collections.abc import Iterator
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from boldkit.features.base import Features
from boldkit.features.learned import default_count, independent_maps
from boldkit.features.maps import on_components, on_edges
from boldkit.features.regions import RegionFeatures
from boldkit.features.spectra import slow_part
from boldkit.geometry import Attribution, learn_dense
from boldkit.geometry.map_files import write_map
from boldkit.linear import connectomes
from boldkit.linear.tangent_space import Connectome, shrunk, steady, tangent_vectors, whitener
from boldkit.parameters import Count, Natural
from boldkit.progress import track
from boldkit.study import Scan, Study
from boldkit.study.memo import remembered
from boldkit.study.scaling import standardised

# A matrix does not tell how many frames it came from, which Ledoit and Wolf's estimate needs.
_GIVEN_SHRINKAGE = 0.1


class EdgeFeatures(RegionFeatures):
    """A value for each pair of regions, in the order of `numpy.tril_indices(regions, -1)`."""

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        return on_edges(self.regions_, study, weights)

    def _of_regions(self, chosen: np.ndarray, width: int) -> np.ndarray:
        return np.flatnonzero(np.append(connectomes.edges(chosen[:, None] | chosen), chosen)[:width])


class CorrelationFeatures(EdgeFeatures):
    """Pearson's correlation for each pair of regions.

    Args:
        absolute: Whether to drop their signs.
        atlas, n_regions: As for `RegionFeatures`.
    """

    absolute: bool = False

    def measure(self, series: np.ndarray, tr: float | None) -> np.ndarray:
        """(pairs,)."""
        return connectomes.correlation_features([series], self.absolute)[0]

    def _measured(self, study: Study) -> np.ndarray:
        if not any(scan.is_connectome for scan in study):
            return super()._measured(study)
        values = np.array([connectomes.edges(self.regions_.connectome(scan)) for scan in study])
        return np.abs(values) if self.absolute else values


class TangentFeatures(EdgeFeatures):
    """Each connectome in the tangent space at the training scans' mean.

    Args:
        estimate: "shrunk" is Ledoit and Wolf's. "steady" scales each frame to one size and shrinks by half,
            and "slow" first drops what is faster than the haemodynamic response.
        mean: Of the training scans' connectomes: "geometric" or "arithmetic".
        amplitudes: Whether each region's log amplitude follows the pairs.
        device: "cuda" takes the matrices' logarithms on a GPU.
        atlas, n_regions: As for `RegionFeatures`.
    """

    estimate: Literal["shrunk", "steady", "slow"] = "shrunk"
    mean: Literal["geometric", "arithmetic"] = "geometric"
    amplitudes: bool = False
    device: str = field(default="cpu", metadata={"stored": False})

    keeps_amplitudes = True

    def _learn(self, study: Study) -> np.ndarray:
        self._learn_regions(study)
        return self._filled(self._measured(study, learn=True), study, learn=True)

    def _measured(self, study: Study, learn: bool = False) -> np.ndarray:
        size, pairs = self.regions_.n_locations, math.comb(self.regions_.n_locations, 2)
        values = np.empty((len(study), pairs + size * self.amplitudes), np.float32)
        vectors = tangent_vectors
        if self.device not in ("auto", "cpu", "mps"):  # Apple's GPUs have no eigh
            from boldkit.features.tangent_batches import tangent_vectors_on  # which imports torch

            vectors = partial(tangent_vectors_on, self.device)

        def estimates(title: str) -> Iterator[Connectome]:
            for row, scan in zip(values, track(study, title, len(study)), strict=True):
                what = self.regions_.key, self.estimate, scan.start, scan.stop, scan.tr
                rows, floor, amplitudes = remembered(scan, what, partial(self._estimated, scan))
                row[pairs:] = amplitudes[: len(row) - pairs]
                yield Connectome(rows, floor)

        with threadpool_limits(1, user_api="blas"):  # threads cost more than they give on small matrices
            if learn:
                self.whitening_ = whitener(estimates("Mean connectome"), self.mean == "geometric")
            for place, vector in enumerate(vectors(estimates("Connectomes"), self.whitening_)):
                values[place, :pairs] = vector
        return values

    def _estimated(self, scan: Scan) -> tuple[np.ndarray, ...]:
        if scan.is_connectome:
            matrix = self.regions_.connectome(scan)
            shrinkage = _GIVEN_SHRINKAGE if self.estimate == "shrunk" else 0.5
            return *Connectome.of(connectomes.scores_with(matrix), shrinkage), np.zeros(len(matrix))
        (series,) = self.regions_.series([scan], scaled=True)
        used = slow_part(standardised(series), scan.tr) if self.estimate == "slow" else series
        return *(shrunk if self.estimate == "shrunk" else steady)(used), connectomes.log_amplitudes(series)


class ComponentFeatures(Features):
    """Correlations between the spatially independent components of the training images.

    Args:
        n_components: By default 100, or fewer on a coarse grid.
        absolute: Whether to drop the correlations' signs.
        random_state: Seeds the analysis.
    """

    n_components: Count | None = None
    absolute: bool = False
    random_state: Natural = 0

    def _learn(self, study: Study) -> np.ndarray:
        self.space_ = learn_dense(study)
        count = self.n_components or default_count(self.space_)
        self.components_ = independent_maps(study, self.space_, count, self.random_state)
        return connectomes.correlation_features(self._unmixed(study), self.absolute)

    def _apply(self, study: Study) -> np.ndarray:
        self.space_.check(study)
        return connectomes.correlation_features(self._unmixed(study), self.absolute)

    def _unmixed(self, study: Study) -> Iterator[np.ndarray]:
        unmixing = np.linalg.pinv(self.components_.astype(np.float64)).astype(np.float32)
        return (series @ unmixing for series in self.space_.series(study))

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        names = [f"component-{number}" for number in range(len(self.components_))]
        return on_components(self.space_, study, self.components_, names, weights)

    def write_tables(self, folder: Path) -> None:
        write_map(folder / "components", self.space_.image(self.components_))
