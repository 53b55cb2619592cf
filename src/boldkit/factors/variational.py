"""The part of the ELBO that DMFA and NTFA share, over minibatches of sequences read from the study."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.factors.gaussian import (
    MIN_NOISE,
    Normal,
    explained_energy,
    log_likelihood,
    weight_posterior,
)
from boldkit.factors.kernel import CUTOFF, ROUGH_CUTOFF, Frames
from boldkit.factors.pooled import WeightMoments
from boldkit.factors.refine import Solution, units_of
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import TrainingSettings
from boldkit.training import History, Objective, Runtime, Schedule, Terms, train
from boldkit.training.objective import backward

POSTERIOR_RATE = 0.01
_ROUGH_NOISE, _BF16_RIDGE = 0.25, 2**-8


class Posteriors(nn.Module):
    """One diagonal Gaussian for each row, with its own Adam, so that a step costs only the rows it uses."""

    values: Tensor
    moments: Tensor
    counts: Tensor

    def __init__(self, start: Normal, speed: float = 1.0) -> None:
        super().__init__()
        self.speed = speed
        self.register_buffer("values", torch.stack(torch.broadcast_tensors(*start), 1).float())
        self.register_buffer("moments", torch.zeros(2, *self.values.shape))
        self.register_buffer("counts", torch.zeros(len(self.values)))

    @property
    def means(self) -> Tensor:
        return self.values[:, 0]

    def take(self, rows: Tensor) -> Normal:
        """The Gaussians of distinct `rows`, which the next `update` moves down their gradient."""
        self._taken = rows, self.values[rows].requires_grad_()
        return Normal(*self._taken[1].unbind(1))

    @torch.no_grad()
    def update(self, rate: float) -> None:
        rows, taken = self._taken
        del self._taken
        assert taken.grad is not None
        self.counts[rows] += 1
        count = self.counts[rows].view(-1, *[1] * (taken.ndim - 1))
        first = self.moments[0, rows].lerp_(taken.grad, 0.2)
        second = self.moments[1, rows].lerp_(taken.grad.square(), 0.01)
        self.moments[0, rows], self.moments[1, rows] = first, second
        step = first / (1 - 0.8**count) / ((second / (1 - 0.99**count)).sqrt() + 1e-10)
        self.values[rows] = taken - rate * self.speed * step


def shape_uncertainty(solution: Solution, moments: WeightMoments, n_frames: Tensor, spread: Tensor) -> Tensor:
    """(rows, factors, 4) log stds, in natural units, that suit shapes seen in so many frames each."""
    information = solution.curvature.diagonal().view(-1, 4).clamp_min(0) * units_of(solution.shapes).square()
    information = information / moments.noise**2 / moments.n_frames
    return -0.5 * (n_frames[:, None, None] * information + spread**-2).log()


class FactorObjective(Objective):
    """Minimises the negative ELBO in nats for each frame.

    `module` holds `network` and its posteriors. `owners` gives each sequence's row of `module.shapes`.
    """

    mixed_precision = False  # only the kernel's products gain from it, and they ask for it themselves
    module: Any

    def __init__(
        self, module: nn.Module, sequences: Sequences, owners: np.ndarray, settings: TrainingSettings
    ):
        self.module, self.sequences, self.owners, self.settings = module, sequences, owners, settings
        self.owned = np.bincount(owners)
        self.kernel, self.cutoff, self.bf16 = sequences.kernel, CUTOFF, False
        self.schedule = Schedule(
            epochs=settings.epochs, learning_rate=settings.learning_rate, final_rate=0.05
        )

    def plan(self, rng: np.random.Generator) -> list[list[int]]:
        order = rng.permutation(len(self.sequences))
        return [
            sorted(keys.tolist())
            for keys in np.array_split(order, -(-len(order) // self.settings.batch_size))
        ]

    def load(self, keys: Sequence[int]) -> dict[str, Any]:
        rows, member, present = np.unique(self.owners[keys], return_inverse=True, return_counts=True)
        return {
            "frames": self.sequences.batch(keys),
            "energy": self.sequences.energies[keys].sum(),
            "keys": torch.as_tensor(keys),
            "rows": torch.from_numpy(rows),
            "member": torch.from_numpy(member),
            # A variable that several sequences share counts in a batch by the share of them that is there.
            "share": torch.from_numpy(present / self.owned[rows]).float(),
        }

    @abstractmethod
    def priors(self, batch: dict[str, Any]) -> tuple[Normal, Normal, Terms]:
        """Draw the upper latents. Returns the priors of the shapes and weights, and the latents' KLs."""

    def annealing(self, progress: float) -> float:
        return 1.0

    def losses(self, batch: dict[str, Any], progress: float) -> Terms:
        network, frames = self.module.network, batch["frames"]
        shape_prior, weight_prior, divergences = self.priors(batch)
        shapes = self.module.shapes.take(batch["rows"])
        drawn = self.kernel.confine(network.in_millimetres(shapes.sample()))
        projections, gram = self.products(frames, drawn if len(drawn) == 1 else drawn[batch["member"]])
        noise, weight = network.noise, self.annealing(progress)
        with torch.no_grad():  # at their optimum, the weights' posterior passes no gradient
            weights = weight_posterior(projections, gram, weight_prior, noise * weight**0.5, steps=4)
        error = batch["energy"] - explained_energy(projections, gram, weights.mean, weights.std).sum()
        divergences["weights"] = weights.divergence(weight_prior).sum()
        divergences["factors"] = shapes.divergence(shape_prior).sum((1, 2)) @ batch["share"]
        n_frames = len(frames.values) * self.sequences.length
        terms = {"reconstruction": -log_likelihood(error, frames.values.numel(), noise) / n_frames}
        return terms | {f"kl_{name}": weight / n_frames * value for name, value in divergences.items()}

    def use(self, runtime: Runtime) -> None:
        """Cut factors off early and take up any bf16, unless the noise is too faint to hide either."""
        if self.module.network.noise.item() > _ROUGH_NOISE:
            self.cutoff, self.bf16 = ROUGH_CUTOFF, runtime.bf16

    def fit(self, runtime: Runtime, seed: int) -> tuple[History, np.ndarray]:
        """Train, and return the losses and the (factors, 4) template that the posteriors average to."""
        self.use(runtime)
        history = train(self, self.schedule, runtime, seed)
        template = self.module.network.in_millimetres(self.module.shapes.means.mean(0))
        return history, self.kernel.confine(template.double()).numpy()

    def products(self, frames: Frames, shapes: Tensor) -> tuple[Tensor, Tensor]:
        projections, gram = self.kernel.products(frames, shapes, self.cutoff, self.bf16)
        if self.bf16:  # once rounded, the Gram matrix of two like factors could promise a negative error
            gram = gram + torch.diag_embed(_BF16_RIDGE * gram.diagonal(dim1=1, dim2=2))
        return projections, gram

    def step(self, batch: dict[str, Any], progress: float) -> Terms:
        terms = self.losses(batch, progress)
        backward(torch.stack(list(terms.values())).sum())
        for posteriors in self.module.children():
            if isinstance(posteriors, Posteriors):
                posteriors.update(POSTERIOR_RATE * self.schedule.rate_factor(progress))
        return terms


class FactorNetwork(nn.Module):
    """Holds the units that a generative network speaks in, so that one learning rate suits any study."""

    template: Tensor
    weight_mean: Tensor
    weight_scale: Tensor

    def __init__(self, n_factors: int) -> None:
        super().__init__()
        self.register_buffer("template", torch.zeros(n_factors, 4))
        self.register_buffer("weight_mean", torch.zeros(n_factors))
        self.register_buffer("weight_scale", torch.ones(n_factors))
        self.log_noise = nn.Parameter(torch.zeros(()))

    @torch.no_grad()
    def set_units(self, template: Tensor, moments: WeightMoments, noise: float | None) -> None:
        self.template.copy_(template)
        self.weight_mean.copy_(moments.prior.mean)
        self.weight_scale.copy_(moments.prior.std)
        self.log_noise.fill_(math.log(noise or moments.noise)).requires_grad_(noise is None)

    @property
    def noise(self) -> Tensor:
        learned = self.log_noise.requires_grad
        return self.log_noise.exp().clamp_min(MIN_NOISE if learned else 0)

    def in_millimetres(self, offsets: Tensor) -> Tensor:
        """Shapes, from their distance to the template in natural units."""
        return self.template + units_of(self.template) * offsets

    def shape_prior(self, output: Tensor) -> Normal:
        mean, log_std = output.unflatten(-1, (2, -1, 4)).unbind(-3)
        return Normal(mean, log_std.clamp(-6, 1))

    def weight_prior(self, mean: Tensor, log_std: Tensor) -> Normal:
        return Normal(
            self.weight_mean + self.weight_scale * mean, log_std.clamp(-5, 2) + self.weight_scale.log()
        )
