"""The supervised objective of every network: from random windows of the samples to their targets."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from boldkit.nn.sampling import Key, fixed_batches
from boldkit.sampling.holdout import Split
from boldkit.sampling.targets import balancing_weights
from boldkit.study import Scan, windows
from boldkit.training import Objective, Terms

MIN_STEPS_IN_EPOCH = 8
Loss = Literal["cross_entropy", "absolute_error", "l1", "mse"]


@dataclass(frozen=True)
class Labels:
    """What a supervised objective learns from."""

    scans: Sequence[Scan]
    targets: np.ndarray
    """(samples,) places among the classes, or standardised float32 values."""
    split: Split
    """The samples to train on, and those to validate on."""
    loss: Loss


class Supervision(Objective):
    """Classes count equally. A subclass says how windows are read, and may alter them in training."""

    def __init__(self, name: str, module: nn.Module, labels: Labels, window: int, batch_size: int) -> None:
        self.name, self.module, self.labels = name, module, labels
        self.window, self.batch_size = window, batch_size
        self.weights = np.zeros(len(labels.targets), dtype=np.float32)
        for part in filter(len, labels.split):
            self.weights[part] = balancing_weights(labels.targets[part])

    @abstractmethod
    def read(self, keys: Sequence[Key]) -> Any:
        """These windows, as CPU tensors."""

    def outputs(self, inputs: Any) -> Tensor:
        """(windows, outputs)."""
        return self.module(inputs).float()

    def plan(self, rng: np.random.Generator) -> list[list[Key]]:
        """A random window of every sample, or as many of each as a small study needs to fill an epoch."""
        training, keys = self.labels.split[0], []
        rounds = math.ceil(MIN_STEPS_IN_EPOCH * self.batch_size / len(training))
        for place in rng.permutation(np.tile(training, rounds)):
            spans = windows(self.labels.scans[place], self.window, 1)
            keys.append((int(place), *spans[rng.integers(len(spans))]))
        steps = len(keys) // self.batch_size  # the remainder is shared out, so that no batch is tiny
        return [keys[step::steps] for step in range(steps)]

    def load(self, keys: Sequence[Key]) -> tuple[Any, Tensor, Tensor]:
        places = [key[0] for key in keys]
        return self.read(keys), torch.tensor(self.labels.targets[places]), torch.tensor(self.weights[places])

    def losses(self, batch: tuple[Any, Tensor, Tensor], progress: float) -> Terms:
        inputs, targets, weights = batch
        return {self.labels.loss: (weights * self.errors(self.outputs(inputs), targets)).mean()}

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.labels.loss == "cross_entropy":
            return F.cross_entropy(outputs, targets, reduction="none")
        error = outputs[:, 0] - targets
        return error.square() if self.labels.loss == "mse" else error.abs()

    def validate(self, device: torch.device) -> dict[str, float]:
        """The loss of samples, not of windows: outputs are averaged first, as in prediction."""
        held = self.labels.split[1]
        if not len(held):
            return {}
        batches = fixed_batches([self.labels.scans[place] for place in held], self.window, self.batch_size)
        parts = []
        for keys in batches:
            inputs = self.read([(int(held[place]), start, stop) for place, start, stop in keys])
            parts.append(self.outputs(apply_to_collection(inputs, Tensor, Tensor.to, device)).cpu())
        outputs, owners = torch.cat(parts), torch.tensor([key[0] for keys in batches for key in keys])
        sums = torch.zeros(len(held), outputs.shape[1]).index_add_(0, owners, outputs)
        errors = self.errors(sums / owners.bincount()[:, None], torch.tensor(self.labels.targets[held]))
        return {"validation_loss": float(np.mean(self.weights[held] * errors.numpy()))}
