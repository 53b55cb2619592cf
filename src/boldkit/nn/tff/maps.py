"""Linear models of one map for each sample: its mean image, each voxel's amplitude, or an event's pattern.

A network that sees mean images recognises each training person by theirs, and stops learning. And its few
components pass over activity that differs in only a few voxels. A ridge model of a map can be
cross-validated exactly, so it is used only as far as it generalises.
"""

from dataclasses import dataclass, replace

import numpy as np

from boldkit.linear.focused import CLEAR_Z, MOST_SAMPLES, FocusedRidge
from boldkit.nn.tff.examples import Examples
from boldkit.nn.tff.network import Masker
from boldkit.storable import storable
from boldkit.study import Scan

_MAX_CELLS = 6_000
_FEWEST_GROUPS = 10


def image_of(kind: str, masker: Masker, scan: Scan) -> np.ndarray:
    if kind == "pattern":
        return np.asarray(masker.scores(scan).mean(axis=0))
    return masker.mean_image(scan) if kind == "anatomy" else masker.amplitude_image(scan)


@storable
@dataclass(frozen=True, eq=False)
class MapModel:
    """Ridge regression on one map of each sample: its "anatomy", "amplitude" or "pattern"."""

    kind: str
    weights: np.ndarray
    """(voxels, outputs)."""
    intercept: np.ndarray

    def times(self, factor: float) -> "MapModel":
        return MapModel(self.kind, factor * self.weights, factor * self.intercept)

    def image(self, masker: Masker, scan: Scan) -> np.ndarray:
        return image_of(self.kind, masker, scan)

    def outputs(self, masker: Masker, scan: Scan) -> np.ndarray:
        return np.asarray(self.image(masker, scan) @ self.weights + self.intercept)


class MapFitter:
    """Holds the samples' maps of these kinds, which need no labels."""

    def __init__(self, kinds: list[str], masker: Masker, examples: Examples) -> None:
        self.cell_of, self.used = masker.patches(_MAX_CELLS), examples.thinned(MOST_SAMPLES)
        self.sizes, n_groups = np.bincount(self.cell_of), len(set(examples.groups))
        self.ridges, self.others = {}, {}
        for kind in (kind for kind in kinds if n_groups >= (2 if kind == "pattern" else _FEWEST_GROUPS)):
            is_used, rows = np.isin(np.arange(len(examples.scans)), self.used), []
            for scan, used in zip(examples.scans, is_used, strict=True):
                images = _images(kind, masker, scan, MOST_SAMPLES // len(self.used) if used else 1)
                rows.append(
                    np.array([np.bincount(self.cell_of, image) / self.sizes for image in images], "f")
                )
            self.ridges[kind] = FocusedRidge([rows[place] for place in self.used], examples.groups[self.used])
            self.others[kind] = np.array([rows[place][0] for place in np.flatnonzero(~is_used)], "f")

    def fit(self, examples: Examples) -> tuple[list[MapModel], Examples]:
        """The models that are of use, and the examples with their cross-validated outputs as offsets."""
        models: list[MapModel] = []
        for kind, fitter in self.ridges.items():
            ridge = fitter.fit(examples.targets[self.used], examples.offsets[self.used])
            # A few runs cannot reach the threshold, and a pattern is what an event is expected to show.
            if kind == "pattern" or ridge.evidence >= CLEAR_Z:
                weights = (ridge.weights / self.sizes[:, None])[self.cell_of].astype("f")
                outputs, is_other = np.empty_like(examples.offsets), np.ones(len(examples.scans), bool)
                outputs[self.used], is_other[self.used] = ridge.held_out, False
                outputs[is_other] = (
                    self.others[kind].reshape(-1, len(self.sizes)) @ ridge.weights + ridge.intercept
                )
                models = [earlier.times(ridge.offset_factor) for earlier in models]
                models.append(MapModel(kind, weights, ridge.intercept))
                examples = replace(examples, offsets=ridge.offset_factor * examples.offsets + outputs)
        return models, examples


def _images(kind: str, masker: Masker, scan: Scan, most: int) -> list[np.ndarray]:
    """What a model learns from. An event's single frames show it which directions are noise."""
    if kind != "pattern":
        return [image_of(kind, masker, scan)]
    frames = masker.scores(scan)
    return [part.mean(axis=0) for part in np.array_split(frames, min(most, len(frames)))]
