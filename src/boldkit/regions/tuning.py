"""Choosing among settings by their outputs on the inner folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from boldkit.regions.heads import Head, Split, calibrate
from boldkit.regions.supervised import are_classes

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Tuned:
    head: Head
    settings: dict[str, float]
    held_out: np.ndarray
    """(samples, outputs) from the inner folds, with those settings."""


def choose(
    outputs: Mapping[Choice, Sequence[np.ndarray]], splits: Sequence[Split], targets: np.ndarray
) -> tuple[Choice, float | None, np.ndarray]:
    """The choice whose outputs for each split lose least, their sharpness, and those outputs by sample.

    A sample that no split holds out gets an output that says nothing.
    """
    classes = are_classes(targets)
    width = targets.max() + 1 if classes else 1
    held_out = np.full((len(targets), width), 1 / width if classes else targets.mean())
    if not splits:
        return next(iter(outputs)), 1.0 if classes else None, held_out
    held = np.concatenate([held for _, held in splits])
    tried = {choice: calibrate(np.vstack(parts), targets[held]) for choice, parts in outputs.items()}
    best = min(tried, key=lambda choice: tried[choice][1])
    held_out[held] = np.vstack(outputs[best])
    return best, tried[best][0], held_out
