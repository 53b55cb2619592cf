"""What the training scans look like as a group, against which new scans are held."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boldkit.errors import InputError, warn
from boldkit.geometry.spaces import require_template
from boldkit.identifiers import identity
from boldkit.storable import storable
from boldkit.study import one_per_run
from boldkit.study.grid import Grid
from boldkit.study.scaling import standardised
from boldkit.study.scan import Scan
from boldkit.text import counted, some

_MOST_SCANS, _MOST_VOXELS, _MOST_REGIONS = 40, 1500, 60
_OVERLAP_MARGIN, _LIKENESS_MARGIN = 0.12, 0.25
_CLEAR_LIKENESS = 0.4


@storable
@dataclass(frozen=True, eq=False)
class Reference:
    """A small summary of the training scans, which every model stores in order to notice unlike new ones.

    For images it is their mean at some points, and for region series their mean connectivity. A new scan
    that covers much less of those points, or correlates much less with the mean than any training scan did,
    is probably registered otherwise or comes from another atlas.
    """

    probes: np.ndarray
    """(points, 3) places in the brain, or the numbers of some vertices, or the labels of some regions."""
    template: np.ndarray
    """The mean image at those places, or the mean correlations between those regions."""
    least_overlap: float = 0.0
    least_likeness: float = 0.0
    """The lowest correlation of a training scan with the others' mean."""
    n_regions: int | None = None
    n_frames: float = 0.0
    in_template: bool = False
    """Whether they are images in a space that people share."""
    are_connectomes: bool = False

    @classmethod
    def learn(cls, scans: Sequence[Scan]) -> "Reference | None":
        stored = one_per_run(scans)
        stored, first = stored[:: -(-len(stored) // _MOST_SCANS)], stored[0]
        if first.grid:
            alike = [scan.voxels for scan in stored if scan.grid == first.grid]
            votes = np.bincount(np.concatenate(alike))
            voxels = np.random.default_rng(0).permutation(np.flatnonzero(2 * votes >= votes.max()))
            voxels = voxels[:_MOST_VOXELS]
            reference = cls(
                first.grid.coordinates(voxels) if isinstance(first.grid, Grid) else voxels, np.zeros(0)
            )
        else:
            probes = np.array(first.regions[:: -(-len(first.regions) // _MOST_REGIONS)])
            reference = cls(probes, np.zeros(0), n_regions=len(first.regions))
        profiles = np.array([profile for profile in map(reference._profile, stored) if profile is not None])
        if not profiles.size:
            return None
        filled = np.nan_to_num(profiles)
        others = filled.sum(axis=0) - filled * (len(filled) > 1)
        likeness = min(map(_likeness, profiles, others))
        overlap = float(np.isfinite(profiles).mean(axis=1).min())
        several = len({identity(scan.participant_id) for scan in scans}) > 1
        return replace(
            reference,
            template=filled.mean(axis=0).astype("f"),
            in_template=bool(first.grid) and not first.own_space and (several or "space" in first.labels),
            are_connectomes=first.is_connectome,
            least_overlap=overlap,
            least_likeness=0.0 if first.is_activation_map else likeness,  # estimates show no anatomy
            n_frames=float(np.median([scan.whole().n_frames for scan in stored])),
        )

    def warn_of_misfits(self, scans: Sequence[Scan]) -> None:
        misfits = {}
        if self.in_template:
            require_template(scans, "the model's training scans")
        for scan in one_per_run(scan for scan in scans if scan.copies is None):
            if scan.is_connectome != self.are_connectomes:
                kind = "connectivity matrices" if self.are_connectomes else "scans with frames"
                raise InputError(f"The model learned from {kind}, unlike {scan.name}. Give it the same kind.")
            if (
                self.n_regions
                and scan.regions
                and not scan.is_connectome
                and is_too_short(count := scan.whole().n_frames, self.n_frames)
            ):
                raise InputError(
                    f"{scan.name} has only {counted(count, 'frame')}, too few for a series. Leave it out."
                )
            if (profile := self._profile(scan)) is None:
                continue
            overlap, likeness = np.isfinite(profile).mean(), _likeness(profile, self.template)
            if overlap < self.least_overlap - _OVERLAP_MARGIN:
                misfits[scan.name] = f"covers {overlap:.0%} of the model's brain"
            elif self.least_likeness > _CLEAR_LIKENESS and likeness < self._floor:
                what = "a mean image" if scan.grid else "connectivity"
                misfits[scan.name] = f"has {what} that correlates {likeness:.2f} with theirs"
        if misfits:
            cause = (
                "shifted, registered to another template, or from another scanner"
                if self.n_regions is None
                else "of another atlas, or in another order"
            )
            name, fault = next(iter(misfits.items()))
            warn(
                f"The model's training scans are unlike {counted(len(misfits), 'new scan')} "
                f"({some(misfits, 3)}): "
                f"{name} {fault}. They may be {cause}, and results for them wrong."
            )

    @property
    def _floor(self) -> float:
        """Connectivity varies far more between people than anatomy does."""
        return self.least_likeness - _LIKENESS_MARGIN if self.n_regions is None else self.least_likeness / 3

    def _profile(self, scan: Scan) -> np.ndarray | None:
        """NaN where an image has no brain. None for a scan of another kind."""
        if self.n_regions is not None:
            column_of = {label: column for column, label in enumerate(scan.regions)}
            if not set(self.probes) <= set(column_of):
                return None
            probed = [column_of[label] for label in self.probes]
            pairs = np.tril_indices(len(probed), -1)
            if scan.is_connectome:
                return scan.connectome[np.ix_(probed, probed)][pairs]
            scores = standardised(scan.whole().stored[:, probed].astype("f"))
            return (scores.T @ scores / len(scores))[pairs]
        if scan.grid is None or isinstance(scan.grid, Grid) != (self.probes.ndim == 2):
            return None
        flat, inside = self.probes, np.ones(len(self.probes), bool)
        if isinstance(scan.grid, Grid):
            flat, inside = scan.grid.nearest(self.probes)
        columns = np.searchsorted(scan.voxels, flat).clip(max=len(scan.voxels) - 1)
        inside &= scan.voxels[columns] == flat
        return np.where(inside, scan.mean[columns] / (np.abs(scan.mean).mean() or 1.0), np.nan)


def is_too_short(n_frames: int, median: float) -> bool:
    return n_frames < min(median / 4, 8)


def _likeness(profile: np.ndarray, template: np.ndarray) -> float:
    known = np.isfinite(profile)
    if known.sum() < 10:
        return 0.0
    return float(standardised(np.column_stack([profile, template])[known]).prod(axis=1).mean())
