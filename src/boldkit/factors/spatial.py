"""A spatial network as a Gaussian prior, under which a new scan's factors take a few Gauss-Newton steps."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from boldkit.factors.gaussian import Normal
from boldkit.factors.refine import ShapePrior, units_of
from boldkit.factors.variational import FactorNetwork


class LinearisedSpatial:
    """shapes ≈ mean + latent @ slopes + independent noise, for a standard normal latent."""

    def __init__(self, network: FactorNetwork, spatial: Callable[[Tensor], Normal], size: int) -> None:
        points = math.sqrt(size) * torch.cat([torch.eye(size), -torch.eye(size)]).double()
        output = spatial(points)
        shapes = network.in_millimetres(output.mean)
        self.slopes = points.T @ shapes.flatten(1) / len(points)
        self.variance = (output.std * units_of(network.template)).square().mean(0).flatten()
        self.prior = ShapePrior(shapes.mean(0), self.slopes.T @ self.slopes + torch.diag(self.variance))

    def latent(self, shapes: Tensor) -> Normal:
        """The posterior of the latent behind `shapes`."""
        weighted = self.slopes / self.variance
        covariance = torch.linalg.inv(weighted @ self.slopes.T + torch.eye(len(weighted)))
        mean = covariance @ weighted @ (shapes - self.prior.mean).flatten()
        return Normal(mean, 0.5 * covariance.diagonal().log())
