"""A linear model of the mean image, which takes anatomy off the network's hands.

A network that sees mean images recognises each training person by theirs, and stops learning. A ridge
model of the same images can be cross-validated exactly, so it is used only as far as it generalises.
"""

from dataclasses import dataclass

import numpy as np

from boldkit.storable import storable
from boldkit.study import Scan
from boldkit.tff.examples import Examples
from boldkit.tff.inputs import Box
from boldkit.tff.ridge import MOST_SAMPLES, fit_ridge

_MAX_CELLS = 6_000
_FEWEST_UNITS = 10
# Chance correlations reach further than 1/√n would say, after a choice among nine models.
_MIN_EVIDENCE_Z = 3.0


@storable
@dataclass(frozen=True, eq=False)
class AnatomyModel:
    weights: np.ndarray
    """(voxels, outputs), on the global channel's mean image."""
    intercept: np.ndarray

    def outputs(self, box: Box, scan: Scan) -> np.ndarray:
        return np.asarray(box.mean_image(scan) @ self.weights + self.intercept)


def fit_anatomy(box: Box, examples: Examples) -> tuple[AnatomyModel, np.ndarray] | None:
    """The model and each scan's cross-validated outputs, or None where anatomy says nothing of use."""
    if len(set(examples.units)) < _FEWEST_UNITS or any(scan.onset is not None for scan in examples.scans):
        return None
    cell_of = _cells(box)
    sizes = np.bincount(cell_of)
    used = examples.thinned(MOST_SAMPLES)
    some = examples.at(used)
    images = [np.bincount(cell_of, box.mean_image(scan))[None] / sizes for scan in some.scans]
    ridge = fit_ridge([image.astype(np.float32) for image in images], some.targets, some.units, some.offsets)
    if ridge.evidence < _MIN_EVIDENCE_Z:
        return None
    model = AnatomyModel((ridge.weights / sizes[:, None])[cell_of].astype(np.float32), ridge.intercept)
    outputs = np.array([model.outputs(box, scan) for scan in examples.scans])
    outputs[used] = ridge.held_out
    return model, outputs


def _cells(box: Box) -> np.ndarray:
    """(voxels,) numbers of the cubes that voxels are averaged in, to keep the features few."""
    side = int(np.ceil((len(box.space.voxels) / _MAX_CELLS) ** (1 / 3)))
    cubes = np.ravel_multi_index((box.space.indices // side).T, box.space.grid.shape)
    return np.unique(cubes, return_inverse=True)[1]
