"""Which windows training and validation see."""

from collections.abc import Iterable, Sequence

import numpy as np

from boldkit.study import Scan, windows

Key = tuple[int, int, int]
"""A sample's position, and a window's start and stop in it."""

MIN_STEPS_PER_EPOCH = 20
_VALIDATION_WINDOWS = 6


def draw_batches(
    scans: Sequence[Scan], length: int, batch_size: int, rng: np.random.Generator
) -> list[list[Key]]:
    """An epoch: a random window of every sample, or as many of each as a small study needs to fill it."""
    rounds = -(-MIN_STEPS_PER_EPOCH * batch_size // len(scans))
    drawn = []
    for position, scan in enumerate(scans):
        choices = windows(scan, length, 1)
        drawn.append([(position, *choices[choice]) for choice in rng.integers(len(choices), size=rounds)])
    keys = [drawn[position][turn] for turn in range(rounds) for position in rng.permutation(len(scans))]
    return [[keys[i] for i in part] for part in np.array_split(range(len(keys)), -(-len(keys) // batch_size))]


def fixed_batches(
    scans: Sequence[Scan], length: int, batch_size: int, most: int = _VALIDATION_WINDOWS
) -> list[list[Key]]:
    """Up to `most` evenly spaced windows of every sample, the same each time."""
    keys = []
    for position, scan in enumerate(scans):
        choices = windows(scan, length, length)
        count = min(most, len(choices))
        keys += [(position, *choices[int((i + 0.5) * len(choices) / count)]) for i in range(count)]
    return [keys[first : first + batch_size] for first in range(0, len(keys), batch_size)]


def every_window(
    scans: Sequence[Scan],
    places: Iterable[int],
    length: int,
    stride: int,
    batch_size: int,
    rng: np.random.Generator,
) -> list[list[Key]]:
    """An epoch that passes once over every window of the samples at `places`."""
    keys = [(int(place), *span) for place in places for span in windows(scans[place], length, stride)]
    parts = np.array_split(rng.permutation(len(keys)), -(-len(keys) // batch_size))
    return [[keys[i] for i in part] for part in parts]


def spread_windows(scans: Sequence[Scan], length: int, most: int, seed: int) -> list[tuple[Scan, int, int]]:
    """Up to `most` windows in all, drawn evenly from the scans."""
    keys = [key for (key,) in fixed_batches(scans, length, 1, most=-(-most // len(scans)))]
    chosen = np.sort(np.random.default_rng(seed).permutation(len(keys))[:most])
    return [(scans[keys[i][0]], keys[i][1], keys[i][2]) for i in chosen]
