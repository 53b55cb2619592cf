"""What is measured of each sample at each edge, region and voxel, for the test of a map."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from boldkit.features import CorrelationFeatures, ResponseFeatures
from boldkit.geometry import Parcels, Space
from boldkit.linear.connectomes import edges
from boldkit.sampling.kinds import sample_kind
from boldkit.sampling.trials import trial_patterns
from boldkit.study import Study

Level = Literal["edges", "regions", "voxels"]


@dataclass(frozen=True)
class Measure:
    name: str
    level: Level
    values: np.ndarray
    """(samples, places), and NaN where a scan lacks the place."""


def of_regions(study: Study, regions: Parcels, with_edges: bool) -> list[Measure]:
    kind, found = sample_kind(study), []
    if kind in ("3D images", "activation maps"):
        values = np.array([regions.mean(scan) for scan in study], np.float32)
        return [_of_images(kind, "regions", values)]
    is_empty = regions.are_empty(study)
    if with_edges:
        values = CorrelationFeatures(atlas=regions).fit_transform(study)
        lacks = np.array([edges(empty[:, None] | empty) > 0 for empty in is_empty])
        found.append(Measure("connectivity", "edges", np.where(lacks, np.nan, values)))
    if kind == "events":
        values = ResponseFeatures(atlas=regions).fit_transform(study)
        found.append(Measure("response", "regions", np.where(is_empty, np.nan, values)))
    elif not study[0].is_connectome:
        spreads = np.array([series.std(axis=0) for series in regions.series(study, scaled=True)])
        found.append(Measure("amplitude", "regions", _log_shares(spreads)))
    return found


def of_voxels(study: Study, space: Space) -> list[Measure]:
    if (kind := sample_kind(study)) == "events":
        return [
            Measure("response", "voxels", trial_patterns(study, lambda run: space.view(run).normalised()))
        ]
    means, spreads = np.empty((2, len(study), space.n_locations), np.float32)
    for mean, spread, scan in zip(means, spreads, study, strict=True):
        view = space.view(scan)
        mean[:], spread[:] = np.where(view.covered, view.mean, 0), view.std
    amplitude = [Measure("amplitude", "voxels", _log_shares(spreads))] if kind == "whole scans" else []
    return [_of_images(kind, "voxels", means), *amplitude]


def _of_images(kind: str, level: Level, values: np.ndarray) -> Measure:
    values[values == 0] = np.nan
    if kind == "activation maps":
        return Measure("activation", level, values)
    return Measure("mean image", level, values / np.nanmedian(np.abs(values), axis=1, keepdims=True))


def _log_shares(spreads: np.ndarray) -> np.ndarray:
    """Against the scan's median, since a scanner's gain is arbitrary."""
    logs = np.log(np.where(spreads > 0, spreads, np.nan))
    return np.asarray(logs - np.nanmedian(logs, axis=1, keepdims=True))
