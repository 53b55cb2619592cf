"""One resumable training loop for every network."""

from boldkit.training.checkpoints import resumable
from boldkit.training.holdout import hold_out
from boldkit.training.loop import train
from boldkit.training.runtime import Runtime, seeded
from boldkit.training.task import History, Schedule, Task, Terms, load_weights, weights_of

__all__ = [
    "History",
    "Runtime",
    "Schedule",
    "Task",
    "Terms",
    "hold_out",
    "load_weights",
    "resumable",
    "seeded",
    "train",
    "weights_of",
]
