"""What the three stages share: compilation and the optimiser."""

from collections import defaultdict

import torch

from boldkit.nn.tff.convolutional import Decoder, Encoder
from boldkit.nn.tff.settings import TFFSettings
from boldkit.training import Objective, Schedule

_INPUTS_AT_FULL_RATE = 200


class TFFObjective(Objective):
    settings: TFFSettings

    @property
    def mixed_precision(self) -> bool:  # type: ignore[override]
        # Whitening time takes small differences, which bf16 would round away.
        return self.settings.norm != "pre"

    def begin(self) -> None:
        if self.settings.compile:
            for part in self.module.modules():
                if isinstance(part, Encoder | Decoder):
                    part.compile()

    def optimizer(self, schedule: Schedule) -> torch.optim.Optimizer:
        """Adam moves every weight by about the rate, which in a wide layer would undo a closed-form start."""
        if self.settings.encoder == "convolutional":
            return super().optimizer(schedule)
        by_factor = defaultdict(list)
        for weight in self.module.parameters():
            by_factor[min(_INPUTS_AT_FULL_RATE / weight[0].numel(), 1.0)].append(weight)
        groups = [
            {"params": weights, "lr": factor * schedule.learning_rate}
            for factor, weights in by_factor.items()
        ]
        return torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
