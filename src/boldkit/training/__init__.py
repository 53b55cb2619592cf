"""One resumable training loop for every network."""

from boldkit.training.batches import on_device
from boldkit.training.checkpoints import resumable
from boldkit.training.holdout import hold_out, independent_units
from boldkit.training.loop import train
from boldkit.training.runtime import Runtime, seeded
from boldkit.training.task import History, Schedule, Task, Terms, backward, load_weights, weights_of

__all__ = [
    "History",
    "Runtime",
    "Schedule",
    "Task",
    "Terms",
    "backward",
    "hold_out",
    "independent_units",
    "load_weights",
    "on_device",
    "resumable",
    "seeded",
    "train",
    "weights_of",
]
