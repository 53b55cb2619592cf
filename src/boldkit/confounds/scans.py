"""Removing confounds from the scans themselves, for the models that have no features to remove them from.

Four things are adjusted: each location's mean, its amplitude, the covariance between the leading principal
components, and an event's mean response. Spectra and lags stay as they are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from boldkit.confounds.adjustment import Adjustment, Confounds
from boldkit.geometry import Atlas, Geometry, learn_geometry
from boldkit.geometry.copies import Copies
from boldkit.storable import storable
from boldkit.study import Scan, Study, one_per_run
from boldkit.study.scaling import relative, standardised

_MOST_COMPONENTS = 200
_MOST_FRAMES, _MOST_VALUES = 4_000, 2**26
_WEAKEST_COMPONENT = 1e-3
# A straight line can leave the positive definite matrices, far from the training covariates' mean.
_LEAST_VARIANCE = 0.1

Adjust = Callable[[str, Study, np.ndarray], np.ndarray]


@storable
@dataclass(frozen=True, eq=False)
class ScanAdjustment:
    """An `Adjustment` for each of those four things, and the way back to a scan's frames."""

    geometry: Geometry
    inward: np.ndarray
    """(locations, components), which gives the components a variance of about 1."""
    parts: dict[str, Adjustment]

    @classmethod
    def learn(
        cls, confounds: Confounds, study: Study, atlas: Atlas | None, seed: int
    ) -> tuple["ScanAdjustment", Study]:
        """The adjustment, and the samples to train on."""
        geometry = learn_geometry(study, atlas if any(scan.regions for scan in study) else None)
        geometry.check(study)
        learned = cls(geometry, _whitened_components(geometry, study, seed), {})

        def adjust(name: str, scans: Study, values: np.ndarray) -> np.ndarray:
            learned.parts[name], adjusted = Adjustment.learn(
                confounds, scans, values, seed, name != "covariance"
            )
            return adjusted

        return learned, learned._adjusted(study, adjust)

    def apply(self, study: Study) -> Study:
        if all(scan.copies is not None and scan.copies.maker is self for scan in study):
            return study
        self.geometry.check(study)

        def adjust(name: str, scans: Study, values: np.ndarray) -> np.ndarray:
            warns = name == ("mean" if study[0].onset is None else "response")
            return self.parts[name].apply(scans, values, warns) if name in self.parts else values

        return self._adjusted(study, adjust)

    def _adjusted(self, study: Study, adjust: Adjust) -> Study:
        places: dict[tuple[object, ...], list[int]] = {}
        for place, scan in enumerate(study):
            places.setdefault((scan.folder, scan.participant_id, scan.name), []).append(place)
        scans = Study(self._as_a_whole([study[place] for place in rows]) for rows in places.values())
        gains, means, amplitudes, covariances = map(np.array, zip(*map(self._summary, scans), strict=True))
        new_means = np.where(means != 0, adjust("mean", scans, _filled(means)), 0)
        logs = np.log(amplitudes, out=np.zeros_like(amplitudes), where=amplitudes > 0)
        new_amplitudes = np.exp(adjust("amplitude", scans, logs)) * (amplitudes > 0)
        excess = covariances - adjust("covariance", scans, covariances)
        responses = np.zeros((len(study), 0))
        if study[0].onset is not None:
            responses = np.array([series.mean(axis=0) for series in self.geometry.series(study)])
            responses = adjust("response", study, responses)
        copies, outward, adjusted = Copies(self), np.linalg.pinv(self.inward), list(study)
        for row, (scan, rows) in enumerate(zip(scans, places.values(), strict=True)):
            (frames,) = self.geometry.series([scan])
            frames += frames @ self.inward @ self._mixing(excess[row]) @ outward
            if responses.size:
                frames += _shifts([study[place] for place in rows], frames, responses[rows])
            arrays = {"mean": gains[row, 0] * new_means[row], "std": gains[row, 1] * new_amplitudes[row]}
            moved = copies.on_geometry(scan, self.geometry, frames, **arrays)
            for place in rows:
                adjusted[place] = replace(study[place], **moved)
        return Study(adjusted, study.excluded)

    def _as_a_whole(self, samples: Sequence[Scan]) -> Scan:
        """The stored scan. A covariate that differs between its events is left to their responses."""
        first = samples[0].labels
        shared = {
            key: value if all(sample.labels.get(key) == value for sample in samples) else None
            for key, value in first.items()
        }
        return replace(samples[0].whole(), labels=shared)

    def _summary(self, scan: Scan) -> tuple[np.ndarray, ...]:
        """The scanner's arbitrary gains, the mean and amplitudes without them, and the covariances."""
        signal, mean = self.geometry.signal(scan), self.geometry.mean(scan)
        spread = signal.std(axis=0)
        spread[spread <= 1e-6 * np.abs(mean)] = 0
        gains = np.array(
            [np.sqrt(np.square(mean).mean()) or 1.0, np.median(spread[spread > 0]) if spread.any() else 1.0]
        )
        components = standardised(signal) * (spread > 0) @ self.inward
        products = (components.T @ components / len(signal))[np.tril_indices(self.inward.shape[1])]
        return gains, *(part.astype(np.float32) for part in (mean / gains[0], relative(spread), products))

    def _mixing(self, excess: np.ndarray) -> np.ndarray:
        """What to add to the components, as a matrix, to take this much from their expected covariance."""
        count = self.inward.shape[1]
        usual, expected = np.zeros((2, count, count))
        lower = np.tril_indices(count)
        usual[lower] = self.parts["covariance"].centre
        expected[lower] = usual[lower] + excess
        return (_power(expected, -0.5) @ _power(usual, 0.5) - np.eye(count)).astype(np.float32)


def _shifts(events: Sequence[Scan], frames: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """The least change of a run's frames that gives these events those means, though their frames overlap."""
    means = np.zeros((len(events), len(frames)), np.float32)
    for weights, event in zip(means, events, strict=True):
        weights[event.start : event.stop] = 1 / event.n_frames
    return np.asarray(np.linalg.pinv(means, 0.05) @ (responses - means @ frames))


def _power(lower: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(lower)
    return (vectors * np.maximum(values, _LEAST_VARIANCE) ** exponent) @ vectors.T


def _filled(means: np.ndarray) -> np.ndarray:
    """A location that a scan lacks takes the scan's typical value."""
    typical = means.sum(axis=1, keepdims=True) / np.maximum((means != 0).sum(axis=1, keepdims=True), 1)
    return np.where(means != 0, means, typical).astype(np.float32)


def _whitened_components(geometry: Geometry, study: Study, seed: int) -> np.ndarray:
    stored = [scan.whole() for scan in one_per_run(study)]
    count = min(_MOST_FRAMES, _MOST_VALUES // geometry.n_locations)
    stored = stored[:: -(-len(stored) // count)]
    step = -(-sum(scan.n_frames for scan in stored) // count)
    frames = np.vstack([series[::step].copy() for series in geometry.series(stored)])
    # Components of too few frames have less variance in the others than in those.
    rank = max(1, min(_MOST_COMPONENTS, geometry.n_locations, len(frames) // 8))
    _, sizes, rows = randomized_svd(frames, rank, random_state=seed)
    kept = sizes**2 > _WEAKEST_COMPONENT * np.mean(sizes**2)
    return (rows[kept].T / sizes[kept] * np.sqrt(len(frames))).astype(np.float32)
