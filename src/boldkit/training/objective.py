"""What the loop needs to know about a network and its objective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.training.gradients import backward

Terms = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int
    learning_rate: float
    weight_decay: float = 0.0
    warmup: float = 0.0
    """The share of training over which the rate climbs from zero."""
    final_rate: float = 1.0
    """The share of the rate that is left at the end of a cosine decay."""
    patience: int | None = None
    """Stop after this many epochs without a better validation loss."""
    clip_norm: float | None = None

    def rate_factor(self, progress: float) -> float:
        if progress < self.warmup:
            return progress / self.warmup
        return self.final_rate + (1 - self.final_rate) * (1 + math.cos(math.pi * progress)) / 2


class Objective(ABC):
    """A module, the batches that it learns from, and its loss. Give `losses`, or else override `step`."""

    name: str
    module: nn.Module
    mixed_precision = True

    @abstractmethod
    def plan(self, rng: np.random.Generator) -> Sequence[Sequence[Any]]:
        """One epoch's batches, each as light keys for `load`. Ranks share out the keys of a batch."""

    @abstractmethod
    def load(self, keys: Sequence[Any]) -> Any:
        """Read a batch as CPU tensors, nested as one likes. May run ahead in a thread: draw nothing here."""

    def begin(self) -> None:  # noqa: B027
        """Called on each rank, once the module is on its device."""

    def losses(self, batch: Any, progress: float) -> Terms:
        """Named terms, each a mean over the batch, whose sum is minimised. `progress` runs from 0 to 1."""
        raise NotImplementedError

    def step(self, batch: Any, progress: float) -> Terms:
        """Add the batch's gradients to the module's."""
        terms = self.losses(batch, progress)
        backward(torch.stack([term.float() for term in terms.values()]).sum(), last=True)
        return terms

    def validate(self, device: torch.device) -> dict[str, float]:
        """Scores on held-apart data. The weights with the lowest `validation_loss` are kept."""
        return {}

    def optimizer(self, schedule: Schedule) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.module.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
        )


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.detach().cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
