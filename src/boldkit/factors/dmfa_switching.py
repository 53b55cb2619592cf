"""The default DMFA: TFA's factors, and a switching Markov chain that is trained on its exact likelihood."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from boldkit.errors import warn
from boldkit.factors.clusters import OPENING_FRAMES, InitialClusters
from boldkit.factors.dmfa_base import FittedDMFA, LinearBaselines, Span, within
from boldkit.factors.dynamics import Dynamics, fit_dynamics
from boldkit.factors.forecast import Predictor
from boldkit.factors.forecasters import past_of, scan_mean
from boldkit.factors.gaussian import Normal, weight_posterior
from boldkit.factors.piece import Piece
from boldkit.factors.pooled import adapt, fit_hierarchy
from boldkit.factors.refine import ShapePrior
from boldkit.factors.scaled import ScaledScan, covering_sequences, in_space_order
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import SwitchingSettings
from boldkit.linear.markov import Decoded
from boldkit.storable import storable
from boldkit.training import History, Runtime
from boldkit.training.checkpoints import checkpointed

_NO_PAST = (
    "These scans are band-passed, so each frame holds some of the next. DMFA's transition network is "
    "therefore not trained, and its states are those of a hidden Markov model of the factors' weights. "
    "To train it anyway, set epochs."
)


@storable
@dataclass(frozen=True, eq=False, kw_only=True)
class SwitchingDMFA(FittedDMFA):
    """The state is the weights' leading components, so nothing about it has to be inferred."""

    settings: SwitchingSettings
    baselines: LinearBaselines
    dynamics: Dynamics
    initial_clusters: InitialClusters
    spread: np.ndarray | None
    """(factors, 4) of a sequence's factors around the template, unless they are shared."""

    @classmethod
    def learn(
        cls, sequences: Sequences, settings: SwitchingSettings, runtime: Runtime, seed: int
    ) -> tuple[Self, History]:
        shapes, noise, spread = _learn_factors(sequences, settings)
        baselines, frames = LinearBaselines.learn(sequences, shapes, settings, seed)
        dynamics, history = fit_dynamics(frames, baselines.of_factors, settings, runtime, seed)
        if settings.states_read_no_past:
            warn(_NO_PAST)
        basis, count = baselines.basis(sequences.kernel), min(OPENING_FRAMES, sequences.length)
        openings = [
            (scaled.rows(start, start + count) @ basis.T).numpy()
            for scaled, start in sequences.parts(range(len(sequences)))
        ]
        fitted = cls(
            settings=settings,
            shapes=shapes,
            noise=noise,
            baselines=baselines,
            dynamics=dynamics,
            initial_clusters=InitialClusters.learn(np.array(openings), settings.n_clusters, seed),
            spread=spread,
        )
        return fitted, history

    def components(self, scaled: ScaledScan) -> np.ndarray:
        basis = self.baselines.basis(scaled.kernel)
        return torch.cat([rows @ basis.T for rows in scaled.chunks()]).numpy()

    def follow(self, scaled: ScaledScan, smoothed: bool = False) -> tuple[np.ndarray, np.ndarray, Decoded]:
        """The cleaned scan's components, each frame's as the earlier ones predict them, and the states."""
        scan, values = scaled.scan, self.components(scaled)
        stimuli, mean = self.stimuli(scan), scan_mean(scan, values)
        past = past_of(scan, values, stimuli, self.dynamics.depth)
        predicted, decoded = self.dynamics.follow(past, values - mean, smoothed=smoothed)
        return values, predicted + mean, decoded

    def predictor(self, scaled: ScaledScan) -> tuple[Predictor, int]:
        basis = in_space_order(scaled.kernel, self.baselines.basis(scaled.kernel))
        predictor = Predictor(basis, lambda *past: self.dynamics.follow(*past)[0], self.baselines.of_factors)
        return predictor, self.dynamics.memory

    def expected_weights(
        self, scaled: ScaledScan, pieces: list[Piece]
    ) -> list[Callable[[int], dict[str, Normal]]]:
        filtered, smoothed = (
            self.baselines.as_weights(scaled.kernel, self.follow(scaled, smooths)[1], self.dynamics.variance)
            for smooths in (False, True)
        )
        linear = self.baselines.expected_weights(scaled, self.stimuli(scaled.scan))
        expected = {"log_likelihood": filtered, **linear, "log_likelihood_smoothed": smoothed}
        return [partial(lambda piece, n_draws: within(piece, expected), piece) for piece in pieces]

    def scores(self, scaled: ScaledScan) -> dict[str, float]:
        usable = sum(max(stop - start - self.dynamics.depth, 0) for start, stop in scaled.scan.segments())
        return {"state_log_likelihood": self.follow(scaled)[2].log_likelihood / max(usable, 1)}

    def notes(self) -> list[str]:
        if self.settings.states_read_no_past:
            return [_NO_PAST]
        if gain := self.settings.training_gain:
            return [f"Training raised the likelihood of held-out sequences by {gain:.2g} nats a frame."]
        return ["Training did not improve on the linear start for held-out sequences, so the start is kept."]

    def without(self, clusters: Collection[int]) -> Self:
        return replace(self, initial_clusters=self.initial_clusters.without(clusters))

    def clusters(self, scaled: ScaledScan, spans: Sequence[Span]) -> tuple[Tensor, Tensor]:
        starts = np.array([start for start, _ in spans], dtype=int)
        openings = self.components(scaled)[
            starts[:, None] + np.arange(self.initial_clusters.centres.shape[1])
        ]
        firsts = openings[:, 0, : self.dynamics.size] / self.dynamics.unit
        return torch.from_numpy(self.initial_clusters.probabilities(openings)), torch.from_numpy(firsts)

    def infer(self, scaled: ScaledScan) -> list[Piece]:
        """Each frame's weights lie between its own evidence and what the dynamics expect."""
        values, predicted, _ = self.follow(scaled, smoothed=True)
        expected, pieces = torch.from_numpy(predicted @ self.baselines.mixing), []
        states = torch.from_numpy(values[:, : self.dynamics.size] / self.dynamics.unit)
        for start, stop in covering_sequences(scaled.scan, self.settings.sequence_length):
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

    def draw_shapes(self, piece: Piece | None) -> Tensor:
        return (
            self.template
            if self.spread is None
            else Normal(self.template, torch.tensor(self.spread).log()).sample()
        )

    def sample(self, n_frames: int, cluster: int) -> Tensor:
        """(frames, factors). The components hold the noise that falls within the factors, too."""
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        opening = (
            self.initial_clusters.centres[cluster]
            + self.initial_clusters.variance**0.5
            * rng.standard_normal(self.initial_clusters.centres.shape[1:])
            / len(self.baselines.mixing) ** 0.5
        )
        return torch.from_numpy(self.dynamics.sample(opening, n_frames, rng) @ self.baselines.mixing)

    @cached_property
    def _log_std(self) -> Tensor:
        variance = np.einsum(
            "ck,cd,dk->k",
            self.baselines.mixing,
            self.dynamics.linear.components.innovation,
            self.baselines.mixing,
        )
        signal = np.maximum(
            variance - self.noise**2 * np.square(self.baselines.mixing).sum(axis=0), 0.1 * variance + 1e-9
        )
        return torch.from_numpy(0.5 * np.log(signal))


def _learn_factors(sequences: Sequences, settings: SwitchingSettings) -> tuple[np.ndarray, float, Any]:
    """The template, the noise, and how far a sequence's own factors stray unless they are shared."""

    def pooled() -> dict[str, Any]:
        solution, moments = sequences.pooled(settings)
        return {"shapes": solution.shapes, "noise": moments.noise}

    def spread() -> dict[str, Any]:
        members = [partial(sequences.rows, [key]) for key in sequences.spread_out(6 * sequences.length)]
        return {"spread": fit_hierarchy(sequences.kernel, members, found["shapes"], found["noise"], 2).spread}

    found = checkpointed(pooled)
    settings.n_factors = len(found["shapes"])
    strays = None if settings.shared_factors else checkpointed(spread)["spread"].numpy()
    return found["shapes"].numpy(), settings.noise or found["noise"], strays
