"""Tests of brain states against shifts in time."""

from collections.abc import Callable, Sequence

import numpy as np

PERMUTATIONS = 999


def against_shifts(
    statistic: Callable[[Sequence[np.ndarray]], float], paths: Sequence[np.ndarray], seed: int, block: int = 0
) -> tuple[float, float, float]:
    """The statistic of the scans' states, its mean when each scan is rolled in time at random, and p.

    With `block`, all scans are rearranged alike, in blocks of that many frames. They then go on sharing a
    stimulus, and the test is of the conditions and not of the stimulus.
    """
    rng, real, longest = np.random.default_rng(seed), statistic(paths), max(map(len, paths))

    def moved() -> list[np.ndarray]:
        if not block:
            return [np.roll(path, rng.integers(len(path))) for path in paths]
        order = np.argsort(
            rng.random(longest + 1)[(np.arange(longest) + rng.integers(block)) // block], kind="stable"
        )
        return [path[order[order < len(path)]] for path in paths]

    null = np.array([statistic(moved()) for _ in range(PERMUTATIONS)])
    return real, float(null.mean()), float((1 + np.sum(null >= real - 1e-12)) / (1 + PERMUTATIONS))


def agreement(paths: Sequence[np.ndarray]) -> float:
    """How often two scans of one length are in the same state at the same frame."""
    stack = np.array(paths)
    counts = np.array([np.sum(stack == state, axis=0) for state in range(stack.max() + 1)])
    return float(np.mean(np.sum(counts * (counts - 1), axis=0)) / (len(stack) * (len(stack) - 1)))


def locking(conditions: Sequence[np.ndarray]) -> Callable[[Sequence[np.ndarray]], float]:
    """The mutual information in bits between states and each frame's condition."""
    joined = np.concatenate(conditions)

    def information(paths: Sequence[np.ndarray]) -> float:
        states = np.concatenate(paths)
        shape = states.max() + 1, joined.max() + 1
        counts = np.bincount(states * shape[1] + joined, minlength=shape[0] * shape[1])
        joint = counts.reshape(shape) / len(states)
        apart = joint.sum(axis=0) * joint.sum(axis=1, keepdims=True)
        return float(np.sum(joint[joint > 0] * np.log2(joint[joint > 0] / apart[joint > 0])))

    return information
