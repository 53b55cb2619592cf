"""Networks on windows of region series: training them, and running them over whole samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from boldkit.nn.sampling import Key
from boldkit.nn.supervised import Labels, Supervision
from boldkit.study import Scan, windows
from boldkit.training import Schedule, seeded

_WINDOWS_AT_ONCE = 32


def cut(series: np.ndarray, start: int, stop: int, length: int) -> np.ndarray:
    """(length, locations). A stretch that is too short is repeated."""
    return series[start + np.arange(length) % (stop - start)]


def all_windows(scan: Scan, series: np.ndarray, length: int) -> Tensor:
    """(windows, length, regions), overlapping by half."""
    spans = windows(scan, length, max(1, length // 2))
    return torch.from_numpy(np.array([cut(series, *span, length) for span in spans]))


@torch.no_grad()
def mean_prediction(network: nn.Module, stack: Tensor, classes: bool) -> Tensor:
    """(outputs,) probabilities or values, averaged over a sample's windows."""
    device = next(network.parameters()).device
    outputs = torch.cat([network(part.to(device)).float() for part in stack.split(_WINDOWS_AT_ONCE)])
    return (outputs.softmax(dim=1) if classes else outputs).mean(dim=0).cpu()


def coupling_gradients(network: nn.Module, stack: Tensor) -> Tensor:
    """(outputs, regions, regions): how each output moves as a little of one region is mixed into another."""
    stack = stack.to(next(network.parameters()).device)
    mixing = torch.eye(stack.shape[-1], device=stack.device, requires_grad=True)
    gradients = []
    for part in stack.split(_WINDOWS_AT_ONCE):
        totals = network(part @ mixing).sum(dim=0)
        each = [torch.autograd.grad(total, mixing, retain_graph=True)[0] for total in totals]
        gradients.append(torch.stack(each))
    return torch.stack(gradients).sum(dim=0).cpu() / len(stack)


class SeriesSupervision(Supervision):
    def __init__(
        self,
        name: str,
        module: nn.Module,
        labels: Labels,
        series: Sequence[np.ndarray],
        window: int,
        batch_size: int,
        faster: dict[str, float],
    ) -> None:
        """`faster` gives some weights, by name, a multiple of the learning rate and no decay."""
        super().__init__(name, module, labels, window, batch_size)
        self.series, self.faster = series, faster

    def read(self, keys: Sequence[Key]) -> Tensor:
        return torch.from_numpy(
            np.array([cut(self.series[place], start, stop, self.window) for place, start, stop in keys])
        )

    def settle_normalisation(self, device: torch.device, seed: int) -> None:
        """Measure batch norm's statistics for the final weights.

        Its running averages trail the weights. Where people differ little, that shifts every prediction.
        """
        with seeded(seed):
            update_bn(map(self.read, self.plan(np.random.default_rng(seed))), self.module.to(device), device)
        self.module.cpu()

    def optimizer(self, schedule: Schedule) -> torch.optim.Optimizer:
        parameters = dict(self.module.named_parameters())
        groups: list[dict[str, Any]] = [
            {"params": [parameters.pop(name)], "lr": factor * schedule.learning_rate, "weight_decay": 0.0}
            for name, factor in self.faster.items()
        ]
        groups.append({"params": list(parameters.values())})
        # Both papers use Adam, whose weight decay is a penalty in the loss and unlike AdamW's.
        return torch.optim.Adam(
            groups, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
        )
