"""DMFA's generative model, and the terms that it adds to the ELBO."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.factors.gaussian import Normal
from boldkit.factors.perceptron import Perceptron
from boldkit.factors.settings import VariationalSettings
from boldkit.factors.stimuli import stimulus_input
from boldkit.factors.variational import FactorNetwork, FactorObjective, Posteriors
from boldkit.training import Terms

SPATIAL_SIZE = 2


def _near(usual: Tensor, change: Tensor) -> Tensor:
    """A log std that a state moves by at most 1. Unbounded, an odd state would blind the filter for good."""
    return usual + change.tanh()


class Transition(nn.Module):
    """The next state: a gate mixes an affine map with a small network."""

    def __init__(self, state_size: int, n_stimuli: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(state_size + n_stimuli, state_size)
        self.gate = Perceptron(state_size + n_stimuli, width, state_size)
        self.proposal = Perceptron(state_size + n_stimuli, width, state_size)
        self.log_std = nn.Sequential(nn.PReLU(), nn.Linear(state_size, state_size))
        self.usual_log_std = nn.Parameter(torch.zeros(state_size))

    def forward(self, states: Tensor, stimuli: Tensor) -> Normal:
        inputs = torch.cat([states, stimuli.expand(*states.shape[:-1], -1)], -1)
        proposal = self.proposal(inputs)
        mean = torch.lerp(self.linear(inputs), proposal, self.gate(inputs).sigmoid())
        return Normal(mean, _near(self.usual_log_std, self.log_std(proposal)))


class DMFANetwork(FactorNetwork):
    """The clusters' priors, and the transition, emission and spatial networks."""

    def __init__(self, settings: VariationalSettings, n_stimuli: int) -> None:
        n_factors, state_size, width = (
            settings.n_factors,
            settings.state_size,
            settings.emission_width,
        )
        super().__init__(n_factors)
        self.cluster_mean = nn.Parameter(torch.zeros(settings.n_clusters, state_size))
        self.cluster_log_std = nn.Parameter(torch.zeros(settings.n_clusters, state_size))
        self.transition = Transition(state_size, n_stimuli, settings.transition_width)
        self.emission_layers = Perceptron(state_size, width, 2 * width, 2 * n_factors)
        self.usual_log_std = nn.Parameter(torch.zeros(n_factors))
        self.spatial_layers = Perceptron(SPATIAL_SIZE, 4, 8, 8 * n_factors)

    @property
    def clusters(self) -> Normal:
        return Normal(self.cluster_mean, self.cluster_log_std.clamp_min(-5))

    def emission(self, states: Tensor) -> Normal:
        mean, change = self.emission_layers(states).chunk(2, -1)
        return self.weight_prior(mean, _near(self.usual_log_std, change))

    def spatial(self, latents: Tensor) -> Normal:
        return self.shape_prior(self.spatial_layers(latents))


class DMFAModule(nn.Module):
    """The network with the posteriors of the training sequences."""

    def __init__(self, network: DMFANetwork, states: Normal, shapes: Normal) -> None:
        super().__init__()
        self.network = network
        self.states = Posteriors(states)
        self.shapes = Posteriors(shapes, speed=3)
        start = torch.zeros(len(self.shapes.values), SPATIAL_SIZE)
        self.spatial = Posteriors(Normal(start, start), speed=5)


class DMFAObjective(FactorObjective):
    name = "DMFA"
    settings: VariationalSettings

    def load(self, keys: Sequence[int]) -> dict[str, Any]:
        sequences, inputs = self.sequences, []
        if not self.settings.stimuli:
            return super().load(keys) | {"stimuli": torch.empty(len(keys), sequences.length, 0)}
        for index, start in (sequences.places[key] for key in keys):
            scan = sequences.study[index]
            before = scan.frame_numbers[start : start + sequences.length] - 1
            inputs.append(stimulus_input(scan, before, self.settings.stimulus, self.settings.stimuli))
        return super().load(keys) | {"stimuli": torch.from_numpy(np.stack(inputs))}

    def annealing(self, progress: float) -> float:
        epochs = self.settings.anneal_epochs
        return min(1.0, 0.01 + progress * self.settings.epochs / epochs) if epochs else 1.0

    def priors(self, batch: dict[str, Any]) -> tuple[Normal, Normal, Terms]:
        network = self.module.network
        states, spatial = self.module.states.take(batch["keys"]), self.module.spatial.take(batch["rows"])
        drawn = states.sample()
        first, later = (
            Normal(states.mean[:, at], states.log_std[:, at]) for at in (slice(1), slice(1, None))
        )
        log_membership = network.clusters.log_density(drawn[:, :1]).sum(-1).log_softmax(-1)
        membership = log_membership.exp()
        divergences = {
            "cluster": (membership * (log_membership + np.log(membership.shape[1]))).sum(),
            "initial_state": (membership * first.divergence(network.clusters).sum(-1)).sum(),
            "transition": later.divergence(network.transition(drawn[:, :-1], batch["stimuli"])).sum(),
            "spatial_latent": spatial.divergence().sum(1) @ batch["share"],
        }
        return network.spatial(spatial.sample()), network.emission(drawn[:, 1:]), divergences
