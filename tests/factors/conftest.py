from dataclasses import dataclass

import numpy as np
import pytest

from benchmarks.factor_data import ellipsoid, noisy, oscillating, plant, source_maps, write_scans
from boldkit.loading import load_study
from boldkit.models.factors import DMFA


@dataclass
class Planted:
    space: object
    centres: np.ndarray
    scans: list
    manifest: object
    study: object


@pytest.fixture(scope="session")
def turning(tmp_path_factory):
    """Four people with the same ten oscillating sources, at a signal-to-noise of 1."""
    space, rng = ellipsoid(1500, voxel_size=6.0), np.random.default_rng(0)
    centres, widths = plant(space, 10, (14, 22), rng)
    maps = source_maps(space.coordinates, centres, widths)
    scans = [noisy(oscillating(80, 10, rng) @ maps, 1, rng) for _ in range(4)]
    manifest = write_scans(tmp_path_factory.mktemp("turning"), space, scans, site=["<b>$a_", "b"] * 2)
    return Planted(space, centres, scans, manifest, load_study(manifest))


@pytest.fixture(scope="session")
def dmfa(turning):
    return DMFA(n_factors=10, epochs=30).fit(turning.study[:3])
