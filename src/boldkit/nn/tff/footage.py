"""Scans of one stimulus, laid side by side in time, and the closed-form encoder that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.errors import InputError
from boldkit.geometry.shared_filters import WINDOW_FRAMES, recognition, shared_filters
from boldkit.identifiers import bare
from boldkit.linear.components import innovations, time_whitening
from boldkit.nn.tff.inference import in_batches
from boldkit.nn.tff.network import FrameEncoder, Masker
from boldkit.nn.tff.principal import components_of, set_projection
from boldkit.study import Scan, Study
from boldkit.text import some

HELD_OUT_SHARE = 0.2
FEWEST_FRAMES = 40
_MOST_COMPONENTS, _MOST_VALUES, _SCANS_TO_SCORE = 512, 2**26, 32
# How many frames a frame's innovation reaches back, and the floor of the spatial whitening.
_ORDERS, _FLOORS = (1, 8), (0.05, 1.0)


@dataclass(frozen=True)
class Footage:
    """What people met of one stimulus."""

    parts: list[list[Scan]]
    """For each run, the samples of it that may be learned from."""
    present: np.ndarray
    """(runs, frames of the stimulus)."""

    def split(self) -> tuple["Footage", "Footage"]:
        """The first frames, to learn from, and the last ones, to judge by."""
        known = np.flatnonzero(self.present.any(axis=0))
        is_late = np.arange(self.present.shape[1]) >= known[round((1 - HELD_OUT_SHARE) * len(known))]
        return replace(self, present=self.present & ~is_late), replace(self, present=self.present & is_late)


def footage_of(scans: Study, column: str) -> list[Footage]:
    """For each value of the column that two or more people have."""
    column, runs = scans.column(column), {}  # type: ignore[var-annotated]
    for scan in scans:
        if value := scan.labels.get(column):
            runs.setdefault(bare(value), {}).setdefault(scan.folder, []).append(scan)
    found = []
    for value, by_folder in runs.items():
        parts = list(by_folder.values())
        if len({run[0].participant_id for run in parts}) < 2:
            continue
        if np.ptp(times := [run[0].tr or 0.0 for run in parts]) > 1e-3:
            raise InputError(
                f"The scans with {column}={value} have TRs of {some(sorted(set(times)))} s, so they do not "
                "match frame for frame. Give --resample-tr."
            )
        numbers = [np.concatenate([part.frame_numbers for part in run]) for run in parts]
        frames = np.arange(max(map(max, numbers)) + 1)
        present = np.array([np.isin(frames, own) for own in numbers])
        if (present.sum(axis=0) > 1).sum() >= FEWEST_FRAMES:
            found.append(Footage(parts, present))
    if not found:
        raise InputError(
            f"No two training people share {FEWEST_FRAMES} frames of scans with one value of {column}. Give "
            "--same-stimulus the column that names the stimulus, such as task."
        )
    return found


@torch.no_grad()
def project_on_shared(
    encoder: FrameEncoder, masker: Masker, stimuli: Sequence[Footage], device: torch.device, seed: int
) -> None:
    """Set the projection to the filters in which people agree. Their settings are judged on later footage."""
    scans = [part for footage in stimuli for run in footage.parts for part in run]
    rows, centre, _ = components_of(encoder, masker, scans, device, seed, _MOST_COMPONENTS)
    directions = nn.functional.normalize(rows).T
    size = len(rows) * sum(footage.present.size for footage in stimuli)
    stimuli = [_thinned(footage, _MOST_VALUES / size) for footage in stimuli]
    series = [on_the_clock(encoder, masker, footage, directions, centre, device) for footage in stimuli]
    news = {order: _innovations(series, stimuli, order) for order in _ORDERS}

    def filters(order: int, floor: float, among: Sequence[Footage]) -> np.ndarray:
        kept = [
            values * footage.present[..., None] for values, footage in zip(news[order], among, strict=True)
        ]
        return shared_filters(kept, floor, encoder.width)

    early, late = zip(*(footage.split() for footage in stimuli), strict=True)

    def score(choice: tuple[int, float]) -> float:
        weights = filters(*choice, early)
        held = [
            values[:_SCANS_TO_SCORE, footage.present.any(axis=0)] @ weights
            for values, footage in zip(news[_ORDERS[-1]], late, strict=True)
        ]
        return sum(recognition(courses) for courses in held if courses.shape[1] > WINDOW_FRAMES)

    weights = torch.from_numpy(filters(*max(product(_ORDERS, _FLOORS), key=score), stimuli))
    spread = (series[0][torch.from_numpy(stimuli[0].present)] @ weights).square().mean().sqrt()
    set_projection(encoder, directions @ weights / (spread + 1e-12), centre)


def on_the_clock(
    encoder: FrameEncoder,
    masker: Masker,
    footage: Footage,
    weights: Tensor,
    centre: Tensor,
    device: torch.device,
) -> Tensor:
    """(runs, frames of the stimulus, columns) centred codes times the weights. Missing frames are 0."""
    series = torch.zeros(*footage.present.shape, weights.shape[1])
    for row, run in zip(series, footage.parts, strict=True):
        for part in (piece for sample in run for piece in sample.parts(512)):
            (batch,) = in_batches(encoder, masker, [(part, 0, part.n_frames)], device)
            codes = encoder.encoder(encoder.channels(batch)).cpu()
            row[torch.tensor(part.frame_numbers).long()] = (codes - centre) @ weights
    return series


def _thinned(footage: Footage, share: float) -> Footage:
    count = len(footage.parts)
    kept = np.unique(np.linspace(0, count - 1, max(round(min(share, 1) * count), 2)).round().astype(int))
    return Footage([footage.parts[row] for row in kept], footage.present[kept])


def _innovations(series: Sequence[Tensor], stimuli: Sequence[Footage], order: int) -> list[np.ndarray]:
    """What the frames before do not predict of each frame, and 0 where one of them is missing."""
    masks = [torch.from_numpy(footage.present) for footage in stimuli]
    windows = (
        (
            values[:_SCANS_TO_SCORE].unfold(1, order, order).mT.flatten(0, 1),
            mask[:_SCANS_TO_SCORE].unfold(1, order, order).flatten(0, 1),
        )
        for values, mask in zip(series, masks, strict=True)
    )
    whitening = time_whitening(windows, order)
    found = []
    for values, mask in zip(series, masks, strict=True):
        is_whole = nn.functional.pad(mask.unfold(1, order, 1).all(dim=2), (order - 1, 0))
        found.append(
            (torch.stack([innovations(run, whitening) for run in values]) * is_whole[..., None]).numpy()
        )
    return found
