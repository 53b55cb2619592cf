"""Cleaning in time: dropping and scrubbing frames, regression, filtering and resampling."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from boldkit.errors import InputError
from boldkit.readers.confounds import Confounds
from boldkit.readers.limits import MAX_FRAMES
from boldkit.readers.timing import Clock
from boldkit.study.preparation import Preparation

_ROUNDING = 4 * np.finfo(np.float32).eps


@dataclass(frozen=True)
class Cleaned:
    """Of a block of voxels."""

    z_scores: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    removed_weights: np.ndarray


class Cleaning:
    """The plan for one scan, made from its header and confounds and applied to its voxels block by block."""

    def __init__(
        self,
        name: str,
        clock: Clock,
        tr: float | None,
        confounds: Confounds | None,
        preparation: Preparation,
        blank: Sequence[int] = (),
    ) -> None:
        """`blank` are the frames of the file that hold no signal."""
        self._preparation, self._tr, n_frames = preparation, tr or 0.0, len(clock.numbers)
        self._regressors, kept = np.zeros((n_frames, 0)), np.arange(n_frames)
        if preparation.confounds:
            if confounds is None:
                raise InputError(
                    f"{name} has no table of confounds, which --confounds {preparation.confounds} needs. "
                    "Put fMRIPrep's beside it, name one in a manifest, or give --confounds none."
                )
            self._regressors, kept = confounds.choose(
                preparation.confounds, preparation.fd_threshold, preparation.dvars_threshold
            )
        self.unsteady = confounds.unsteady() if confounds else kept[:0]
        self.interpolated, unusable = clock.interpolated, np.zeros(n_frames, bool)
        unusable[: preparation.drop_frames or 0] = unusable[self.unsteady] = True
        unusable[self.interpolated] = unusable[list(blank)] = True
        self.kept, self.n_blank = kept[~unusable[kept]], len(blank)
        self._numbers = clock.numbers[self.kept]
        if len(self.kept) < min(n_frames, 2):
            raise InputError(
                f"Dropping and scrubbing leave {len(self.kept)} of the {n_frames} frames of {name}. "
                "Drop fewer, raise the thresholds, or leave it out."
            )
        if len(np.union1d(kept, self.unsteady)) < n_frames and self.leaves_no_signal:
            raise InputError(
                f"Scrubbing leaves {len(self.kept)} of the {n_frames} frames of {name}, too few for its "
                f"{self._regressors.shape[1]} confounds to leave any signal. "
                "Raise the thresholds, or leave it out."
            )
        if preparation.needs_tr and not tr:
            raise InputError(
                f"{name} has no repetition time, which filtering and resampling need. Give --tr."
            )
        if preparation.filters:
            self._check_filter(name)
        self.frame_numbers = self._numbers
        self.seconds = None if clock.seconds is None else clock.seconds[self.kept]
        self._resampling: sparse.csr_matrix | None = None
        if preparation.resample_tr and abs(preparation.resample_tr - self._tr) > 1e-6:
            self.frame_numbers, self._resampling = _resampling(
                name, self._numbers, self.seconds, self._tr, preparation.resample_tr
            )
            self.seconds = None

    @property
    def can_be_undone(self) -> bool:
        return not self._preparation.filters and self._resampling is None

    @property
    def leaves_no_signal(self) -> bool:
        return self._regressors.shape[1] > 0 and self.removed_series.shape[1] >= len(self.kept) - 1

    @cached_property
    def removed_series(self) -> np.ndarray:
        """(kept frames, terms) orthonormal and centred: the span of the trend and the confounds."""
        # As in nilearn, frames that are scrubbed here close ranks.
        trend = (np.arange(len(self.kept), dtype=float) + self._numbers - self.kept)[:, None]
        detrends = self._preparation.detrend and len(self.kept) > 2
        terms = np.hstack([trend[:, : int(detrends)], self._regressors[self.kept]])
        terms = terms[:, np.ptp(terms, axis=0) > 0]
        if not terms.size:
            return terms.astype(np.float32)
        basis, strengths, _ = np.linalg.svd(
            (terms - terms.mean(axis=0)) / terms.std(axis=0), full_matrices=False
        )
        return np.ascontiguousarray(basis[:, strengths > 1e-12 * strengths[0]], dtype=np.float32)

    def apply(self, frames: np.ndarray) -> Cleaned:
        """Clean and z-score (all frames, voxels), which it may overwrite.

        Without a filter this is `nilearn.signal.clean`'s projection, less its frames × frames matrix.
        """
        signal = frames if len(self.kept) == len(frames) else frames[self.kept]
        # Starting from the first frame keeps float32 sums small, and a constant voxel exactly constant.
        first = signal[0].copy()
        signal -= first
        offset = signal.mean(axis=0)
        signal -= offset
        mean, scale = first + offset, _deviation(signal)
        if self._preparation.filters:
            signal, weights = self._filtered(signal), signal[:0]
        else:
            weights = self.removed_series.T @ signal
            signal -= np.dot(self.removed_series, weights)
        if self._resampling is not None:
            signal = self._resampling @ signal
        if not self.can_be_undone:
            signal -= signal.mean(axis=0)
        std = _deviation(signal)
        std[std <= _ROUNDING * (4 * scale + np.abs(mean) / 8)] = 0
        signal *= np.divide(1, std, out=np.zeros_like(std), where=std > 0)
        return Cleaned(signal.astype(np.float16), mean, std, weights)

    def _filtered(self, signal: np.ndarray) -> np.ndarray:
        from nilearn.signal import clean
        from scipy.interpolate import CubicSpline

        # The filter needs even steps, so scrubbed frames are bridged, and left out again afterwards.
        span = np.arange(self._numbers[0], self._numbers[-1] + 1)
        both = np.hstack([signal, self._regressors[self.kept]])
        if len(span) > len(self.kept):
            both = CubicSpline(self._numbers, both)(span)
        with warnings.catch_warnings(action="ignore"):
            cleaned = clean(
                both[:, : signal.shape[1]],
                confounds=both[:, signal.shape[1] :] if self._regressors.shape[1] else None,
                sample_mask=self._numbers - span[0] if len(span) > len(self.kept) else None,
                detrend=self._preparation.detrend,
                standardize=None,
                high_pass=self._preparation.high_pass,
                low_pass=self._preparation.low_pass,
                t_r=self._tr,
                extrapolate=True,
                butterworth__copy=True,
            )
        return np.ascontiguousarray(cleaned, dtype=np.float32)

    def _check_filter(self, name: str) -> None:
        cutoffs = [hertz for hertz in (self._preparation.high_pass, self._preparation.low_pass) if hertz]
        if max(cutoffs) >= 0.5 / self._tr:
            raise InputError(
                f"{name}, at a TR of {self._tr:g} s, holds no frequency as high as {max(cutoffs):g} Hz. "
                f"Give a cut-off below {0.5 / self._tr:.3g}, in hertz."
            )
        padding = 15 * len(cutoffs) + 3  # of scipy's forward-backward filter, at nilearn's order of 5
        if self._numbers[-1] - self._numbers[0] < padding:
            raise InputError(
                f"{name} is too short to filter: that takes over {padding} frames. Leave it out."
            )


def _deviation(centred: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.einsum("tv,tv->v", centred, centred) / len(centred)))


def _resampling(
    name: str, kept: np.ndarray, seconds: np.ndarray | None, tr: float, new_tr: float
) -> tuple[np.ndarray, sparse.csr_matrix]:
    """The new frames' numbers, and their weights over the kept frames of one unbroken stretch each.

    The weights form a tent as wide as the longer TR: linear interpolation upward, an average downward.
    """
    if kept[-1] * tr / new_tr >= MAX_FRAMES:
        raise InputError(
            f"Resampling would give {name} over {MAX_FRAMES:,} frames. Give a longer --resample-tr."
        )
    numbers: list[int] = []
    rows, columns, weights = [], [], []
    for places in np.split(np.arange(len(kept)), np.flatnonzero(np.diff(kept) > 1) + 1):
        times = kept[places] * tr if seconds is None else seconds[places]
        first = int(np.ceil(times[0] / new_tr - 1e-6))
        # A scrubbed frame must still show as a gap, or a window would span it.
        first = max(first, numbers[-1] + 2) if numbers else first
        for number in range(first, int(times[-1] / new_tr + 1e-6) + 1):
            reach = max(tr, new_tr)
            near = slice(*np.searchsorted(times, [number * new_tr - reach, number * new_tr + reach]))
            tent = (1 - np.abs(times[near] - number * new_tr) / reach).clip(min=0)
            rows += [len(numbers)] * len(tent)
            columns += places[near].tolist()
            weights += (tent / tent.sum()).tolist()
            numbers.append(number)
    if not numbers:
        raise InputError(f"Resampling leaves no frame of {name}. Give a shorter --resample-tr.")
    matrix = sparse.csr_matrix((weights, (rows, columns)), (len(numbers), len(kept)), dtype=np.float32)
    return np.array(numbers), matrix
