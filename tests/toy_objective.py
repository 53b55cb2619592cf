"""A small task for the tests of the training loop. Spawned ranks import it from here."""

import os
import time

import torch
from torch import nn

from boldkit.training import Objective, seeded


class Toy(Objective):
    """A regression in batches of 6, 6 and 1. At the step `at`, it sends `signal`, or its loss is NaN."""

    name = "toy"

    def __init__(self, dropout=0.0, at=None, signal=None):
        with seeded(0):
            # Wide enough that its weights do not fit in a pipe's buffer.
            self.module = nn.Sequential(
                nn.Linear(8, 4096), nn.Tanh(), nn.Dropout(dropout), nn.Linear(4096, 1)
            )
            self.x, self.y = torch.randn(16, 8), torch.randn(16, 1)
        self.at, self.signal, self.steps, self.process = at, signal, 0, os.getpid()

    def plan(self, rng):
        order = rng.permutation(13)
        return [order[:6], order[6:12], order[12:]]

    def load(self, keys):
        return self.x[keys], self.y[keys]

    def losses(self, batch, progress):
        self.steps += 1
        loss = nn.functional.mse_loss(self.module(batch[0]), batch[1])
        if self.steps == self.at and self.signal:
            os.kill(self.process, self.signal)
            time.sleep(0 if self.process == os.getpid() else 0.5)  # for the signal to be passed on
        return {"error": loss * torch.nan if self.steps == self.at and not self.signal else loss}

    def validate(self, device):
        return {"validation_loss": nn.functional.mse_loss(self.module(self.x[13:]), self.y[13:])}
