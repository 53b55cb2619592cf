"""Stage 3: learning the labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldkit.nn.sampling import every_window
from boldkit.nn.supervised import Labels, Supervision
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.inputs import Packed
from boldkit.nn.tff.network import Masker
from boldkit.nn.tff.objective import TFFObjective
from boldkit.nn.tff.settings import TFFSettings
from boldkit.study import windows
from boldkit.training import Terms, backward

_WINDOWS_IN_EXAMPLE = 8


class Finetuning(TFFObjective, Supervision):
    """An example is a sample's place, then the start and stop of each window whose outputs are averaged."""

    name = "Fine-tuning"

    def __init__(self, network: Predictor, masker: Masker, settings: TFFSettings, labels: Labels) -> None:
        self.network, self.masker, self.settings = network, masker, settings
        # One window of a long sample says little, and a head that had to trust it would learn to say nothing.
        typical = int(np.median([scan.n_frames for scan in labels.scans]))
        most = 1 if settings.readout == "summary" else min(_WINDOWS_IN_EXAMPLE, settings.batch_size)
        self.together = int(np.clip(typical // settings.span, 1, most))
        super().__init__(self.name, network, labels, settings.span, settings.batch_size // self.together)

    def plan(self, rng: np.random.Generator) -> list[list[Any]]:
        scans, settings = self.labels.scans, self.settings
        if settings.preset == "paper" and self.together == 1:
            return every_window(
                scans, self.labels.split[0], self.window, settings.stride, self.batch_size, rng
            )

        def widened(key: tuple[int, ...]) -> tuple[int, ...]:
            spans = np.array(windows(scans[key[0]], self.window, 1))
            return *key, *spans[rng.integers(len(spans), size=self.together - 1)].ravel().tolist()

        batches: list[list[Any]] = super().plan(rng)
        return batches if self.together == 1 else [list(map(widened, keys)) for keys in batches]

    def read(self, keys: Sequence[Sequence[int]]) -> Packed:
        scans = self.labels.scans
        return self.masker.read(
            [(scans[key[0]], *span) for key in keys for span in zip(key[1::2], key[2::2], strict=True)]
        )

    def outputs(self, inputs: Packed) -> Tensor:
        return self.network(self.masker.unpack(inputs))

    def step(self, batch: tuple[Packed, Tensor, Tensor], progress: float) -> Terms:
        inputs, targets, weights = self.masker.unpack(batch[0]), batch[1], batch[2]
        if self.settings.events:  # in a whole scan, another person's couplings would pass for its own
            inputs = inputs.with_noise(self.settings.noise)
        elif not self.network.backbone.sees_anatomy:  # activity alone has no preferred sign
            signs = torch.randint_like(inputs.voxel[:, :1, :1, :1, :1], 2) * 2 - 1
            inputs = inputs._replace(voxel=inputs.voxel * signs)
        total, together = weights.new_zeros(()), self.together
        for some in self.network.backbone.micro_batches(inputs, together):
            outputs = self.network(inputs.part(some)).unflatten(0, (-1, together)).mean(dim=1)
            examples = slice(some.start // together, some.stop // together)
            loss = (self.errors(outputs, targets[examples]) * weights[examples]).sum() / len(targets)
            backward(loss, last=some.stop >= len(inputs.valid))
            total += loss.detach()
        return {self.labels.loss: total}
