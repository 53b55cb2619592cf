"""Linear models of what does not change during a scan: its mean image, and each voxel's amplitude.

A network that sees mean images recognises each training person by theirs, and stops learning. And its few
components pass over an amplitude that differs in only a few voxels. A ridge model of either map can be
cross-validated exactly, so it is used only as far as it generalises.
"""

from dataclasses import dataclass, replace

import numpy as np

from boldkit.storable import storable
from boldkit.study import Scan
from boldkit.tff.examples import Examples
from boldkit.tff.inputs import Box
from boldkit.tff.ridge import MOST_SAMPLES, fit_ridge

MAPS = {"anatomy": Box.mean_image, "amplitude": Box.amplitude_image}
_MAX_CELLS = 6_000
_FEWEST_UNITS = 10
_MIN_EVIDENCE_Z = 3.0


@storable
@dataclass(frozen=True, eq=False)
class MapModel:
    kind: str
    weights: np.ndarray
    """(voxels, outputs)."""
    intercept: np.ndarray

    def times(self, factor: float) -> "MapModel":
        return MapModel(self.kind, factor * self.weights, factor * self.intercept)

    def image(self, box: Box, scan: Scan) -> np.ndarray:
        return MAPS[self.kind](box, scan)

    def outputs(self, box: Box, scan: Scan) -> np.ndarray:
        return np.asarray(self.image(box, scan) @ self.weights + self.intercept)


def fit_maps(kinds: list[str], box: Box, examples: Examples) -> tuple[list[MapModel], Examples]:
    """The models that are of use, and the examples with their cross-validated outputs as offsets."""
    models: list[MapModel] = []
    if len(set(examples.units)) < _FEWEST_UNITS or any(scan.onset is not None for scan in examples.scans):
        return models, examples
    cell_of = _cells(box)
    sizes = np.bincount(cell_of)
    used = examples.thinned(MOST_SAMPLES)
    for kind in kinds:
        some = examples.at(used)
        images = (np.bincount(cell_of, MAPS[kind](box, scan))[None] / sizes for scan in some.scans)
        ridge = fit_ridge([image.astype("f") for image in images], some.targets, some.units, some.offsets)
        if ridge.evidence >= _MIN_EVIDENCE_Z:
            model = MapModel(kind, (ridge.weights / sizes[:, None])[cell_of].astype("f"), ridge.intercept)
            outputs = np.array([model.outputs(box, scan) for scan in examples.scans], dtype="f")
            outputs[used] = ridge.held_out
            models = [*(earlier.times(ridge.trust) for earlier in models), model]
            examples = replace(examples, offsets=ridge.trust * examples.offsets + outputs)
    return models, examples


def _cells(box: Box) -> np.ndarray:
    """(voxels,) numbers of the cubes that voxels are averaged in, to keep the features few."""
    side = int(np.ceil((len(box.space.voxels) / _MAX_CELLS) ** (1 / 3)))
    cubes = np.ravel_multi_index((box.space.indices // side).T, box.space.grid.shape)
    return np.unique(cubes, return_inverse=True)[1]
