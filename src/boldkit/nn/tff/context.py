"""The default stage 2: from a window, predict what the brain did before it and does after it.

Reconstructing a window rewards copying its noise. Its surroundings share none of that noise, so a token helps
only by holding what lasts or recurs. Each scan is its own target: no two people are aligned in time.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.linear.components import innovations
from boldkit.nn.tff.inference import frame_vectors
from boldkit.nn.tff.inputs import Packed
from boldkit.nn.tff.network import Backbone, Masker
from boldkit.nn.tff.objective import TFFObjective
from boldkit.nn.tff.readouts import frame_means
from boldkit.nn.tff.settings import TFFSettings
from boldkit.study import Scan
from boldkit.training import Runtime, Terms

COMPONENTS = 64
BLOCK = 4
"""Frames that are summed into one target, which is less noise than each of them."""
SHORTEST_WINDOW = 4
FEWEST_STEPS, MOST_STEPS = 4, 400
_VALIDATION_STEPS = 8

Span = tuple[int, int, int]
"""A stretch's number, and a window's start and stop in it."""


class Context(TFFObjective):
    """The objective: from a window's mean token, predict the innovations on either side of it."""

    name = "Stage 2"

    def __init__(
        self,
        backbone: Backbone,
        masker: Masker,
        settings: TFFSettings,
        scans: Sequence[Scan],
        held_out: Sequence[Scan],
        runtime: Runtime,
    ) -> None:
        self.backbone, self.masker, self.settings = backbone, masker, settings
        self.blocks = -(-settings.context // BLOCK)
        stretches = [
            [(scan, *span) for scan in part for span in scan.segments()] for part in (scans, held_out)
        ]
        self.stretches = [*stretches[0], *stretches[1]]
        self.lengths = np.array([stop - start for _, start, stop in self.stretches])
        self.is_held = np.arange(len(self.lengths)) >= len(stretches[0])
        self.firsts = np.cumsum(self.lengths) - self.lengths
        self.totals = self._running_totals([*scans, *held_out], runtime)
        head = nn.Linear(settings.width, 2 * self.blocks * self.totals.shape[2])
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        self.head = nn.Sequential(nn.LayerNorm(settings.width), head)
        self.module = nn.ModuleList([backbone, self.head])

    def plan(self, rng: np.random.Generator) -> list[list[Span]]:
        """Random windows that hold about as many frames as the scans."""
        frames_in_step = self.settings.batch_size * np.mean(self._window_lengths(~self.is_held))
        steps = np.clip(round(self.lengths[~self.is_held].sum() / frames_in_step), FEWEST_STEPS, MOST_STEPS)
        return [self._draw(~self.is_held, rng) for _ in range(steps)]

    def load(self, keys: Sequence[Span]) -> tuple[Packed, Tensor, Tensor]:
        """The windows, their (windows, blocks, components) targets, and each target's weight."""
        numbers, starts, stops = np.array(keys).T
        steps = BLOCK * np.arange(self.blocks + 1)
        edges = np.stack([starts[:, None] - steps[::-1], stops[:, None] + steps], axis=1)
        edges = edges.clip(0, self.lengths[numbers, None, None]) + self.firsts[numbers, None, None]
        counts = torch.from_numpy(np.diff(edges)).flatten(1).float()
        targets = (
            self.totals[edges, np.arange(2)[:, None]].diff(dim=2).flatten(1, 2)
            / counts.clamp(min=1).sqrt()[..., None]
        )
        spans = [(self.stretches[number], start, stop) for number, start, stop in keys]
        windows = self.masker.read(
            [(scan, first + start, first + stop) for (scan, first, _), start, stop in spans]
        )
        return windows, targets, counts / counts.sum().clamp(min=1)

    def losses(self, batch: tuple[Packed, Tensor, Tensor], progress: float) -> Terms:
        windows, targets, weights = self.masker.unpack(batch[0]), batch[1], batch[2]
        windows = windows.with_noise(self.settings.noise * self.module.training)
        tokens = self.backbone.forward_features(windows)[:, 1:]
        predicted = self.head(frame_means(tokens, windows.valid)).view(targets.shape)
        return {"context": ((predicted - targets).square().mean(dim=2) * weights).sum()}

    def validate(self, device: torch.device) -> dict[str, float]:
        if not self.is_held.any():
            return {}
        rng, total = np.random.default_rng(0), torch.zeros((), device=device)
        # Windows overlap, so more of them than cover the held-out frames four times tell nothing new.
        steps = min(
            4 * self.lengths[self.is_held].sum() // (self.settings.batch_size * self.settings.window) + 2,
            _VALIDATION_STEPS,
        )
        for _ in range(steps):
            windows, targets, weights = self.load(self._draw(self.is_held, rng))
            batch = Packed(*(part.to(device) for part in windows)), targets.to(device), weights.to(device)
            total += self.losses(batch, 1.0)["context"]
        return {"validation_loss": total.item() / steps}

    def _window_lengths(self, among: np.ndarray) -> np.ndarray:
        """Windows vary in length, since the events that they will serve are not known yet."""
        longest = max(min(self.settings.window, self.lengths[among].max() - 1), 1)
        return np.arange(min(SHORTEST_WINDOW, longest), longest + 1)

    def _draw(self, among: np.ndarray, rng: np.random.Generator) -> list[Span]:
        length = int(rng.choice(self._window_lengths(among)))
        choices = np.maximum(self.lengths - length + 1, 0) * among
        numbers = rng.choice(len(choices), self.settings.batch_size, p=choices / choices.sum())
        starts = rng.integers(choices[numbers])
        pairs = zip(numbers.tolist(), starts.tolist(), strict=True)
        return [(number, start, start + length) for number, start in pairs]

    @torch.no_grad()
    def _running_totals(self, scans: Sequence[Scan], runtime: Runtime) -> Tensor:
        """(1 + frames, 2, components) running sums of what is new in each frame, going back and going on.

        What is new is judged away from the window, so that carrying its trend on earns nothing.
        """
        transformer = self.backbone.transformer
        whitening = transformer.whitening.clone() if transformer.norms_first else torch.eye(1)
        news = torch.zeros(1 + self.lengths.sum(), 2, min(COMPONENTS, self.backbone.width))
        self.backbone.to(runtime.device).eval()
        row = 1
        for scan in scans:
            vectors = frame_vectors(self.backbone, self.masker, scan, runtime)[:, :COMPONENTS].float().cpu()
            for series in (vectors[start:stop] for start, stop in scan.segments()):
                news[row : row + len(series), 0] = innovations(series.flip(0), whitening).flip(0)
                news[row : row + len(series), 1] = innovations(series, whitening)
                row += len(series)
        self.backbone.cpu()
        return news.div_(news.norm() / news.numel() ** 0.5 + 1e-12).cumsum_(dim=0)
