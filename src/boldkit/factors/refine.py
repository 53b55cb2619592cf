"""Damped Gauss-Newton steps on centres and widths, with the weights eliminated in closed form."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from boldkit.factors.kernel import Kernel

# Charges each factor for its own weights, or else two would merge and cancel to mimic another shape.
RIDGE = 1e-3


@dataclass(frozen=True)
class ShapePrior:
    """A Gaussian over the flattened (factors, 4) shapes."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def diagonal(cls, mean: Tensor, std: Tensor) -> "ShapePrior":
        return cls(mean, torch.diag(std.flatten().square()))

    def precision(self) -> Tensor:
        return torch.cholesky_inverse(torch.linalg.cholesky(self.covariance))


@dataclass(frozen=True)
class Solution:
    """Shapes with the best weights for them. All is float64, and `cost` is in squared data units."""

    shapes: Tensor
    weights: Tensor
    inverse_gram: Tensor
    explained: float
    cost: float
    descent: Tensor
    curvature: Tensor

    def ranked(self) -> "Solution":
        """With the factor that is worth most first."""
        order = self.worth().argsort(descending=True)
        each = (4 * order[:, None] + torch.arange(4)).flatten()
        return replace(
            self,
            shapes=self.shapes[order],
            weights=self.weights[:, order],
            inverse_gram=self.inverse_gram[order][:, order],
            descent=self.descent[each],
            curvature=self.curvature[each][:, each],
        )

    def worth(self) -> Tensor:
        """How much of the data would go unexplained without each factor."""
        return self.weights.square().sum(0) / self.inverse_gram.diagonal()


def refine(
    kernel: Kernel,
    rows: Tensor,
    shapes: Tensor,
    *,
    steps: int = 30,
    tolerance: float = 1e-3,
    prior: ShapePrior | None = None,
    noise: float = 1.0,
) -> Solution:
    """Fit `shapes` to (rows, voxels) data, until a step gains under `tolerance` of a factor's worth."""
    pull = None if prior is None else (prior.mean, noise**2 * prior.precision())
    best = _solve(kernel, rows, kernel.confine(shapes.double()), pull)
    damping = 1e-2
    for _ in range(steps):
        step = _step(best, damping)
        enough = tolerance * best.explained / len(shapes)
        if 2 * step @ best.descent - step @ best.curvature @ step < 0.01 * enough:
            break
        trial = _solve(kernel, rows, kernel.confine(best.shapes + _limited(step.view(-1, 4), best)), pull)
        gain = best.cost - trial.cost
        if gain > 0:
            best, damping = trial, max(damping / 5, 1e-4)
        else:
            damping = max(damping * 8, 1e-2)
        if abs(gain) < enough:
            break
    return best


def units_of(shapes: Tensor) -> Tensor:
    """(factors, 4) natural sizes of a change: the factor's own radius for its centre, and 1 for γ."""
    radius = (shapes[..., 3:] / 2).exp()
    return torch.cat([radius, radius, radius, torch.ones_like(radius)], -1)


def _step(at: Solution, damping: float) -> Tensor:
    # One damping for a factor's four parameters keeps still those that the data say nothing about.
    units = units_of(at.shapes).square()
    stiffness = (at.curvature.diagonal().view(-1, 4) * units).mean(1, keepdim=True)
    stiffness = (stiffness + 1e-6 * stiffness.mean() + 1e-12) / units
    damped = at.curvature + torch.diag(damping * stiffness.flatten())
    root, failed = torch.linalg.cholesky_ex(damped)
    if failed:
        return at.descent / (1 + damping) / stiffness.flatten()
    return torch.cholesky_solve(at.descent[:, None], root)[:, 0]


def _limited(step: Tensor, at: Solution) -> Tensor:
    """The linear model holds only while a factor moves by less than its own size."""
    size = (step / units_of(at.shapes)).norm(dim=1, keepdim=True)
    return step / (size / 0.8).clamp_min(1)


def _solve(kernel: Kernel, rows: Tensor, shapes: Tensor, pull: tuple[Tensor, Tensor] | None) -> Solution:
    n_factors = len(shapes)
    with_data, gram = kernel.derivative_products(rows, shapes.float())
    gram = gram * (1 + RIDGE * torch.eye(n_factors))[:, None, :, None]
    inverse = torch.linalg.inv(gram[:, 0, :, 0] + 1e-6 * torch.eye(n_factors))
    weights = with_data[..., 0] @ inverse
    explained = float((weights * with_data[..., 0]).sum())
    power = weights.T @ weights
    cross = gram[:, 0, :, 1:]
    descent = ((weights[..., None] * with_data[..., 1:]).sum(0) - (power[..., None] * cross).sum(0)).flatten()
    # Kaufman's approximation: only the part of a derivative that the factors cannot mimic counts.
    mimicked = (cross.flatten(1).T @ inverse @ cross.flatten(1)).view(n_factors, 4, n_factors, 4)
    curvature = ((gram[:, 1:, :, 1:] - mimicked) * power[:, None, :, None]).reshape(len(descent), -1)
    cost = -explained
    if pull is not None:
        away = (shapes - pull[0]).flatten()
        cost, descent, curvature = (
            cost + float(away @ pull[1] @ away),
            descent - pull[1] @ away,
            curvature + pull[1],
        )
    return Solution(shapes, weights, inverse, explained, cost, descent, curvature)
