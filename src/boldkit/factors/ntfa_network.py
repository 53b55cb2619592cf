"""NTFA's generative model, its terms of the ELBO, and its start."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.factors.gaussian import Normal, weight_posterior
from boldkit.factors.perceptron import Perceptron
from boldkit.factors.pooled import fit_hierarchy
from boldkit.factors.refine import units_of
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import NTFASettings
from boldkit.factors.stimuli import stimulus_input, stimulus_response
from boldkit.factors.variational import FactorNetwork, FactorObjective, Posteriors, shape_uncertainty
from boldkit.study import Scan
from boldkit.training import Terms


def stimulus_codes(scan: Scan, settings: NTFASettings) -> Tensor:
    """Each frame's place in `settings.stimuli`, counting from 1. 0 is rest."""
    if settings.peak is None:
        on = stimulus_input(scan, scan.frame_numbers, settings.stimulus, settings.stimuli, settings.lag)
    else:  # the strongest response, where it is above half its height
        on = stimulus_response(scan, settings.stimulus, settings.stimuli, settings.peak)
    return torch.from_numpy(np.column_stack([np.full(len(on), 0.5), on]).argmax(1))


class SkipPerceptron(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.skip = nn.Linear(inputs, outputs)
        self.layers = Perceptron(inputs, 2 * inputs, 4 * inputs, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.skip(inputs) + self.layers(inputs)

    @torch.no_grad()
    def start_as_regression(self, inputs: Tensor, targets: Tensor, counts: Tensor) -> Tensor:
        """Make the means a weighted linear fit of `targets`. Returns its residuals."""
        inputs = nn.functional.pad(inputs, (0, 1), value=1.0)
        weighted = inputs.T * counts / counts.mean()
        fit = torch.linalg.solve(weighted @ inputs + 0.01 * torch.eye(len(weighted)), weighted @ targets)
        for parameter in (*self.skip.parameters(), *self.layers.last.parameters()):
            parameter.zero_()
        self.skip.weight[: targets.shape[1]], self.skip.bias[: targets.shape[1]] = fit[:-1].T, fit[-1]
        return targets - inputs @ fit

    @torch.no_grad()
    def start_std(self, std: Tensor) -> None:
        self.skip.bias[std.numel() :] = std.flatten().log()


class NTFANetwork(FactorNetwork):
    def __init__(self, settings: NTFASettings) -> None:
        n_factors, size = settings.n_factors, settings.embedding_size
        super().__init__(n_factors)
        self.spatial_layers = SkipPerceptron(size, 8 * n_factors)
        self.weight_layers = SkipPerceptron(2 * size, 2 * n_factors)
        self.stimulus_mean = nn.Parameter(torch.zeros(1 + len(settings.stimuli), size))
        self.stimulus_log_std = nn.Parameter(torch.full_like(self.stimulus_mean, -2.0))

    @property
    def stimuli(self) -> Normal:
        return Normal(self.stimulus_mean, self.stimulus_log_std)

    def spatial(self, participants: Tensor) -> Normal:
        return self.shape_prior(self.spatial_layers(participants))

    def weights(self, participants: Tensor, stimuli: Tensor) -> Normal:
        return self.weight_prior(
            *self.weight_layers(torch.cat(torch.broadcast_tensors(participants, stimuli), -1)).chunk(2, -1)
        )


class NTFAModule(nn.Module):
    def __init__(self, network: NTFANetwork, participants: Normal, shapes: Normal) -> None:
        super().__init__()
        self.network = network
        self.participants = Posteriors(participants)
        self.shapes = Posteriors(shapes, speed=0.5)


class NTFAObjective(FactorObjective):
    name = "NTFA"
    settings: NTFASettings

    def load(self, keys: Sequence[int]) -> dict[str, Any]:
        sequences = self.sequences
        codes = [
            stimulus_codes(sequences.study[index], self.settings)[start : start + sequences.length]
            for index, start in (sequences.places[key] for key in keys)
        ]
        return super().load(keys) | {"codes": torch.stack(codes)}

    def priors(self, batch: dict[str, Any]) -> tuple[Normal, Normal, Terms]:
        network, participants = self.module.network, self.module.participants.take(batch["rows"])
        drawn = participants.sample()
        divergences = {
            "participants": participants.divergence().sum(1) @ batch["share"],
            "stimuli": network.stimuli.divergence().sum() * len(batch["keys"]) / len(self.sequences),
        }
        weights = network.weights(drawn[batch["member"], None], network.stimuli.sample()[batch["codes"]])
        return network.spatial(drawn), weights, divergences


def start_ntfa(sequences: Sequences, owners: np.ndarray, settings: NTFASettings) -> NTFAModule:
    """An HTFA, with embeddings from the principal components of how people and stimuli differ in it."""
    solution, moments = sequences.pooled(settings)
    keys = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    members = [partial(sequences.rows, group.tolist()) for group in keys]
    hierarchy = fit_hierarchy(sequences.kernel, members, solution.shapes, moments.noise, rounds=2)
    network, size = NTFANetwork(settings), settings.embedding_size
    network.set_units(hierarchy.template, moments, settings.noise)
    units = units_of(hierarchy.template)
    offsets, spread = (hierarchy.members - hierarchy.template) / units, hierarchy.spread / units

    n_codes, n_factors = len(network.stimulus_mean), len(units)
    counts = torch.zeros(len(keys), n_codes, 1, dtype=torch.float64)
    sums, squares = (torch.zeros(len(keys), n_codes, n_factors, dtype=torch.float64) for _ in range(2))
    for owner, (scaled, start) in zip(owners, sequences.parts(range(len(sequences))), strict=True):
        projections, gram, _ = scaled.products(hierarchy.members[owner], start, start + sequences.length)
        weights = weight_posterior(projections, gram, moments.prior, moments.noise, steps=3).mean
        weights = (weights - moments.prior.mean) / moments.prior.std
        codes = stimulus_codes(scaled.scan, settings)[start : start + sequences.length]
        for total, values in [
            (counts, torch.ones_like(weights[:, :1])),
            (sums, weights),
            (squares, weights**2),
        ]:
            total[owner].index_add_(0, codes, values)
    means, typical = sums / counts.clamp_min(1), sums.sum(0) / counts.sum(0).clamp_min(1)
    within = ((squares - sums * means).sum((0, 1)) / counts.sum()).clamp_min(0.01)
    power = (squares - sums * means).sum(1) / counts.sum(1) / within

    # Each difference is in units of its own standard error, so that the components follow the evidence.
    n_frames = counts.sum((1, 2))
    log_std = shape_uncertainty(solution, moments, n_frames, spread)
    evidence = [
        offsets / log_std.exp().mean(0),
        (means - typical) * (counts / within).sqrt(),
        power.clamp_min(0.01).log() * (n_frames.mean() / 2).sqrt(),
    ]
    participants = _components(torch.cat([part.flatten(1) for part in evidence], 1), size)
    stimuli, shown = torch.zeros(n_codes, size, dtype=torch.float64), counts.sum((0, 2)) > 0
    stimuli[shown] = _components((typical / within.sqrt())[shown], size)

    ones = torch.ones(len(keys), dtype=torch.float64)
    left = network.spatial_layers.start_as_regression(participants, offsets.flatten(1), ones).view(
        offsets.shape
    )
    network.spatial_layers.start_std(((left.square().sum(0) + 2 * spread**2) / (len(keys) + 2)).sqrt())
    pairs = torch.cat(torch.broadcast_tensors(participants[:, None], stimuli[None]), -1).flatten(0, 1)
    left = network.weight_layers.start_as_regression(pairs, means.flatten(0, 1), counts.flatten())
    network.weight_layers.start_std((within + counts.flatten() @ left.square() / counts.sum()).sqrt())
    network.stimulus_mean.data.copy_(stimuli)
    return NTFAModule(network, Normal(participants, torch.tensor(-2.0).double()), Normal(offsets, log_std))


def _components(rows: Tensor, size: int) -> Tensor:
    """(rows, size) principal components, scaled together so that the first has unit variance."""
    left, strengths, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    scores = (left * strengths)[:, :size] * len(rows) ** 0.5 / strengths[0].clamp_min(1e-9)
    return nn.functional.pad(scores, (0, size - scores.shape[1]))
