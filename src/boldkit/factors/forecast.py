"""One-step forecasts in a scan's own units. All but `dmfa-smoothed` use earlier frames only."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from boldkit.factors.forecasters import LinearForecaster
from boldkit.factors.running import running
from boldkit.factors.scaled import ScaledScan
from boldkit.linear.autoregression import Lagged

PREDICTORS = (
    "dmfa",
    "dmfa-smoothed",
    "previous-frame",
    "running-mean",
    "dmfa-linear",
    "autoregression",
    "drift",
)
SCORES = ["nrmse", "variance_explained", "beyond_drift"]


@dataclass(frozen=True)
class Predictor:
    """One way to forecast a frame, in the components of a basis."""

    basis: np.ndarray
    """(components, locations), orthonormal."""
    predict: Callable[[Lagged, np.ndarray], np.ndarray]
    """From the past, and the frames themselves, of which it may use only the earlier."""
    linear: LinearForecaster | None
    """For what the components leave."""


@dataclass(frozen=True)
class Forecast:
    """What DMFA's `forecast(X)` returns."""

    table: pd.DataFrame
    """participant_id, scan, frame, predictor, rmse. A scan's first frame has no forecast."""
    scores: pd.DataFrame
    """participant_id, scan, predictor, nrmse (per cent), variance_explained, beyond_drift."""
    images: list[Any] = field(default_factory=list)
    """If asked for, each scan's `dmfa` forecasts, frame for frame. The first volume is empty."""
    no_test: frozenset[str] = frozenset()
    """The scans that were trained on, or are band-passed, whose scores say nothing of forecasting."""

    @property
    def summary(self) -> pd.DataFrame:
        """Each predictor's scores, averaged within each person and then over people."""
        people = self.scores.groupby(["predictor", "participant_id"], sort=False)[SCORES]
        return people.mean().groupby("predictor", sort=False).mean().reset_index()

    @classmethod
    def joined(cls, parts: list["Forecast"]) -> "Forecast":
        return cls(
            pd.concat([part.table for part in parts], ignore_index=True),
            pd.concat([part.scores for part in parts], ignore_index=True),
            [image for part in parts for image in part.images],
            frozenset().union(*(part.no_test for part in parts)),
        )


def forecast_frames(
    scaled: ScaledScan, predictors: Mapping[str, Predictor], memory: int, stimuli: np.ndarray
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """From the second frame on, chunks of (frames, locations) truth with each predictor's forecast of it."""
    bases = {id(each.basis): each.basis for each in predictors.values()}
    is_small = scaled.scan.n_frames * scaled.kernel.n_voxels * memory < 2**24
    kept = list(running(scaled, memory)) if is_small else None
    seen = [
        (
            part.depth,
            {key: (part.lags @ basis.T, part.scaled_truth @ basis.T) for key, basis in bases.items()},
        )
        for part in kept or running(scaled, memory)
    ]
    depth, gains = np.concatenate([depth for depth, _ in seen]), {}
    for name, predictor in predictors.items():
        lags, values = (
            np.concatenate([projected[id(predictor.basis)][side] for _, projected in seen]) for side in (0, 1)
        )
        gains[name] = predictor.predict(Lagged(lags, depth, stimuli[1:]), values)
        gains[name] -= predictor.linear.of_the_rest(lags, depth) if predictor.linear else 0
    done = 0
    for part in kept or running(scaled, memory):
        rows, done = slice(done, done + len(part.truth)), done + len(part.truth)
        scale = np.where(np.isfinite(part.scale), part.scale, 0) * scaled.view.covered
        forecasts = {"previous-frame": part.previous, "running-mean": part.mean, "drift": part.baseline}
        for name, predictor in predictors.items():
            rest = predictor.linear.of_the_rest(part.lags, part.depth) if predictor.linear else 0
            forecasts[name] = part.baseline + scale * (gains[name][rows] @ predictor.basis + rest)
        yield part.truth, forecasts


def forecast_scan(
    scaled: ScaledScan,
    chunks: Iterator[tuple[np.ndarray, dict[str, np.ndarray]]],
    smoothed: Iterator[np.ndarray],
    images: bool,
) -> Forecast:
    """`smoothed` gives the authors' prediction of each cleaned frame."""
    scan, view, start = scaled.scan, scaled.view, 1
    errors, volumes = [], [np.zeros((1, scaled.kernel.n_voxels), dtype=np.float32)]
    total, squares = np.zeros(scaled.kernel.n_voxels), 0.0
    next(smoothed)
    for truth, forecasts in chunks:
        removed, start = truth - view.signal(start, start + len(truth)), start + len(truth)
        forecasts["dmfa-smoothed"] = np.where(
            view.covered, np.stack([next(smoothed) for _ in truth]) + removed, truth
        )
        names = [name for name in PREDICTORS if name in forecasts]
        errors.append([np.square(forecasts[name] - truth).sum(1, dtype=float) for name in names])
        total, squares = total + truth.sum(0, dtype=float), squares + np.square(truth, dtype=float).sum()
        volumes += [forecasts["dmfa"]] * images
    error = np.concatenate(errors, axis=1)
    variance, sums = squares - total @ total / error.shape[1], error.sum(1)
    keys = {"participant_id": scan.participant_id, "scan": scan.name}
    table = {
        "frame": np.repeat(scan.frame_numbers[1:], len(names)),
        "predictor": names * error.shape[1],
        "rmse": np.sqrt(error.T.ravel() / view.covered.sum()),
    }
    scores = {
        "predictor": names,
        "nrmse": 100 * np.sqrt(sums / squares),
        "variance_explained": 1 - sums / variance if error.shape[1] > 1 and variance > 0 else np.nan,
        "beyond_drift": 1 - sums / (sums[-1] or np.nan),
    }
    image = [scaled.kernel.space.image(np.concatenate(volumes))] if images else []
    return Forecast(pd.DataFrame(keys | table), pd.DataFrame(keys | scores), image)
