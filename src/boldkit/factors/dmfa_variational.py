"""The published DMFA: trained on its ELBO, and applied through a Kalman filter and smoother.

Each training sequence has a diagonal Gaussian posterior for z_F, ρ, γ and every z_t. The loss is the negative
ELBO in nats for each frame, whose terms `history_` holds:

    reconstruction      −E log N(y_t; w_t F, σ)
    kl_weights          KL(q(w_t) ‖ emission(z_t))
    kl_transition       KL(q(z_t) ‖ transition(z_{t−1}))
    kl_initial_state    Σ_c q(c) KL(q(z_0) ‖ N(μ_c, σ_c))
    kl_cluster          KL(q(c) ‖ uniform)
    kl_factors          KL(q(ρ, γ) ‖ spatial(z_F)). Shared factors count by the batch's share of the sequences
    kl_spatial_latent   KL(q(z_F) ‖ N(0, 1))

A new scan's factors take Gauss-Newton steps under the spatial prior, a sigma-point filter gives its states,
and Bayes' rule over a sequence's first 8 frames gives its cluster. A state moves log standard deviations by
at most 1, or one odd state would blind the filter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from boldkit.factors.dmfa_base import FittedDMFA, LinearBaselines, Span, maps_of, orthonormaliser, within
from boldkit.factors.dmfa_network import SPATIAL_SIZE, DMFANetwork, DMFAObjective
from boldkit.factors.dmfa_start import start_dmfa
from boldkit.factors.filtering import Filtered, Observations, States, mixture_of, run_filter
from boldkit.factors.forecast import Predictor
from boldkit.factors.gaussian import Normal, weight_posterior
from boldkit.factors.piece import Piece
from boldkit.factors.pooled import adapt
from boldkit.factors.scaled import ScaledScan, covering_sequences, in_space_order
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import VariationalSettings
from boldkit.factors.spatial import LinearisedSpatial
from boldkit.factors.stimuli import stimulus_input
from boldkit.linear.autoregression import Lagged
from boldkit.storable import storable
from boldkit.study import Scan
from boldkit.training import History, Runtime, load_weights, weights_of

OPENING_FRAMES = 8  # later frames say next to nothing about a sequence's first state
_SEQUENCES_AT_ONCE = 64


def dmfa_objective(sequences: Sequences, settings: VariationalSettings, seed: int) -> DMFAObjective:
    owners = np.arange(len(sequences)) * (not settings.shared_factors)
    return DMFAObjective(start_dmfa(sequences, settings, seed), sequences, owners, settings)


@storable
@dataclass(frozen=True, eq=False, kw_only=True)
class VariationalDMFA(FittedDMFA):
    """The state is latent, and a network emits the weights from it."""

    settings: VariationalSettings
    weights: dict[str, np.ndarray]

    @classmethod
    def learn(
        cls, sequences: Sequences, settings: VariationalSettings, runtime: Runtime, seed: int
    ) -> tuple[Self, History]:
        objective = dmfa_objective(sequences, settings, seed)
        (history, shapes), network = objective.fit(runtime, seed), objective.module.network
        fitted = cls(
            settings=settings,
            shapes=shapes,
            noise=network.noise.item(),
            baselines=LinearBaselines.learn(sequences, shapes, settings, seed)[0],
            weights=weights_of(network),
        )
        return fitted, history

    @cached_property
    def network(self) -> DMFANetwork:
        with torch.random.fork_rng(devices=[]):
            network = DMFANetwork(self.settings, len(self.settings.stimuli))
        load_weights(network, self.weights)
        return network.double().requires_grad_(False)

    @cached_property
    def spatial(self) -> LinearisedSpatial:
        return LinearisedSpatial(self.network, self.network.spatial, SPATIAL_SIZE)

    def _stimuli_at(self, scan: Scan, frame_numbers: np.ndarray) -> Tensor:
        """The input to the transitions into those frames."""
        before = stimulus_input(scan, frame_numbers - 1, self.settings.stimulus, self.settings.stimuli)
        return torch.from_numpy(before).double()

    def clusters(self, scaled: ScaledScan, spans: Sequence[Span]) -> tuple[Tensor, Tensor]:
        """Each sequence's (clusters,) probabilities by Bayes' rule, and the posterior mean of its z_0."""
        results = []
        for first in range(0, len(spans), _SEQUENCES_AT_ONCE):
            openings = [
                (start, min(stop, start + OPENING_FRAMES))
                for start, stop in spans[first:][:_SEQUENCES_AT_ONCE]
            ]
            observed, _ = self._observe(scaled, openings, [self.template] * len(openings))
            runs = [
                self._filter(observed, torch.full((len(openings),), cluster))
                for cluster in range(self.settings.n_clusters)
            ]
            probabilities = torch.stack([run.evidence for run in runs], 1).softmax(1)
            firsts = torch.stack([run.smoothed().mean[:, 0] for run in runs], 1)
            results.append((probabilities, (probabilities[..., None] * firsts).sum(1)))
        return torch.cat([part for part, _ in results]), torch.cat([part for _, part in results])

    def infer(self, scaled: ScaledScan) -> list[Piece]:
        spans = covering_sequences(scaled.scan, self.settings.sequence_length)
        batches = (
            spans[first : first + _SEQUENCES_AT_ONCE] for first in range(0, len(spans), _SEQUENCES_AT_ONCE)
        )
        return [piece for batch in batches for piece in self._infer(scaled, batch)]

    def follow(
        self, scan: Scan, projections: Tensor, gram: Tensor, seen: Tensor | None = None
    ) -> tuple[Filtered, Tensor]:
        """Filter a whole scan in one run, coasting over scrubbed frames. Also gives each frame's step in it.

        `seen` is given for frames that were centred on their running mean, and marks the usable ones.
        """
        numbers = np.arange(scan.frame_numbers[0], scan.frame_numbers[-1] + 1)
        steps = torch.from_numpy(scan.frame_numbers - numbers[0]).long()
        timeline = projections.new_zeros(len(numbers), len(gram)).index_copy_(0, steps, projections)
        present = torch.zeros(len(numbers), dtype=torch.bool)
        present[steps] = True if seen is None else seen
        # A mean of n frames is off by about 1/n of their variance, which a sharp model takes for a jolt.
        centring_error = None if seen is None else 1 / (1 + present.double().cumsum(0))
        stimuli = self._stimuli_at(scan, numbers)
        observed = Observations.of(timeline[None], gram[None], self.noise, present[None], stimuli[None])
        return run_filter(self.network, observed, *mixture_of(self.network.clusters), centring_error), steps

    def expected_weights(
        self, scaled: ScaledScan, pieces: list[Piece]
    ) -> list[Callable[[int], dict[str, Normal]]]:
        """Draw each previous state from its posterior and the next from the transition, and emit."""
        linear = self.baselines.expected_weights(scaled, self.stimuli(scaled.scan)) if self.baselines else {}
        filtered, steps = self.follow(scaled.scan, *scaled.products(self.template)[:2])

        def draw(piece: Piece, n_draws: int) -> dict[str, Normal]:
            before, smoothed, network = steps[piece.start : piece.stop], piece.latents["states"], self.network
            previous = {
                "log_likelihood": States(
                    filtered.states.mean[0, before], filtered.states.covariance[0, before]
                ),
                "log_likelihood_smoothed": States(smoothed.mean[:-1], smoothed.covariance[:-1]),
            }
            drawn = {
                name: network.emission(
                    network.transition(states.sample(n_draws), piece.latents["stimuli"]).sample()
                )
                for name, states in previous.items()
            }
            return drawn | within(piece, linear)

        return [partial(draw, piece) for piece in pieces]

    def predictor(self, scaled: ScaledScan) -> tuple[Predictor, int]:
        """It filters the causally scaled components of the scan's frames, from the second on."""
        maps = maps_of(scaled.kernel, self.shapes)
        basis, maps = torch.from_numpy(orthonormaliser(maps)).float() @ maps, maps.double()
        to_projections = basis.double() @ maps.T
        # With `scaling=scan` the weights also draw the anatomy, which the first frame shows.
        first = scaled.view.uncleaned(0, 1)[0, scaled.kernel.order]
        anatomy = (
            torch.from_numpy((first - first.mean()) / (first.std() or 1))
            @ basis.T
            * (scaled.scaling == "scan")
        )

        def predict(past: Lagged, values: np.ndarray) -> np.ndarray:
            rows = torch.from_numpy(np.vstack([values[:1], values])).double() + anatomy
            filtered, steps = self.follow(
                scaled.scan, rows @ to_projections, maps @ maps.T, torch.arange(len(rows)) > 1
            )
            weights = self.network.emission(filtered.predicted.mean[0, steps[1:]]).mean
            return (weights @ to_projections.T - anatomy).float().numpy()

        return Predictor(in_space_order(scaled.kernel, basis), predict, None), 1

    def smoothed(self, pieces: list[Piece]) -> Iterator[Tensor]:
        for piece in pieces:
            expected = self.network.transition(piece.latents["states"].mean[:-1], piece.latents["stimuli"])
            yield self.network.emission(expected.mean).mean

    def draw_shapes(self, piece: Piece | None) -> Tensor:
        if self.settings.shared_factors:
            return self.template
        latent = self.spatial.latent(piece.shapes).sample() if piece else torch.randn(SPATIAL_SIZE).double()
        return self.network.in_millimetres(self.network.spatial(latent).sample())

    def sample(self, n_frames: int, cluster: int) -> Tensor:
        states, rest = (
            [self.network.clusters.sample()[cluster]],
            torch.zeros(len(self.settings.stimuli)).double(),
        )
        for _ in range(n_frames):
            states.append(self.network.transition(states[-1], rest).sample())
        return self.network.emission(torch.stack(states[1:])).sample()

    def _infer(self, scaled: ScaledScan, spans: list[Span]) -> list[Piece]:
        shapes = [self.template] * len(spans)
        if not self.settings.shared_factors:
            prior = self.spatial.prior
            shapes = [
                adapt(scaled.kernel, partial(scaled.chunks, *span), prior, self.noise).shapes
                for span in spans
            ]
        observed, products = self._observe(scaled, spans, shapes)
        states = self._filter(observed, self.clusters(scaled, spans)[0].argmax(1)).smoothed()
        pieces = []
        for row, (start, stop) in enumerate(spans):
            smoothed = States(
                states.mean[row, : 1 + stop - start], states.covariance[row, : 1 + stop - start]
            )
            projections, gram = products[row]
            weights = weight_posterior(
                projections, gram, self.network.emission(smoothed.mean[1:]), self.noise
            )
            latents = {
                "states": smoothed,
                "path": smoothed.mean[1:],
                "stimuli": observed.stimuli[row, : stop - start],
            }
            pieces.append(Piece(start, stop, shapes[row], weights.mean, latents))
        return pieces

    def _observe(
        self, scaled: ScaledScan, spans: Sequence[Span], shapes: Sequence[Tensor]
    ) -> tuple[Observations, list[tuple[Tensor, ...]]]:
        products = [scaled.products(shape, *span)[:2] for span, shape in zip(spans, shapes, strict=True)]
        stimuli = [self._stimuli_at(scaled.scan, scaled.scan.frame_numbers[slice(*span)]) for span in spans]
        seen = [torch.ones(stop - start, dtype=torch.bool) for start, stop in spans]
        observed = Observations.of(
            pad_sequence([projections for projections, _ in products], batch_first=True),
            torch.stack([gram for _, gram in products]),
            self.noise,
            pad_sequence(seen, batch_first=True),
            pad_sequence(stimuli, batch_first=True),
        )
        return observed, products

    def _filter(self, observed: Observations, clusters: Tensor) -> Filtered:
        prior = self.network.clusters
        return run_filter(
            self.network, observed, prior.mean[clusters], torch.diag_embed(prior.std[clusters] ** 2)
        )
