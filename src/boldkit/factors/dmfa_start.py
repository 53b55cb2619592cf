"""DMFA's start: a TFA, a linear state-space model of its weights, and k-means on how sequences open.

The networks begin as exact copies of those linear maps, so that no result rests on a lucky draw.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn

from boldkit.factors.dmfa_network import DMFAModule, DMFANetwork
from boldkit.factors.gaussian import Normal, weight_posterior
from boldkit.factors.pooled import WeightMoments, fit_hierarchy
from boldkit.factors.refine import units_of
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import VariationalSettings
from boldkit.factors.stimuli import stimulus_input
from boldkit.factors.variational import shape_uncertainty

_AHEAD = 4
_SAMPLE_FRAMES = 12_000
_MIN_STD = 0.1  # of a state or weight whose own deviation is 1; training may go lower
_CLOSED_GATE = -3.0


@dataclass(frozen=True)
class _Excerpt:
    """A sequence with the frame before it first, as (1 + length, ...) tensors."""

    weights: Tensor
    windows: Tensor
    """Each frame and the next few, in coordinates where distance is that between images."""
    stimuli: Tensor
    has_before: bool


def start_dmfa(sequences: Sequences, settings: VariationalSettings, seed: int) -> DMFAModule:
    solution, moments = sequences.pooled(settings)
    excerpts = partial(_excerpts, sequences, solution.shapes, moments, settings)
    keys = sequences.spread_out(max(_SAMPLE_FRAMES, 5 * settings.n_clusters * sequences.length))
    sample = list(excerpts(keys))
    linear = _LinearModel(sample, settings.state_size, moments.noise)

    network = DMFANetwork(settings, len(settings.stimuli))
    network.set_units(solution.shapes, moments, settings.noise)
    spread = torch.full((4,), 0.1, dtype=torch.float64)
    if not settings.shared_factors:
        members = [partial(sequences.rows, [key]) for key in keys[:: -(-len(keys) // 6)]]
        hierarchy = fit_hierarchy(sequences.kernel, members, solution.shapes, moments.noise, rounds=2)
        spread = (hierarchy.spread / units_of(hierarchy.template)).median(0).values
    with torch.no_grad():
        state_log_std = _copy_dynamics(network, linear, sample)
        _place_clusters(network, linear, sample, seed)
        head = network.spatial_layers.last
        head.weight.mul_(0.3 * spread.min())
        head.bias.zero_().view(2, -1, 4)[1] = spread.log()

    states = torch.empty(len(sequences), 1 + sequences.length, settings.state_size)
    everything = sample if len(sample) == len(sequences) else excerpts(range(len(sequences)))
    for row, excerpt in zip(states, everything, strict=True):
        row.copy_(linear.states(excerpt))
    n_rows = 1 if settings.shared_factors else len(sequences)
    n_frames = torch.tensor([sequences.length * len(sequences) / n_rows])
    log_std = shape_uncertainty(solution, moments, n_frames, spread).float()
    return DMFAModule(network, Normal(states, state_log_std), Normal(torch.zeros(n_rows, 1, 1), log_std))


def _excerpts(
    sequences: Sequences,
    shapes: Tensor,
    moments: WeightMoments,
    settings: VariationalSettings,
    keys: Sequence[int],
) -> Iterator[_Excerpt]:
    length = sequences.length
    for scaled, start in sequences.parts(keys):
        low, high = next(span for span in scaled.scan.segments() if span[0] <= start < span[1])
        low, high = max(low, start - 1), min(high, start + length + _AHEAD)
        projections, gram, _ = scaled.products(shapes, low, high)
        weights = weight_posterior(projections, gram, moments.prior, moments.noise, steps=3).mean
        metric = torch.linalg.cholesky(gram + 1e-5 * torch.diag(gram.diagonal() + 1))
        frames = torch.arange(start - 1, start + length)[:, None] + torch.arange(1 + _AHEAD)
        frames = frames.clamp(low, high - 1) - low
        before = scaled.scan.frame_numbers[start : start + length] - 1
        stimuli = stimulus_input(scaled.scan, before, settings.stimulus, settings.stimuli)
        windows = (weights @ metric).float()[frames].flatten(1)
        yield _Excerpt(weights[frames[:, 0]], windows, torch.from_numpy(stimuli).double(), low < start)


class _LinearModel:
    """States as a linear map of the windows: white, and with uncorrelated innovations."""

    def __init__(self, sample: list[_Excerpt], size: int, noise: float) -> None:
        windows = torch.cat([excerpt.windows[1:] for excerpt in sample])
        self.centre = windows.mean(0)
        windows -= self.centre
        covariance = (windows.T @ windows).double() / len(windows)
        self.encoder = _leading_directions(covariance, len(windows), size, noise)
        pairs = [self._encode(excerpt)[1 - excerpt.has_before :] for excerpt in sample]
        now, following = torch.cat([part[:-1] for part in pairs]), torch.cat([part[1:] for part in pairs])
        _, surprises = _regress(now, following)
        rotation = torch.linalg.eigh(surprises.T @ surprises).eigenvectors
        # The states that show most in a frame come first, since pictures use the first two.
        shown = (covariance[: len(covariance) // (1 + _AHEAD)] @ self.encoder @ rotation).square().sum(0)
        rotation = rotation[:, shown.argsort(descending=True)]
        self.encoder = self.encoder @ rotation
        self.backward, _ = _regress(following @ rotation, now @ rotation)

    def states(self, excerpt: _Excerpt) -> Tensor:
        states = self._encode(excerpt)
        if not excerpt.has_before:
            before = states[1] @ self.backward[:-1] + self.backward[-1]
            # Run backwards, a fading mode grows.
            states[0] = before * (states[1].norm() / before.norm().clamp_min(1e-9)).clamp_max(1)
        return states

    def _encode(self, excerpt: _Excerpt) -> Tensor:
        return (excerpt.windows - self.centre).double() @ self.encoder


def _leading_directions(covariance: Tensor, n_frames: int, size: int, noise: float) -> Tensor:
    """Whitened principal components of a frame, and of what it leaves open about the next few."""
    n_factors = len(covariance) // (1 + _AHEAD)
    now, later = slice(n_factors), slice(n_factors, None)
    variances, components = torch.linalg.eigh(covariance[now, now])
    # Noise alone gives components up to the edge of the Marchenko-Pastur law.
    edge = noise**2 * (1 + math.sqrt(n_factors / n_frames)) ** 2
    known = components[:, variances > edge] / variances[variances > edge].sqrt()
    residual = torch.cat([-known @ known.T @ covariance[now, later], torch.eye(_AHEAD * n_factors)])
    more_variances, more = torch.linalg.eigh(residual.T @ covariance @ residual)
    importance = torch.cat([variances, more_variances / _AHEAD])
    directions = torch.cat([nn.functional.pad(components, (0, 0, 0, _AHEAD * n_factors)), residual @ more], 1)
    chosen = directions[:, importance.argsort(descending=True)[:size]]
    variances, components = torch.linalg.eigh(chosen.T @ covariance @ chosen)
    whitened = chosen @ components / variances.clamp_min(1e-6 * variances[-1] + 1e-12).sqrt()
    return nn.functional.pad(whitened, (0, size - whitened.shape[1]))


def _regress(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Coefficients with the intercept last, under a ridge of one frame's worth, and the residuals."""
    inputs = nn.functional.pad(inputs, (0, 1), value=1.0)
    coefficients = torch.linalg.solve(inputs.T @ inputs + torch.eye(inputs.shape[1]), inputs.T @ targets)
    return coefficients, targets - inputs @ coefficients


def _copy_dynamics(network: DMFANetwork, linear: _LinearModel, sample: list[_Excerpt]) -> Tensor:
    """Make the transition and emission those of the linear model. Returns the states' posterior log stds."""
    states = torch.stack([linear.states(excerpt) for excerpt in sample])
    size, transition = states.shape[2], network.transition
    inputs = torch.cat([states[:, :-1], torch.stack([excerpt.stimuli for excerpt in sample])], 2)
    observed = torch.ones(inputs.shape[:2], dtype=torch.bool)
    observed[:, 0] = torch.tensor([excerpt.has_before for excerpt in sample])
    step, surprises = _regress(inputs[observed], states[:, 1:][observed])
    step_std = surprises.square().mean(0).sqrt().clamp_min(_MIN_STD)
    _set(transition.linear, step * (1 + math.exp(_CLOSED_GATE)))
    for parameter in (*transition.gate.last.parameters(), *transition.log_std[-1].parameters()):
        parameter.zero_()
    transition.gate.last.bias.fill_(_CLOSED_GATE)
    transition.usual_log_std.copy_(step_std.log())
    transition.proposal.last.weight.mul_(0.1)
    transition.proposal.last.bias.zero_()

    weights = (
        torch.cat([excerpt.weights[1:] for excerpt in sample]) - network.weight_mean
    ) / network.weight_scale
    passed, last = network.emission_layers.pass_through(), network.emission_layers.last
    loadings, left = _regress(states[:, 1:, :passed].flatten(0, 1), weights)
    left_std = left.square().mean(0).sqrt().clamp_min(_MIN_STD)
    last.weight.zero_()
    last.weight[: len(left_std), :passed] = loadings[:-1].T
    last.bias.zero_()[: len(left_std)] = loadings[-1]
    network.usual_log_std.copy_(left_std.log())

    precision = step_std**-2 + (step[:size] / step_std).square().sum(1)
    precision[:passed] += (loadings[:-1] / left_std).square().sum(1)
    return -0.5 * precision.log().float()


def _set(layer: nn.Linear, coefficients: Tensor) -> None:
    layer.weight.copy_(coefficients[:-1].T)
    layer.bias.copy_(coefficients[-1])


def _place_clusters(network: DMFANetwork, linear: _LinearModel, sample: list[_Excerpt], seed: int) -> None:
    n_frames = min(1 + _AHEAD, len(sample[0].weights) - 1)
    openings = torch.stack([excerpt.windows[1, : n_frames * len(network.template)] for excerpt in sample])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # identical sequences
        kmeans = KMeans(len(network.cluster_mean), n_init=20, random_state=seed % 2**32).fit(openings.numpy())
    firsts = torch.stack([linear.states(excerpt)[0] for excerpt in sample])
    for cluster, label in enumerate(dict.fromkeys(kmeans.labels_)):
        members = firsts[np.flatnonzero(kmeans.labels_ == label)]
        # One member's worth of the states' own spread keeps a small cluster from being a point.
        variance = ((members - members.mean(0)).square().sum(0) + 1) / (len(members) + 1)
        network.cluster_mean[cluster], network.cluster_log_std[cluster] = (
            members.mean(0),
            0.5 * variance.log(),
        )
