"""One simulated person's anatomy, networks and scans."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage, signal, stats

from boldkit.simulate.brain import brain_mask, grey_matter

Effect = Literal["anatomy", "amplitude", "coupling", "lead", "none"]

TR = 2.0
REGION_SIGMA_MM = 10.0
# Six networks of four regions, near their usual places in MNI space.
NETWORKS = {
    "default": [(0, -54, 28), (0, 52, 0), (-46, -66, 32), (46, -64, 32)],
    "visual": [(-12, -88, 2), (12, -88, 2), (-38, -78, -10), (38, -76, -10)],
    "motor": [(-38, -22, 56), (38, -22, 56), (0, -14, 60), (0, -58, -24)],
    "auditory": [(-54, -20, 6), (54, -18, 6), (-50, -4, -24), (50, -2, -24)],
    "salience": [(-36, 18, 2), (36, 20, 2), (0, 22, 34), (0, -16, 6)],
    "control": [(-42, 26, 32), (42, 28, 32), (-28, -58, 54), (28, -56, 54)],
}
CENTRES_MM = np.array(list(NETWORKS.values()), dtype=float).reshape(-1, 3)
NETWORK_OF = np.repeat(np.arange(len(NETWORKS)), 4)
_BURN_IN = 16


class Brain:
    """The grid that everyone shares."""

    def __init__(self, voxel_size: float) -> None:
        self.voxel_size = voxel_size
        self.image = brain_mask(voxel_size)
        self.mask = np.asarray(self.image.dataobj) > 0
        self.coordinates = np.argwhere(self.mask) * voxel_size + self.image.affine[:3, 3]
        self.grey = grey_matter(voxel_size)[self.mask]

    def smooth_field(self, rng: np.random.Generator, sigma_mm: float) -> np.ndarray:
        """(voxels,) noise of unit variance."""
        field = ndimage.gaussian_filter(rng.standard_normal(self.mask.shape), sigma_mm / self.voxel_size)
        return np.asarray(stats.zscore(field[self.mask]))

    def blobs(self, centres: np.ndarray) -> np.ndarray:
        """(regions, voxels) Gaussians of height 1."""
        distances = np.array([np.square(self.coordinates - centre).sum(axis=1) for centre in centres])
        return np.exp(-distances / (2 * REGION_SIGMA_MM**2)).astype(np.float32)


@dataclass(frozen=True)
class Site:
    gain: np.ndarray
    noise: float

    @classmethod
    def draw(cls, brain: Brain, rng: np.random.Generator) -> "Site":
        coil = 1 + 0.05 * brain.smooth_field(rng, 40)
        return cls(rng.lognormal(0, 0.2) * coil, 0.01 * rng.lognormal(0, 0.15))


class Person:
    """`dose` is the effect's size times the person's level of it; `regions` are the two that it may touch."""

    def __init__(
        self,
        brain: Brain,
        site: Site,
        effect: Effect,
        dose: float,
        regions: list[int],
        rng: np.random.Generator,
    ) -> None:
        self.brain, self.site, self.regions, self.rng = brain, site, regions, rng
        self.maps = brain.blobs(CENTRES_MM + rng.normal(0, 2, CENTRES_MM.shape))
        self.amplitudes = 0.015 * rng.lognormal(0, 0.15, len(CENTRES_MM))
        self.cohesion = rng.uniform(0.25, 0.55, len(NETWORKS))[NETWORK_OF]
        self.peak_seconds = rng.uniform(4.5, 6.0)
        variation = 0.04 * brain.smooth_field(rng, 8) + 0.02 * rng.standard_normal(len(brain.grey))
        self.anatomy = 1000 * site.gain * (0.75 + 0.35 * brain.grey) * (1 + variation)
        self.coupling = np.tanh(0.7 * dose) if effect == "coupling" else 0.0
        self.leads = effect == "lead"
        if self.leads:
            self.coupling, self.regions = np.tanh(0.7 * abs(dose)), regions[:: 1 if dose > 0 else -1]
        if effect == "amplitude":
            self.amplitudes[regions[0]] *= 2**dose
        if effect == "anatomy":
            self.anatomy *= 0.85 ** (dose * self.maps[regions[0]])

    def scan(self, n_frames: int) -> np.ndarray:
        """(frames, voxels) BOLD signal."""
        rng, n_voxels = self.rng, len(self.anatomy)
        networks, local = self._series(n_frames, len(NETWORKS)), self._series(n_frames, len(CENTRES_MM))
        activity = np.sqrt(self.cohesion) * networks[:, NETWORK_OF] + np.sqrt(1 - self.cohesion) * local
        first, second = self.regions
        if self.leads:
            # One source reaches both, the second a frame later. Swapping the two leaves every correlation at
            # no lag, and every spectrum, as it was.
            source = self._series(n_frames + 1, 1)[:, 0]
            activity[:, [first, second]] *= np.sqrt(1 - self.coupling)
            activity[:, [first, second]] += np.sqrt(self.coupling) * np.column_stack(
                [source[1:], source[:-1]]
            )
        else:
            # Mixing at unit variance keeps a coupling from showing in either region's amplitude.
            activity[:, second] *= np.sqrt(1 - self.coupling**2)
            activity[:, second] += self.coupling * activity[:, first]
        time = np.linspace(-1, 1, n_frames)
        series = np.column_stack(
            [activity * self.amplitudes, 0.003 * self._series(n_frames, 1), time, time**2]
        )
        drift = [size * self.brain.smooth_field(rng, 30) for size in (0.01, 0.002)]
        change = series.astype(np.float32) @ np.vstack([self.maps, self.brain.grey, *drift], dtype=np.float32)
        change += self.site.noise * rng.standard_normal((n_frames, n_voxels), dtype=np.float32)
        return (1 + change) * self.anatomy.astype(np.float32)

    def _series(self, n_frames: int, count: int) -> np.ndarray:
        """(frames, count) white neural activity through this person's haemodynamics, at unit variance."""
        seconds = np.arange(_BURN_IN) * TR
        response = stats.gamma.pdf(seconds, self.peak_seconds + 1) - stats.gamma.pdf(seconds, 16) / 6
        neural = self.rng.standard_normal((n_frames + _BURN_IN, count))
        return np.asarray(signal.lfilter(response / np.linalg.norm(response), 1, neural, axis=0)[_BURN_IN:])
