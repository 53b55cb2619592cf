"""Training a region network on random windows, and averaging its predictions over a scan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from boldkit.regions.supervised import are_classes, balancing_weights
from boldkit.study import Scan, windows
from boldkit.training import Schedule, Task, Terms, seeded

MIN_STEPS_IN_EPOCH = 8
_WINDOWS_AT_ONCE = 32


@dataclass(frozen=True)
class Sample:
    scan: Scan
    series: np.ndarray
    """(frames, regions)."""

    @property
    def longest_stretch(self) -> int:
        return max(stop - start for start, stop in self.scan.segments())

    def window(self, start: int, stop: int, length: int) -> np.ndarray:
        """(length, regions). A stretch that is too short is repeated."""
        return self.series[start + np.arange(length) % (stop - start)]


def coupling_gradients(network: nn.Module, sample: Sample, length: int) -> Tensor:
    """(outputs, regions, regions): how each output moves as a little of one region is mixed into another."""
    stack = _windows_of(sample, length).to(next(network.parameters()).device)
    mixing = torch.eye(stack.shape[-1], device=stack.device, requires_grad=True)
    gradients = []
    for part in stack.split(_WINDOWS_AT_ONCE):
        totals = network(part @ mixing).sum(dim=0)
        each = [torch.autograd.grad(total, mixing, retain_graph=True)[0] for total in totals]
        gradients.append(torch.stack(each))
    return torch.stack(gradients).sum(dim=0).cpu() / len(stack)


def _windows_of(sample: Sample, length: int) -> Tensor:
    spans = windows(sample.scan, length, max(1, length // 2))
    return torch.from_numpy(np.array([sample.window(*span, length) for span in spans]))


def mean_prediction(network: nn.Module, sample: Sample, length: int, classes: bool) -> Tensor:
    """(outputs,) probabilities or values, averaged over windows that overlap by half."""
    device = next(network.parameters()).device
    stack = _windows_of(sample, length)
    outputs = torch.cat([network(part.to(device)).float() for part in stack.split(_WINDOWS_AT_ONCE)])
    return (outputs.softmax(dim=1) if classes else outputs).mean(dim=0).cpu()


class WindowTask(Task):
    """Cross-entropy with balanced classes, or the absolute error of standardised targets."""

    def __init__(
        self,
        name: str,
        module: nn.Module,
        samples: Sequence[Sample],
        targets: np.ndarray,
        split: tuple[np.ndarray, np.ndarray],
        settings: dict[str, Any],
    ) -> None:
        self.name, self.module, self.samples, self.targets = name, module, samples, targets
        self.training, self.validation = split
        self.window, self.batch_size = settings["window"], settings["batch_size"]
        self.edge_rate = settings.get("edge_rate", 1.0)
        self.weights = np.zeros(len(targets), dtype=np.float32)
        for part in filter(len, split):
            self.weights[part] = balancing_weights(targets[part])

    def plan(self, rng: np.random.Generator) -> list[list[tuple[int, int, int]]]:
        rounds = math.ceil(MIN_STEPS_IN_EPOCH * self.batch_size / len(self.training))
        keys = []
        for place in rng.permutation(np.tile(self.training, rounds)):
            spans = windows(self.samples[place].scan, self.window, 1)
            keys.append((int(place), *spans[rng.integers(len(spans))]))
        steps = len(keys) // self.batch_size  # the remainder is shared out, so that no batch is tiny
        return [keys[step::steps] for step in range(steps)]

    def load(self, keys: Sequence[tuple[int, int, int]]) -> tuple[Tensor, Tensor, Tensor]:
        places = [place for place, _, _ in keys]
        stack = np.array(
            [self.samples[place].window(start, stop, self.window) for place, start, stop in keys]
        )
        return (
            torch.from_numpy(stack),
            torch.from_numpy(self.targets[places]),
            torch.tensor(self.weights[places]),
        )

    def losses(self, batch: tuple[Tensor, Tensor, Tensor], progress: float) -> Terms:
        stack, targets, weights = batch
        outputs = self.module(stack).float()
        if are_classes(self.targets):
            losses = nn.functional.cross_entropy(outputs, targets, reduction="none")
            return {"cross_entropy": (weights * losses).mean()}
        return {"absolute_error": (outputs[:, 0] - targets).abs().mean()}

    def validate(self, device: torch.device) -> dict[str, float]:
        if not len(self.validation):
            return {}
        classes, targets = are_classes(self.targets), self.targets[self.validation]
        predicted = np.array(
            [
                mean_prediction(self.module, self.samples[i], self.window, classes).numpy()
                for i in self.validation
            ]
        )
        if classes:
            losses = -np.log(predicted[np.arange(len(targets)), targets] + 1e-6)
        else:
            losses = np.abs(predicted[:, 0] - targets)
        return {"validation_loss": float(np.mean(self.weights[self.validation] * losses))}

    def settle_normalisation(self, device: torch.device, seed: int) -> None:
        """Measure batch norm's statistics for the final weights.

        Its running averages trail the weights. Where people differ little, that shifts every prediction.
        """
        batches = (self.load(keys) for keys in self.plan(np.random.default_rng(seed)))
        with seeded(seed):
            update_bn(batches, self.module.to(device), device)
        self.module.cpu()

    def optimizer(self, schedule: Schedule) -> torch.optim.Optimizer:
        parameters = dict(self.module.named_parameters())
        groups: list[dict[str, Any]] = []
        if self.edge_rate != 1:
            rate = self.edge_rate * schedule.learning_rate
            groups.append({"params": [parameters.pop("importance")], "lr": rate, "weight_decay": 0.0})
        groups.append({"params": list(parameters.values())})
        # Both papers use Adam, whose weight decay is a penalty in the loss and unlike AdamW's.
        return torch.optim.Adam(
            groups, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
        )
