"""One-step forecasts in a scan's own units. All but `dmfa-smoothed` use earlier frames only.

Cleaning looks at the whole scan, so these start from the frames as they were acquired, and centre and
scale each by the running moments up to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from boldkit.models.factors.base import Piece
from boldkit.models.factors.dmfa_inference import FrozenDMFA
from boldkit.models.factors.kernel import Frames
from boldkit.models.factors.scaled import ScaledScan, in_space_order

PREDICTORS = ("dmfa", "dmfa-smoothed", "previous-frame", "running-mean")
_CHUNK_FRAMES = 32
_MEMORY = 0.9


@dataclass(frozen=True)
class Forecast:
    table: pd.DataFrame
    """participant_id, scan, frame, predictor, rmse. A scan's first frame has no forecast."""
    scores: pd.DataFrame
    """participant_id, scan, predictor, nrmse (per cent), variance_explained."""
    images: list[nib.Nifti1Image] = field(default_factory=list)
    """If asked for, each scan's `dmfa` forecasts, frame for frame. The first volume is empty."""

    @property
    def summary(self) -> pd.DataFrame:
        """Each predictor's scores, averaged within each person and then over people."""
        people = self.scores.groupby(["predictor", "participant_id"], sort=False)[
            ["nrmse", "variance_explained"]
        ]
        return people.mean().groupby("predictor", sort=False).mean().reset_index()

    @classmethod
    def joined(cls, parts: list["Forecast"]) -> "Forecast":
        return cls(
            pd.concat([part.table for part in parts], ignore_index=True),
            pd.concat([part.scores for part in parts], ignore_index=True),
            [image for part in parts for image in part.images],
        )


@dataclass(frozen=True)
class _Running:
    """Some frames, with the moments of all frames up to each. Row 0 is the frame before them."""

    frames: np.ndarray
    mean: np.ndarray
    centre: np.ndarray
    scale: np.ndarray


def _running(scaled: ScaledScan) -> Iterator[tuple[int, _Running]]:
    view = scaled.view
    # Measuring from the first frame keeps float32 exact enough beside a bright mean image.
    origin = view.uncleaned(0, 1)
    total, squares = np.zeros_like(origin), 0.0
    for start in range(1, scaled.scan.n_frames, _CHUNK_FRAMES):
        frames = view.uncleaned(start - 1, start + _CHUNK_FRAMES)
        counts = np.arange(start, start + len(frames), dtype=np.float32)[:, None]
        moved = frames - origin
        moved[0] = 0  # the last chunk has counted it
        totals = total + moved.cumsum(0)
        sums = squares + np.square(moved).sum(1, dtype=float).cumsum()
        total, squares, shift = totals[-1], sums[-1], totals / counts
        scatter = (sums - (totals * shift).sum(1, dtype=float)).clip(0) / np.maximum(counts[:, 0] - 1, 1)
        mean = centre = origin + shift
        if scaled.scaling == "scan":
            centre = view.covered * mean[:, view.covered].mean(1, keepdims=True)
            scatter = scatter + np.square(mean - centre).sum(1, dtype=float)
        scale = np.sqrt(scatter / view.covered.sum()).astype(np.float32)[:, None]
        yield start, _Running(frames, mean, centre, scale)


class _Drift:
    """Stands in for detrending: each voxel's line through its earlier frames, which the model never learns.

    A young line is mostly noise, so it counts only as far as it would have mended the latest forecasts.
    """

    def __init__(self, first: np.ndarray, frame_number: int) -> None:
        self.count, self.mean_time, self.mean = 1, float(frame_number), first.copy()
        self.time_squares, self.products = 0.0, np.zeros_like(first)
        self.mended, self.size = 0.0, 0.0

    def follow(self, forecast: np.ndarray, frame_number: int, truth: np.ndarray) -> np.ndarray:
        """The forecast with the drift added. Only after that is `truth` taken in."""
        ahead = float(frame_number - self.mean_time)
        drift = self.products * (ahead / (self.time_squares or 1))
        result = forecast + drift * min(max(self.mended / (self.size or 1), 0), 1)
        self.mended = _MEMORY * self.mended + float(drift @ (truth - forecast))
        self.size = _MEMORY * self.size + float(drift @ drift)
        self.count += 1
        self.mean_time += ahead / self.count
        self.mean += (truth - self.mean) / self.count
        self.time_squares += ahead**2 * (1 - 1 / self.count)
        self.products += ahead * (truth - self.mean)
        return result


def _causal_weights(model: FrozenDMFA, scaled: ScaledScan) -> Tensor:
    """(frames, factors): the weights that the frames before each lead the model to expect."""
    kernel, projections, seen = scaled.kernel, [], []
    for start, running in _running(scaled):
        new = slice(start > 1, None)
        scale = running.scale[new]
        rows = (running.frames - running.centre)[new] / np.where(scale > 0, scale, np.inf)
        frames = Frames(torch.from_numpy(rows[:, kernel.order])[None])
        projected, gram = kernel.products(frames, model.template[None].float())
        projections.append(projected[0].double())
        seen.append(torch.from_numpy(scale[:, 0] > 0))
    filtered, steps = model.follow(scaled.scan, torch.cat(projections), gram[0].double(), torch.cat(seen))
    return model.network.emission(filtered.predicted.mean[0, steps]).mean


def _smoothed(model: FrozenDMFA, scaled: ScaledScan, pieces: list[Piece]) -> Iterator[np.ndarray]:
    """The authors' prediction of each cleaned frame, from states that were fitted to the whole sequence."""
    for piece in pieces:
        maps = scaled.kernel.maps(piece.shapes.float())
        expected = model.network.transition(piece.latents["states"].mean[:-1], piece.latents["stimuli"]).mean
        for weights in model.network.emission(expected).mean.float().split(_CHUNK_FRAMES):
            yield from scaled.restore(weights @ maps)


def forecast_frames(
    model: FrozenDMFA, scaled: ScaledScan, pieces: list[Piece]
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """From the second frame on, chunks of (frames, voxels) truth with each predictor's forecast of it."""
    weights = _causal_weights(model, scaled).float()
    maps = torch.from_numpy(in_space_order(scaled.kernel, scaled.kernel.maps(model.template.float())))
    smoothed = _smoothed(model, scaled, pieces)
    next(smoothed)
    numbers = scaled.scan.frame_numbers
    drift = _Drift(scaled.view.uncleaned(0, 1)[0], numbers[0])
    for start, running in _running(scaled):
        truth = running.frames[1:]
        stop = start + len(truth)
        removed = truth - scaled.view.signal(start, stop)
        activity = running.scale[:-1] * (weights[start:stop] @ maps).numpy() * scaled.view.covered
        forecasts = (
            np.stack(list(map(drift.follow, running.centre[:-1] + activity, numbers[start:stop], truth))),
            (np.stack([next(smoothed) for _ in truth]) + removed) * scaled.view.covered,
            running.frames[:-1],
            running.mean[:-1],
        )
        yield truth, dict(zip(PREDICTORS, forecasts, strict=True))


def forecast_scan(model: FrozenDMFA, scaled: ScaledScan, pieces: list[Piece], images: bool) -> Forecast:
    scan, n_voxels = scaled.scan, scaled.view.covered.sum()
    errors, volumes = [], [np.zeros((1, scaled.kernel.n_voxels), dtype=np.float32)]
    total, squares = np.zeros(scaled.kernel.n_voxels), 0.0
    for truth, forecasts in forecast_frames(model, scaled, pieces):
        errors.append([np.square(forecast - truth).sum(1, dtype=float) for forecast in forecasts.values()])
        total, squares = total + truth.sum(0, dtype=float), squares + np.square(truth, dtype=float).sum()
        if images:
            volumes.append(forecasts["dmfa"])
    error = np.concatenate(errors, axis=1)
    variance = squares - total @ total / error.shape[1]
    keys = {"participant_id": scan.participant_id, "scan": scan.name}
    table = {
        "frame": np.repeat(scan.frame_numbers[1:], len(PREDICTORS)),
        "predictor": PREDICTORS * error.shape[1],
        "rmse": np.sqrt(error.T.ravel() / n_voxels),
    }
    scores = {
        "predictor": PREDICTORS,
        "nrmse": 100 * np.sqrt(error.sum(1) / squares),
        "variance_explained": 1 - error.sum(1) / variance if error.shape[1] > 1 and variance > 0 else np.nan,
    }
    image = [scaled.kernel.space.image(np.concatenate(volumes))] if images else []
    return Forecast(pd.DataFrame(keys | table), pd.DataFrame(keys | scores), image)
