"""Applying a DMFA with the default dynamics to one scan. Nothing here is random but `sample`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldkit.linear.autoregression import Lagged
from boldkit.models.factors.base import Piece
from boldkit.models.factors.dynamics import Dynamics
from boldkit.models.factors.forecasters import past_of, scan_mean, stimuli_of
from boldkit.models.factors.gaussian import Normal, weight_posterior
from boldkit.models.factors.openings import InitialClusters
from boldkit.models.factors.pooled import adapt
from boldkit.models.factors.refine import ShapePrior
from boldkit.models.factors.scaled import ScaledScan, covering_sequences


@dataclass(frozen=True)
class DirectDMFA:
    dynamics: Dynamics
    openings: InitialClusters
    basis: Tensor
    """(components, voxels), orthonormal, in the kernel's order."""
    mixing: np.ndarray
    """(components, factors): components times this are weights."""
    template: Tensor
    spread: np.ndarray | None
    """(factors, 4) of a sequence's factors around the template, unless they are shared."""
    noise: float
    settings: dict[str, Any]

    def components(self, scaled: ScaledScan) -> np.ndarray:
        return torch.cat([rows @ self.basis.T for rows in scaled.chunks()]).numpy()

    def follow(self, scaled: ScaledScan, smoothed: bool = False) -> tuple[np.ndarray, np.ndarray, Any]:
        """The cleaned scan's components, each frame's as the earlier ones predict them, and the states."""
        scan, values = scaled.scan, self.components(scaled)
        stimuli, mean = (
            stimuli_of(self.settings["stimulus"], self.settings["stimuli"])(scan),
            scan_mean(scan, values),
        )
        past = past_of(scan, values, stimuli, self.dynamics.depth)
        predicted, decoded = self.dynamics.follow(past, values - mean, smoothed=smoothed)
        return values, predicted + mean, decoded

    def predict(self, past: Lagged, values: np.ndarray) -> np.ndarray:
        return self.dynamics.follow(past, values)[0]

    def clusters(self, scaled: ScaledScan, spans: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
        starts = np.array([start for start, _ in spans], dtype=int)
        openings = self.components(scaled)[starts[:, None] + np.arange(self.openings.centres.shape[1])]
        firsts = openings[:, 0, : self.dynamics.size] / self.dynamics.unit
        return torch.from_numpy(self.openings.probabilities(openings)), torch.from_numpy(firsts)

    def infer(self, scaled: ScaledScan) -> list[Piece]:
        """Each frame's weights lie between its own evidence and what the dynamics expect."""
        values, predicted, _ = self.follow(scaled, smoothed=True)
        expected, pieces = torch.from_numpy(predicted @ self.mixing), []
        states = torch.from_numpy(values[:, : self.dynamics.size] / self.dynamics.unit)
        for start, stop in covering_sequences(scaled.scan, self.settings["sequence_length"]):
            shapes = self.template
            if self.spread is not None:
                prior = ShapePrior.diagonal(self.template, torch.tensor(self.spread))
                shapes = adapt(scaled.kernel, partial(scaled.chunks, start, stop), prior, self.noise).shapes
            projections, gram, _ = scaled.products(shapes, start, stop)
            weights = weight_posterior(
                projections, gram, Normal(expected[start:stop], self._log_std), self.noise
            )
            latents = {"path": states[start:stop], "expected": expected[start:stop]}
            pieces.append(Piece(start, stop, shapes, weights.mean, latents))
        return pieces

    def smoothed(self, pieces: list[Piece]) -> Iterator[Tensor]:
        return (piece.latents["expected"] for piece in pieces)

    def own_shapes(self, piece: Piece | None) -> Tensor:
        return (
            self.template
            if self.spread is None
            else Normal(self.template, torch.tensor(self.spread).log()).sample()
        )

    def sample(self, n_frames: int, cluster: int) -> Tensor:
        """(frames, factors). The components hold the noise that falls within the factors, too."""
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        opening = (
            self.openings.centres[cluster]
            + self.openings.variance**0.5
            * rng.standard_normal(self.openings.centres.shape[1:])
            / len(self.mixing) ** 0.5
        )
        return torch.from_numpy(self.dynamics.sample(opening, n_frames, rng) @ self.mixing)

    @cached_property
    def _log_std(self) -> Tensor:
        variance = np.einsum(
            "ck,cd,dk->k", self.mixing, self.dynamics.linear.components.innovation, self.mixing
        )
        signal = np.maximum(
            variance - self.noise**2 * np.square(self.mixing).sum(axis=0), 0.1 * variance + 1e-9
        )
        return torch.from_numpy(0.5 * np.log(signal))
