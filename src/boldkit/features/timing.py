"""Features that keep the order of frames."""

from collections.abc import Iterator

import numpy as np

from boldkit.core.estimator import WithAtlas
from boldkit.features.base import Features
from boldkit.features.connectivity import EdgeFeatures
from boldkit.features.spectra import USUAL_TR
from boldkit.geometry import Attribution, Geometry, learn_geometry
from boldkit.linear.connectomes import edges
from boldkit.parameters import Count
from boldkit.study import Study
from boldkit.study.scaling import standardised

LAG_SECONDS = 2.0
_MOST_STEPS = 12
_MOST_FRAMES, _CHUNK_FRAMES = 20_000, 1_024


class LaggedFeatures(EdgeFeatures):
    """For each pair of regions, how far one's correlation with the other 2 s later exceeds the reverse.

    Args:
        atlas, n_regions: As for `RegionFeatures`.
    """

    keeps_gaps = True

    def measure(self, series: np.ndarray, tr: float | None) -> np.ndarray:
        """(pairs,), positive where the pair's later region leads."""
        lag, scores = max(round(LAG_SECONDS / (tr or USUAL_TR)), 1), standardised(series)
        ahead = scores[:-lag].T @ scores[lag:] / len(scores)
        return edges(ahead - ahead.T)

    def _signed(self, weights: np.ndarray, study: Study) -> None:
        return None


class WindowFeatures(WithAtlas, Features):
    """All frames of an event, as principal components that are half whitened in space, and whitened in time.

    Averaging or repeating frames brings events to the typical length, or to 12 steps if that is less.

    Args:
        n_components: For each step.
        atlas: A label image or its path, to read regions in place of voxels.
    """

    n_components: Count = 256

    def _learn(self, study: Study) -> np.ndarray:
        import torch  # slow to import, and most features need none

        from boldkit.linear.components import in_chunks, principal_components, time_whitening

        self.geometry_: Geometry = learn_geometry(study, self._given_atlas())
        self.steps_ = min(int(np.median([scan.n_frames for scan in study])), _MOST_STEPS)
        most = max(min(_MOST_FRAMES, 2**26 // self.geometry_.n_locations) // self.steps_, 1)
        some = study[np.unique(np.linspace(0, len(study) - 1, most).round().astype(int))]
        windows = [torch.from_numpy(window) for window in self._windows(some)]
        rows = principal_components(in_chunks(windows, _CHUNK_FRAMES), self.n_components)
        projection = (rows / rows.norm(dim=1, keepdim=True) ** 1.5).T
        series = torch.stack([window @ projection for window in windows])
        valid = torch.ones(series.shape[:2], dtype=torch.bool)
        self.projection_, self.in_time_ = (
            projection.numpy(),
            time_whitening([(series, valid)], self.steps_).numpy(),
        )
        return self._apply(study)

    def _apply(self, study: Study) -> np.ndarray:
        self.geometry_.check(study)
        return np.array(
            [(self.in_time_ @ window @ self.projection_).ravel() for window in self._windows(study)]
        )

    def _windows(self, study: Study) -> Iterator[np.ndarray]:
        """Each sample's (steps, locations)."""
        for series in self.geometry_.series(study):
            firsts = np.arange(self.steps_) * len(series) // self.steps_
            sizes = np.maximum(np.diff(firsts, append=len(series)), 1)
            yield (np.add.reduceat(series, firsts) / sizes[:, None]).astype(np.float32)

    def _signed(self, weights: np.ndarray, study: Study) -> Attribution:
        """The mean over the event."""
        components = np.linalg.solve(self.in_time_, weights.reshape(self.steps_, -1)).mean(axis=0)
        return self.geometry_.to_brain(
            self.projection_ / np.square(self.projection_).sum(axis=0) @ components, study
        )

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        # Sizes have no sign, so a location takes the root sum of squares over its components.
        loadings = self.projection_ / np.square(self.projection_).sum(axis=0)
        squares = np.square(weights).reshape(self.steps_, -1).sum(axis=0)
        return self.geometry_.to_brain(np.sqrt(np.square(loadings) @ squares), study)
