"""Linear models on one map for each sample: `voxel-linear`, and the `mean-image` control."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy import ndimage

from boldkit.errors import InputError
from boldkit.parameters import Positive, Range
from boldkit.regions.heads import calibrate, column_blocks, inner_splits, tuning_units
from boldkit.regions.ridge import fit_ridge
from boldkit.regions.supervised import AsClassifier, AsRegressor, Supervised, are_classes
from boldkit.storable import storable
from boldkit.study import Space, Study, View

SHARES = tuple(1 / 5**step for step in range(8))
MIN_VOXELS = 2
SHADING_SIGMA_MM = 20.0


@dataclass(kw_only=True, repr=False, eq=False)
class MapModel(Supervised):
    """Ridge regression on the voxels most related to the target, their share chosen by cross-validation."""

    penalty: Positive | None = None
    voxel_share: Annotated[float, Range("a number above 0, up to 1", 1e-12, 1 + 1e-12)] | None = None

    def _map(self, view: View) -> np.ndarray:
        raise NotImplementedError

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.space_ = Space.learn(study)
        maps = self._maps(study)
        spread = np.concatenate([maps[:, part].std(axis=0) for part in column_blocks(maps)])
        varies = spread > 1e-5 * np.abs(maps).max()
        self.scale_ = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        maps *= self.scale_
        units = tuning_units(study)
        share, sharpness = self._choose_share(maps, targets, units)
        self.selected_ = np.sort(_strongest(_relevance(maps, targets), share))
        ridge = fit_ridge(maps[:, self.selected_], targets, units, self.penalty)
        self.head_ = replace(ridge.head, sharpness=sharpness or ridge.head.sharpness)
        self.settings_ = {"voxel_share": share, "penalty": ridge.penalty}

    def _choose_share(
        self, maps: np.ndarray, targets: np.ndarray, units: np.ndarray
    ) -> tuple[float, float | None]:
        """Voxels are screened again inside each split: once screened, any labels look predictable."""
        usable = [1.0, *(share for share in SHARES[1:] if share * maps.shape[1] >= MIN_VOXELS)]
        shares = [self.voxel_share] if self.voxel_share else usable
        splits = inner_splits(targets, units, self.random_state)
        if not splits:
            return shares[0], None
        outputs: dict[float, list[np.ndarray]] = {share: [] for share in shares}
        for train, held in splits:
            relevance = _relevance(maps[train], targets[train])
            for share in shares:
                kept = _strongest(relevance, share)
                inner_units = units[train] if len(set(units[train])) > 1 else np.arange(len(train))
                ridge = fit_ridge(maps[np.ix_(train, kept)], targets[train], inner_units, self.penalty)
                outputs[share].append(ridge.head.outputs(maps[np.ix_(held, kept)]))
        observed = np.concatenate([targets[held] for _, held in splits])
        tried = {share: calibrate(np.vstack(parts), observed) for share, parts in outputs.items()}
        best = min(tried, key=lambda share: tried[share][1])
        return best, tried[best][0]

    def _maps(self, study: Study) -> np.ndarray:
        return np.array([self._map(self.space_.view(scan)) for scan in study], dtype=np.float32)

    def _features(self, study: Study) -> np.ndarray:
        self.space_.check(study)
        return (self._maps(study) * self.scale_)[:, self.selected_]

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self._features(study))


@dataclass(kw_only=True, repr=False, eq=False)
class VoxelLinear(MapModel):
    """Takes an event's mean response, a 3D image as it is, or a whole scan's mean and amplitude."""

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.sample_kind_ = _kind_of(study)
        super()._learn(study, targets)

    def _features(self, study: Study) -> np.ndarray:
        if (kind := _kind_of(study)) != self.sample_kind_:
            raise InputError(
                f"The model was fitted on {self.sample_kind_}, and these are {kind}. Give alike."
            )
        return super()._features(study)

    def _map(self, view: View) -> np.ndarray:
        if self.sample_kind_ == "events":
            return view.normalised().mean(axis=0)
        if self.sample_kind_ == "3D images":
            return _anatomy(view, self.space_)
        return np.concatenate([_anatomy(view, self.space_), _relative(view.std, view.covered)])


@dataclass(kw_only=True, repr=False, eq=False)
class MeanImage(MapModel):
    """Sees each scan with time averaged away, and so knows only anatomy and the scanner."""

    def _map(self, view: View) -> np.ndarray:
        return _anatomy(view, self.space_)


def _kind_of(study: Study) -> str:
    if all(scan.onset is not None for scan in study):
        return "events"
    return "3D images" if any(scan.n_frames == 1 for scan in study) else "whole scans"


def _anatomy(view: View, space: Space) -> np.ndarray:
    """The mean image twice over: as it is, and without the slow shading that hides local differences."""

    def blurred(values: np.ndarray) -> np.ndarray:
        volume = np.zeros(space.grid.shape, dtype=np.float32)
        volume.flat[space.voxels] = values
        return ndimage.gaussian_filter(volume, SHADING_SIGMA_MM / space.grid.voxel_size).flat[space.voxels]

    mean = _relative(view.mean, view.covered)
    return np.concatenate([mean, mean - blurred(mean) / blurred(np.ones_like(mean))])


def _relative(values: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Free of the scanner's arbitrary gain, with the map's typical value where the scan has none."""
    size = np.sqrt(np.mean(np.square(values[covered], dtype=np.float64)))
    return np.where(covered, values, values[covered].mean()) / (size or 1.0)


def _relevance(maps: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The share of each column's variance that the target explains."""
    design = np.eye(targets.max() + 1)[targets][:, 1:] if are_classes(targets) else targets[:, None]
    directions = np.linalg.qr(design - design.mean(axis=0))[0]
    shares = []
    for part in column_blocks(maps):
        block = maps[:, part] - maps[:, part].mean(axis=0, dtype=np.float64)
        shares.append(np.square(directions.T @ block).sum(axis=0) / (np.square(block).sum(axis=0) + 1e-12))
    return np.concatenate(shares)


def _strongest(relevance: np.ndarray, share: float) -> np.ndarray:
    return np.argsort(-relevance, kind="stable")[: max(MIN_VOXELS, round(share * len(relevance)))]


@storable
class VoxelLinearClassifier(AsClassifier, VoxelLinear): ...


@storable
class VoxelLinearRegressor(AsRegressor, VoxelLinear): ...


@storable
class MeanImageClassifier(AsClassifier, MeanImage): ...


@storable
class MeanImageRegressor(AsRegressor, MeanImage): ...
