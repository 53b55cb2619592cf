"""Stage 3: learning the labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from boldkit.models.tff.examples import Examples
from boldkit.models.tff.task import TFFObjective
from boldkit.nn.sampling import Key, draw_batches, fixed_batches
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.inputs import Box, Packed
from boldkit.training import Runtime, Terms, backward

# The best of many epochs wins by chance alone, and the probe gets the held-apart people back if it stays.
_MIN_GAIN_Z = 2.0
_FEWEST_UNITS = 4


class Finetuning(TFFObjective):
    name = "Fine-tuning"

    def __init__(
        self, network: Predictor, box: Box, settings: dict[str, Any], training: Examples, held_out: Examples
    ) -> None:
        self.module = self.network = network
        self.box, self.settings, self.training, self.held_out = box, settings, training, held_out

    def plan(self, rng: np.random.Generator) -> list[list[Key]]:
        return draw_batches(self.training.scans, self.settings["window"], self.settings["batch_size"], rng)

    def load(self, keys: Sequence[Key]) -> tuple[Packed, list[Tensor]]:
        chosen = self.training.at(np.array([position for position, _, _ in keys]))
        return self._read(self.training, keys), _labels(chosen)

    def step(self, batch: tuple[Packed, list[Tensor]], progress: float) -> Terms:
        windows, (targets, offsets, weights) = self.box.unpack(batch[0]), batch[1]
        if self.settings["flip_sign"]:
            signs = torch.randint_like(windows.voxel[:, :1, :1, :1, :1], 2) * 2 - 1
            windows = windows._replace(voxel=windows.voxel * signs)
        total = offsets.new_zeros(())
        for some in self.network.backbone.micro_batches(windows):
            losses = self._losses(self.network(windows.part(some)) + offsets[some], targets[some])
            loss = (losses * weights[some]).sum() / len(targets)
            backward(loss)
            total += loss.detach()
        return {self.settings["loss"]: total}

    def validate(self, device: torch.device) -> dict[str, float]:
        if not len(self.held_out.scans):
            return {}
        return {
            "validation_loss": float(
                self._held_out_losses(self.network, device).sum() / self.held_out.weights.sum()
            )
        }

    def beats(self, other: Predictor, runtime: Runtime) -> bool:
        """Whether the held-apart units show, by more than chance, that the trained network is the better."""
        with torch.no_grad(), runtime.autocast():
            ours, theirs = (
                self._held_out_losses(network.to(runtime.device).eval(), runtime.device)
                for network in (self.network, other)
            )
        self.network.cpu()
        gains = theirs - ours
        # One person's events differ enough to count singly where there are too few runs to count those.
        units = np.unique(self.held_out.units, return_inverse=True)[1]
        gains = np.bincount(units, gains) if units.max() >= _FEWEST_UNITS else gains
        return bool(gains.mean() * np.sqrt(len(gains) - 1) > _MIN_GAIN_Z * gains.std())

    def _held_out_losses(self, network: Predictor, device: torch.device) -> np.ndarray:
        """The weighted loss of samples, not of windows: outputs are averaged first, as in prediction."""
        held = self.held_out
        batches = fixed_batches(held.scans, self.settings["window"], self.settings["batch_size"])
        outputs = torch.cat(
            [network(self.box.unpack(self._read(held, keys), device)) for keys in batches]
        ).cpu()
        owners = torch.tensor([position for keys in batches for position, _, _ in keys])
        targets, offsets, weights = _labels(held)
        means = torch.zeros_like(offsets).index_add_(0, owners, outputs) / owners.bincount()[:, None]
        return (self._losses(means + offsets, targets) * weights).numpy()

    def _read(self, examples: Examples, keys: Sequence[Key]) -> Packed:
        return self.box.read([(examples.scans[position], start, stop) for position, start, stop in keys])

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.settings["loss"] == "cross_entropy":
            return F.cross_entropy(outputs, targets, reduction="none")
        error = outputs[:, 0] - targets
        return error.abs() if self.settings["loss"] == "l1" else error.square()


def _labels(examples: Examples) -> list[Tensor]:
    return [torch.from_numpy(array) for array in (examples.targets, examples.offsets, examples.weights)]
