"""Diagonal Gaussians, and the part of the model that they make solvable: the weights."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

MIN_NOISE = 0.02


class Normal(NamedTuple):
    mean: Tensor
    log_std: Tensor

    @property
    def std(self) -> Tensor:
        return self.log_std.exp()

    def sample(self) -> Tensor:
        return self.mean + self.std * torch.randn_like(self.mean)

    def log_density(self, value: Tensor) -> Tensor:
        return -0.5 * ((value - self.mean) / self.std).square() - self.log_std - 0.5 * math.log(2 * math.pi)

    def divergence(self, prior: "Normal | None" = None) -> Tensor:
        """KL(self ‖ prior) for each element. The default prior is the standard normal."""
        mean, log_std = self
        if prior is not None:
            mean, log_std = (mean - prior.mean) / prior.std, log_std - prior.log_std
        return 0.5 * ((2 * log_std).exp() + mean.square() - 1) - log_std


def weight_posterior(
    projections: Tensor, gram: Tensor, prior: Normal, noise: Tensor | float, steps: int = 12
) -> Normal:
    """The best diagonal Gaussian for weights, given Y Fᵀ (..., frames, K) and F Fᵀ (..., K, K).

    Its mean is the exact posterior's. Every frame has its own prior and so its own K × K system, but these
    are alike: conjugate gradients solve them all from one inverse.
    """
    gram, potential = gram / noise**2, projections / noise**2
    precision = (-2 * prior.log_std).exp().expand_as(potential)
    # The small ridge keeps the preconditioner positive when the Gram matrix was rounded to bf16.
    typical = precision.log().mean(-2).exp() + 1e-4 * gram.diagonal(dim1=-2, dim2=-1)
    inverse = torch.linalg.inv_ex(gram + torch.diag_embed(typical)).inverse
    mean = prior.mean.expand_as(potential)
    residual = potential - mean @ gram
    direction, before = torch.zeros_like(mean), torch.ones_like(mean[..., :1])
    for _ in range(steps):
        smoothed = residual @ inverse
        size = (residual * smoothed).sum(-1, keepdim=True).clamp_min(1e-20)
        direction, before = smoothed + size / before * direction, size
        pushed = direction @ gram + direction * precision
        curvature = (direction * pushed).sum(-1, keepdim=True)
        length = torch.where(curvature > 1e-20, size / curvature, 0)
        mean, residual = mean + length * direction, residual - length * pushed
    return Normal(mean, -0.5 * (gram.diagonal(dim1=-2, dim2=-1)[..., None, :] + precision).log())


def explained_energy(projections: Tensor, gram: Tensor, weights: Tensor, std: Tensor | None = None) -> Tensor:
    """‖y‖² − E‖y − w F‖² for each frame, with no residual formed. `std` is the weights' uncertainty."""
    explained = (weights * (2 * projections - weights @ gram)).sum(-1)
    if std is None:
        return explained
    return explained - (std.square() * gram.diagonal(dim1=-2, dim2=-1)[..., None, :]).sum(-1)


def log_likelihood(squared_error: Tensor, n_values: int, noise: Tensor) -> Tensor:
    return -0.5 * squared_error / noise**2 - n_values * (noise.log() + 0.5 * math.log(2 * math.pi))


def laplace(cost: Callable[[Tensor], Tensor], start: Tensor) -> Normal:
    """A diagonal Gaussian at the minimum of a negative log posterior with a standard normal prior."""

    def value_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, value = torch.func.grad_and_value(cost)(torch.tensor(point))
        return value.item(), gradient.numpy()

    mode = minimize(value_and_gradient, start.numpy(), jac=True, method="L-BFGS-B", options={"maxiter": 30}).x
    mode, steps = torch.tensor(mode), 0.05 * torch.eye(len(start))
    curvature = (
        torch.stack([cost(mode + step) + cost(mode - step) - 2 * cost(mode) for step in steps]) / 0.05**2
    )
    return Normal(mode, -0.5 * curvature.clamp_min(1).log())
