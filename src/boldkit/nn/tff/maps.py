"""Linear models of one map for each sample: its mean image, each voxel's amplitude, or an event's pattern.

A network that sees mean images recognises each training person by theirs, and stops learning. And its few
components pass over activity that differs in only a few voxels. A ridge model of a map can be
cross-validated exactly, so it is used only as far as it generalises.
"""

from dataclasses import dataclass, replace

import numpy as np

from boldkit.linear.focused import MOST_SAMPLES, fit_focused
from boldkit.nn.tff.examples import Examples
from boldkit.nn.tff.network import Masker
from boldkit.storable import storable
from boldkit.study import Scan

_MAX_CELLS = 6_000
_FEWEST_GROUPS = 10
_MIN_EVIDENCE_Z = 4.0  # noise reaches 3 in up to 1 study in 20, and this in about 1 in 100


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


def fit_maps(kinds: list[str], masker: Masker, examples: Examples) -> tuple[list[MapModel], Examples]:
    """The models that are of use, and the examples with their cross-validated outputs as offsets."""
    models: list[MapModel] = []
    cell_of = masker.patches(_MAX_CELLS)
    sizes = np.bincount(cell_of)
    used = examples.thinned(MOST_SAMPLES)
    n_groups = len(set(examples.groups))
    for kind in (kind for kind in kinds if n_groups >= (2 if kind == "pattern" else _FEWEST_GROUPS)):
        some, rows = examples.at(used), []
        for scan in some.scans:
            images = _images(kind, masker, scan, MOST_SAMPLES // len(used))
            rows.append(np.array([np.bincount(cell_of, image) / sizes for image in images], dtype="f"))
        ridge = fit_focused(rows, some.targets, some.groups, some.offsets)
        # A few runs cannot reach the threshold, and a pattern is what an event is expected to show.
        if kind == "pattern" or ridge.evidence >= _MIN_EVIDENCE_Z:
            model = MapModel(kind, (ridge.weights / sizes[:, None])[cell_of].astype("f"), ridge.intercept)
            outputs = np.array([model.outputs(masker, scan) for scan in examples.scans], dtype="f")
            outputs[used] = ridge.held_out
            models = [*(earlier.times(ridge.offset_factor) for earlier in models), model]
            examples = replace(examples, offsets=ridge.offset_factor * examples.offsets + outputs)
    return models, examples


def _images(kind: str, masker: Masker, scan: Scan, most: int) -> list[np.ndarray]:
    """What a model learns from. An event's single frames show it which directions are noise."""
    if kind != "pattern":
        return [image_of(kind, masker, scan)]
    frames = masker.scores(scan)
    return [part.mean(axis=0) for part in np.array_split(frames, min(most, len(frames)))]
