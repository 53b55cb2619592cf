"""The forward and backward passes of a hidden Markov chain, over many sequences at once."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Decoded:
    predicted: np.ndarray
    """(frames, states) probabilities, given the earlier frames."""
    smoothed: np.ndarray
    """The same, given all frames."""
    switches: np.ndarray
    """(states, states) expected numbers of steps."""
    log_likelihood: float


def decode(
    log_densities: np.ndarray, lengths: np.ndarray, start: np.ndarray, transitions: np.ndarray
) -> Decoded:
    """`log_densities` is (frames, states), for sequences of those lengths one after another."""
    peaks = log_densities.max(axis=1, keepdims=True)
    within = np.arange(lengths.max()) < lengths[:, None]
    # Padding is evidence of nothing.
    evidence = np.ones((within.shape[1], len(lengths), len(start)))
    evidence.swapaxes(0, 1)[within] = np.exp(np.maximum(log_densities - peaks, -200).astype(float))
    predicted, filtered = np.empty((2, *evidence.shape))
    totals, belief, ones = np.empty((*evidence.shape[:2], 1)), start, np.ones((len(start), 1))
    for at in range(len(evidence)):
        predicted[at] = belief
        joint = belief * evidence[at]
        totals[at] = joint @ ones
        belief = np.divide(joint, totals[at], out=filtered[at]) @ transitions
    evidence /= totals
    later = np.ones_like(evidence)
    for at in range(len(evidence) - 1, 0, -1):
        evidence[at] *= later[at]
        np.matmul(evidence[at], transitions.T, out=later[at - 1])
    steps = (evidence[1:] * within.T[1:, :, None]).reshape(-1, len(start))
    return Decoded(
        predicted.swapaxes(0, 1)[within],
        (filtered * later).swapaxes(0, 1)[within],
        transitions * (filtered[:-1].reshape(-1, len(start)).T @ steps),
        float(np.log(totals[within.T]).sum() + peaks.sum(dtype=float)),
    )
