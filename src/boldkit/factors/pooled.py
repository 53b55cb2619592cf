"""Point estimates from which every model starts: one set of factors for all, and people's around it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from boldkit.factors.gaussian import MIN_NOISE, Normal, explained_energy
from boldkit.factors.kernel import FixedKernel, Frames, Kernel
from boldkit.factors.placement import find_factors, prune
from boldkit.factors.refine import RIDGE, ShapePrior, Solution, refine, units_of
from boldkit.factors.settings import FactorSettings
from boldkit.linear.components import sketch
from boldkit.progress import track

Reader = Callable[[], Iterable[Tensor]]
"""Reads some frames afresh on each call, in (frames, voxels) chunks."""

_MOST_BY_DEFAULT = 100
_LEAST_WORTH = 1.5  # as a multiple of what a factor would explain of noise alone
_FIRST_SPREAD = 0.3
_POOLING = 4  # people's worth of weight that the spread of all factors has in the spread of each


class WeightMoments:
    """Running sums from which the weights' prior and the noise follow."""

    def __init__(self, n_factors: int) -> None:
        self.sums = torch.zeros(3, n_factors, dtype=torch.float64)
        self.n_frames, self.n_free, self.error = 0, 0, 0.0

    def add(self, kernel: Kernel, read: Reader, shapes: Tensor) -> None:
        for rows in read():
            projections, gram = (
                part[0].double() for part in kernel.products(Frames(rows[None]), shapes[None].float())
            )
            inverse = ridge_inverse(gram)
            weights = projections @ inverse
            self.sums += torch.stack(
                [weights.sum(0), weights.square().sum(0), len(rows) * inverse.diagonal()]
            )
            self.error += float(rows.square().sum() - explained_energy(projections, gram, weights).sum())
            self.n_frames += len(rows)
            self.n_free += len(rows) * max(kernel.n_voxels - len(shapes), 1)

    @classmethod
    def joined(cls, parts: Sequence["WeightMoments"]) -> "WeightMoments":
        whole = cls(parts[0].sums.shape[1])
        vars(whole).update({name: sum(getattr(part, name) for part in parts) for name in vars(whole)})
        return whole

    @property
    def uncertainty(self) -> Tensor:
        """(2, factors) sampling variances of the prior's means and log stds."""
        variance = self.prior.std.square()
        return torch.stack([variance, torch.full_like(variance, 0.5)]) / self.n_frames

    @property
    def noise(self) -> float:
        return max(self.error / self.n_free, MIN_NOISE**2) ** 0.5

    @property
    def prior(self) -> Normal:
        mean, square, inverse = self.sums / self.n_frames
        variance = (square - mean**2).clamp_min(1e-6)
        # Least-squares weights also vary through the noise, which the prior should not count.
        return Normal(mean, 0.5 * (variance - self.noise**2 * inverse).maximum(0.1 * variance).log())


def ridge_inverse(gram: Tensor) -> Tensor:
    return torch.linalg.inv(gram + torch.diag(RIDGE * gram.diagonal() + 1e-6))


def fit_pooled(kernel: Kernel, read: Reader, settings: FactorSettings) -> tuple[Solution, WeightMoments]:
    """If `n_factors` is 0, it becomes the number of factors that explain clearly more than noise."""
    if isinstance(kernel, FixedKernel):
        solution = refine(
            kernel, sketch(read(), len(kernel.loadings)), torch.zeros(len(kernel.loadings), 4), steps=0
        )
        return solution, _moments(kernel, read, solution)
    most = settings.n_factors or min(_MOST_BY_DEFAULT, math.isqrt(kernel.n_voxels))
    rows = sketch(read(), most)
    solution = find_factors(kernel, rows, most)
    moments = _moments(kernel, read, solution)
    if not settings.n_factors:
        solution = _without_spares(kernel, rows, solution, _LEAST_WORTH * moments.n_frames * moments.noise**2)
        settings.n_factors = len(solution.shapes)
        if len(solution.shapes) < most:
            moments = _moments(kernel, read, solution)
    return solution, moments


def _without_spares(kernel: Kernel, rows: Tensor, solution: Solution, enough: float) -> Solution:
    # Two factors that share a source each seem to be worth more, until one is gone and the other moves.
    for margin in (1, 4, 4):
        shapes = prune(solution, 2, margin * enough)
        if dropped := len(solution.shapes) - len(shapes):
            trial = refine(kernel, rows, shapes)
            if trial.cost - solution.cost > dropped * enough:
                break
            solution = trial.ranked()
    return solution


def _moments(kernel: Kernel, read: Reader, solution: Solution) -> WeightMoments:
    moments = WeightMoments(len(solution.shapes))
    moments.add(kernel, read, solution.shapes)
    return moments


def adapt(
    kernel: Kernel, read: Reader, prior: ShapePrior, noise: float, start: Tensor | None = None
) -> Solution:
    """The most probable factors of some frames, under a prior."""
    rows = sketch(read(), len(prior.mean))
    return refine(kernel, rows, prior.mean if start is None else start, steps=12, prior=prior, noise=noise)


@dataclass(frozen=True)
class Hierarchy:
    template: Tensor
    spread: Tensor
    """(factors, 4) standard deviations of the members' shapes around the template."""
    members: Tensor


def fit_hierarchy(
    kernel: Kernel, members: Sequence[Reader], template: Tensor, noise: float, rounds: int
) -> Hierarchy:
    """Expectation-maximisation, with each member's posterior taken as Gaussian at its mode."""
    spread, shapes = _FIRST_SPREAD * units_of(template), template.repeat(len(members), 1, 1)
    for _ in range(rounds):
        prior, uncertainty = ShapePrior.diagonal(template, spread), torch.zeros_like(template)
        for read, previous in zip(track(members, "Adapting factors", len(members)), shapes, strict=True):
            solution = adapt(kernel, read, prior, noise, previous)
            previous.copy_(solution.shapes)
            variance = noise**2 * torch.linalg.inv(solution.curvature).diagonal().view(-1, 4)
            uncertainty += variance.clamp_min(0).minimum(spread.square())
        before, template = template, shapes.mean(0)
        units = units_of(template)
        squares = ((shapes - template).square().sum(0) + uncertainty) / units.square()
        typical = squares.mean(0) / len(members)
        spread = units * ((squares + _POOLING * typical) / (len(members) + _POOLING)).sqrt().clamp_min(1e-3)
        moved = ((template - before) / units).abs().max()
        if moved < 0.01 and (spread.flatten() / prior.covariance.diagonal().sqrt()).log().abs().mean() < 0.05:
            break
    return Hierarchy(template, spread, shapes)
