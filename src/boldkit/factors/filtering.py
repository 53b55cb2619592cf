"""The states of new frames under a frozen DMFA: a Kalman filter and smoother, in float64.

The networks are linearised at each step by central differences over the state's own uncertainty, and what
the line misses is counted as noise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from boldkit.factors.dmfa_network import DMFANetwork
from boldkit.factors.gaussian import Normal

_SPAN = math.sqrt(3)  # the step that matches a Gaussian's fourth moment


@dataclass(frozen=True)
class Observations:
    """Frames as the filter needs them: `values` ≈ weights @ `mixing` + unit white noise."""

    values: Tensor
    """(sequences, frames, factors)"""
    mixing: Tensor
    """(sequences or 1, factors, factors)"""
    seen: Tensor
    """(sequences, frames), false for a scrubbed frame and for padding."""
    stimuli: Tensor
    """(sequences, frames, stimuli): what was on at the frame before."""

    @classmethod
    def of(
        cls, projections: Tensor, gram: Tensor, noise: float, seen: Tensor, stimuli: Tensor
    ) -> "Observations":
        jitter = torch.diag_embed(1e-5 * (gram.diagonal(dim1=-2, dim2=-1) + 1))
        root = torch.linalg.cholesky(gram + jitter)
        values = torch.linalg.solve_triangular(root, projections.mT, upper=False).mT
        return cls(values / noise, root / noise, seen, stimuli.double())


@dataclass(frozen=True)
class States:
    """Gaussians for z_0 to z_T: (sequences, 1 + frames, size) means, and their covariances."""

    mean: Tensor
    covariance: Tensor

    def sample(self, n_draws: int) -> Tensor:
        white = torch.randn(n_draws, *self.mean.shape, 1, dtype=self.mean.dtype)
        return self.mean + (_root(self.covariance) @ white)[..., 0]


@dataclass(frozen=True)
class Filtered:
    states: States
    """Each given the frames up to its own."""
    predicted: States
    """z_1 to z_T, each given the frames before its own."""
    cross: Tensor
    evidence: Tensor
    """(sequences,) log density of the observations, up to a constant."""

    def smoothed(self) -> States:
        """Each state given all frames (Rauch, Tung and Striebel)."""
        mean, covariance = self.states.mean.clone(), self.states.covariance.clone()
        gains = torch.linalg.solve(self.predicted.covariance, self.cross.mT).mT
        for at in reversed(range(gains.shape[1])):
            gain = gains[:, at]
            mean[:, at] += (gain @ (mean[:, at + 1] - self.predicted.mean[:, at])[..., None])[..., 0]
            covariance[:, at] += gain @ (covariance[:, at + 1] - self.predicted.covariance[:, at]) @ gain.mT
        return States(mean, covariance)


def mixture_of(clusters: Normal) -> tuple[Tensor, Tensor]:
    """The mean and covariance of z_0 while its cluster is unknown."""
    mean = clusters.mean.mean(0)
    apart = clusters.mean - mean
    return mean[None], (apart.T @ apart / len(apart) + torch.diag(clusters.std.square().mean(0)))[None]


def run_filter(
    network: DMFANetwork,
    observed: Observations,
    mean: Tensor,
    covariance: Tensor,
    centring_error: Tensor | None = None,
) -> Filtered:
    """Start from (sequences, size) `mean` and `covariance` for z_0, and take in one frame after another.

    `centring_error` is each frame's further error, as a share of the weights' own variance.
    """
    filtered, predicted, crosses = [(mean, covariance)], [], []
    evidence, mixing = mean.new_zeros(len(mean)), observed.mixing
    white = torch.eye(mixing.shape[-1], dtype=mixing.dtype)
    for at in range(observed.values.shape[1]):
        root, stimuli = _root(covariance), observed.stimuli[:, at, None]
        mean, slopes, bends, std = _linearise(network.transition, mean, root, stimuli)
        covariance = slopes.mT @ slopes + bends.mT @ bends + torch.diag_embed(std.square())
        predicted.append((mean, covariance))
        crosses.append(root @ slopes)

        root, seen = _root(covariance), observed.seen[:, at, None, None]
        weights, slopes, bends, std = _linearise(network.emission, mean, root)
        if centring_error is not None:
            std = (std.square() + centring_error[at] * network.weight_scale.square()).sqrt()
        spread = torch.cat([torch.cat([slopes, bends], 1) @ mixing, std[..., None] * mixing], 1)
        scatter = torch.linalg.cholesky(spread.mT @ spread + white)
        surprise = observed.values[:, at, None] - weights[:, None] @ mixing
        both = torch.cat([surprise, root @ spread[:, : root.shape[1]]], 1) * seen
        surprise, gain = torch.linalg.solve_triangular(scatter, both.mT, upper=False).tensor_split([1], -1)
        mean, covariance = mean + (gain * surprise).sum(1), covariance - gain.mT @ gain
        volume = scatter.diagonal(dim1=1, dim2=2).log().sum(1)
        evidence -= 0.5 * surprise.square().sum((1, 2)) + seen[:, 0, 0] * volume
        filtered.append((mean, covariance))
    return Filtered(_stacked(filtered), _stacked(predicted), torch.stack(crosses, 1), evidence)


def _linearise(
    network: Callable[..., Normal], mean: Tensor, root: Tensor, *more: Tensor
) -> tuple[Tensor, ...]:
    """The network's mean and std at `mean`, with its slope and its bend along each column of `root`."""
    size, steps = mean.shape[1], _SPAN * root.mT
    output = network(mean[:, None] + torch.cat([torch.zeros_like(steps[:, :1]), steps, -steps], 1), *more)
    middle, ahead, behind = output.mean.split([1, size, size], 1)
    bends = (ahead + behind - 2 * middle) * math.sqrt(_SPAN**2 - 1) / (2 * _SPAN**2)
    return middle[:, 0], (ahead - behind) / (2 * _SPAN), bends, output.log_std[:, 0].exp()


def _root(covariance: Tensor) -> Tensor:
    return torch.linalg.cholesky(covariance + 1e-9 * torch.eye(covariance.shape[-1], dtype=covariance.dtype))


def _stacked(steps: list[tuple[Tensor, Tensor]]) -> States:
    return States(*(torch.stack(parts, 1) for parts in zip(*steps, strict=True)))
