"""One resumable training loop for every network."""

from boldkit.core.keeping import resumable
from boldkit.core.summary import History
from boldkit.training.batches import on_device
from boldkit.training.gradients import backward
from boldkit.training.loop import train
from boldkit.training.objective import Objective, Schedule, Terms, load_weights, weights_of
from boldkit.training.runtime import Runtime, seeded

__all__ = [
    "History",
    "Objective",
    "Runtime",
    "Schedule",
    "Terms",
    "backward",
    "load_weights",
    "on_device",
    "resumable",
    "seeded",
    "train",
    "weights_of",
]
