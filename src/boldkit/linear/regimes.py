"""Gaussian regressions between which a Markov chain switches, fitted by expectation-maximisation.

With no inputs this is the Gaussian hidden Markov model.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from boldkit.errors import InputError, warn
from boldkit.linear.markov import Decoded, decode
from boldkit.storable import storable

MOST_STATES = 64
_TRIAL_FRAMES, _TRIAL_STEPS, _MOST_STEPS = 8_000, 10, 150
_ENOUGH = 2e-4  # nats for each frame
_RAREST = 0.002


@dataclass(frozen=True)
class Regression:
    """Frames of several sequences, one after another."""

    wanted: np.ndarray
    inputs: np.ndarray
    usable: np.ndarray
    """(frames,) false where the inputs are not all known. Such a frame is evidence of nothing."""
    lengths: np.ndarray

    @cached_property
    def rows(self) -> np.ndarray:
        """(frames, inputs + 1 + outputs)."""
        return np.hstack([self.inputs, np.ones((len(self.wanted), 1)), self.wanted], dtype=np.float32)

    @cached_property
    def pooled(self) -> np.ndarray:
        rows = self.rows[self.usable].astype(float)
        return rows.T @ rows / max(len(rows), 1)

    def thinned(self, most: int) -> "Regression":
        """Whole sequences from all over."""
        kept = np.arange(len(self.lengths)) % -(-len(self.wanted) // most) == 0
        rows = np.repeat(kept, self.lengths)
        return Regression(self.wanted[rows], self.inputs[rows], self.usable[rows], self.lengths[kept])


@storable
@dataclass(frozen=True, eq=False)
class Regimes:
    start: np.ndarray
    transitions: np.ndarray
    weights: np.ndarray
    """(states, inputs + 1, outputs)."""
    whitening: np.ndarray
    """(states, outputs, outputs), upper triangular: errors times this are white."""

    @property
    def n_parameters(self) -> int:
        """Of one state."""
        return self.weights[0].size + math.comb(self.weights.shape[2] + 1, 2) + 2 * len(self.start)

    def log_densities(self, data: Regression) -> np.ndarray:
        mixing = np.concatenate([-self.weights @ self.whitening, self.whitening], axis=1).astype(np.float32)
        squares = [
            np.einsum("td,td->t", white, white)
            for white in (data.rows @ state_mixing for state_mixing in mixing)
        ]
        volumes = np.log(self.whitening.diagonal(axis1=1, axis2=2)).sum(axis=1)
        logs = volumes - (np.transpose(squares) + self.weights.shape[2] * np.log(2 * np.pi)) / 2
        return np.asarray(logs * data.usable[:, None])

    def decode(self, data: Regression) -> Decoded:
        return decode(self.log_densities(data), data.lengths, self.start, self.transitions)

    def only(self, states: np.ndarray) -> "Regimes":
        start, transitions = self.start[states], self.transitions[np.ix_(states, states)]
        shares = start / start.sum(), transitions / transitions.sum(axis=1, keepdims=True)
        return Regimes(*shares, self.weights[states], self.whitening[states])


def fit_regimes(
    choices: Sequence[Regression], signal: np.ndarray, n_states: int, seed: int
) -> tuple[int, Regimes]:
    """The best of several regressions, by Akaike's criterion. Common states come first.

    `signal` is the (frames, components) series from whose means and covariances the trials start.
    """
    usable, outputs = int(choices[0].usable.sum()), choices[0].wanted.shape[1]
    if n_states > 1 and (n_states > MOST_STATES or usable < n_states * (outputs + 2)):
        most = max(1, min(MOST_STATES, usable // (outputs + 2)))
        raise InputError(
            f"n_states is {n_states}: more states than {usable} frames support. Give up to {most}."
        )
    if n_states == 1:
        return 0, _maximised(choices[0], np.ones((len(signal), 1)), np.ones((1, 1)))
    some = [choice.thinned(_TRIAL_FRAMES) for choice in choices]
    trials = []
    for labels in _first_labels(
        replace(choices[0], wanted=signal).thinned(_TRIAL_FRAMES).wanted, n_states, seed
    ):
        shares = 0.9 * np.eye(n_states)[labels] + 0.1 / n_states
        for place, data in enumerate(some):
            first = _maximised(data, shares, 10 * n_states * np.eye(n_states))
            regimes, decoded = _improved(first, data, _TRIAL_STEPS)
            trials.append((decoded.log_likelihood - n_states * regimes.n_parameters, place, regimes))
    finalists = [
        (decoded.log_likelihood - n_states * regimes.n_parameters, place, regimes)
        for _, place, first in sorted(trials, key=lambda trial: -trial[0])[:3]
        for regimes, decoded in [_improved(first, some[place], 4 * _TRIAL_STEPS)]
    ]
    _, place, regimes = max(finalists, key=lambda trial: trial[0])
    regimes, decoded = _improved(regimes, choices[place], _MOST_STEPS)
    shares = decoded.smoothed.mean(axis=0)
    regimes = regimes.only(np.argsort(-shares))
    if rare := int(np.sum(shares < _RAREST)):
        warn(f"{rare} of the {n_states} states are never or hardly visited in training. Lower n_states.")
    elif _has_a_spare(regimes, some[place]):
        warn(f"n_states is {n_states}, and the data support fewer: one state less fits about as well.")
    return place, regimes


def _has_a_spare(regimes: Regimes, data: Regression) -> bool:
    states, whole = np.arange(len(regimes.start)), regimes.decode(data).log_likelihood
    fewer = max(
        (regimes.only(states[states != item]) for item in states),
        key=lambda item: item.decode(data).log_likelihood,
    )
    return (
        whole - _improved(fewer, data, 3)[1].log_likelihood
        < regimes.n_parameters * np.log(len(data.wanted)) / 4
    )


def _improved(regimes: Regimes, data: Regression, steps: int) -> tuple[Regimes, Decoded]:
    decoded = regimes.decode(data)
    for _ in range(steps):
        before, regimes = decoded.log_likelihood, _maximised(data, decoded.smoothed, decoded.switches)
        decoded = regimes.decode(data)
        if decoded.log_likelihood - before < _ENOUGH * len(data.wanted):
            break
    return regimes, decoded


def _maximised(data: Regression, shares: np.ndarray, switches: np.ndarray) -> Regimes:
    """Each state also counts a few frames like those of all, so that an empty one stays finite."""
    known, pooled = data.inputs.shape[1] + 1, data.pooled
    floor = 1e-5 * pooled.diagonal() + 1e-9
    weights, whitening = [], []
    for membership in (shares * data.usable[:, None]).T:
        present = np.flatnonzero(membership > 1e-3)
        rows = data.rows[present] * np.sqrt(membership[present, None]).astype(np.float32)
        products = rows.T @ rows + len(pooled) / 4 * pooled
        products = products / (products[known - 1, known - 1] or 1) + np.diag(floor)
        weights.append(np.linalg.solve(products[:known, :known], products[:known, known:]))
        covariance = products[known:, known:] - products[known:, :known] @ weights[-1]
        whitening.append(np.linalg.inv(np.linalg.cholesky(covariance)).T)
    start, transitions = shares.sum(axis=0) + 1, switches + 0.5
    return Regimes(
        start / start.sum(),
        transitions / transitions.sum(axis=1, keepdims=True),
        np.array(weights),
        np.triu(whitening),
    )


def _first_labels(signal: np.ndarray, n_states: int, seed: int) -> Iterator[np.ndarray]:
    """Clusters of the running mean, and of the running products of a frame with itself and the one before."""
    leading = signal[:, :12]
    products = [
        (leading[:, :, None] * np.roll(leading, lag, axis=0)[:, None]).reshape(len(signal), -1)
        for lag in (0, 1)
    ]
    for values, width in ((signal, 1), (signal, 5), (products[0], 11), (products[1], 11), (products[1], 25)):
        smooth = uniform_filter1d(values, width, axis=0)
        smooth = smooth - smooth.mean(axis=0)
        left, sizes, _ = randomized_svd(smooth, min(n_states + 1, *smooth.shape), random_state=seed % 2**32)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            yield KMeans(n_states, n_init=3, random_state=seed % 2**32).fit_predict(left * sizes)
