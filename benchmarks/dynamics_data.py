"""Simulated sources with linear, switching or nonlinear dynamics, seen through noisy regions."""

import numpy as np

from boldkit.loading import as_study
from boldkit.study import Study

N_REGIONS, N_SOURCES, _BURN_IN = 20, 4, 50


def chain(n_frames: int, n_states: int, rng: np.random.Generator, dwell: float = 25) -> np.ndarray:
    steps = (rng.random(n_frames) < 1 / dwell) * rng.integers(1, max(n_states, 2), n_frames)
    return (rng.integers(n_states) + np.cumsum(steps)) % n_states


def rotations(count: int, rng: np.random.Generator) -> np.ndarray:
    """Uniformly drawn. SciPy's own draw depends on its version."""
    axes, scales = np.linalg.qr(rng.standard_normal((count, N_SOURCES, N_SOURCES)))
    axes *= np.sign(scales.diagonal(axis1=1, axis2=2))[:, None]
    axes[:, 0] /= np.linalg.det(axes)[:, None]
    return axes


def sources(
    kind: str, shared: np.random.Generator, n_people: int, n_frames: int
) -> tuple[np.ndarray, np.ndarray]:
    """(people, frames, sources) with a variance near 1, and the (people, frames) states."""
    n_states = {"switching": 2, "dynamics": 4, "means": 4}.get(kind, 1)
    states = np.array([chain(n_frames + _BURN_IN, n_states, shared) for _ in range(n_people)])
    values = shared.standard_normal((*states.shape, N_SOURCES))
    # Rotations keep the covariance, so that these states differ in nothing but their dynamics.
    turns = 0.9 * rotations(4, shared)
    if kind == "means":
        mixings = np.eye(N_SOURCES) + 0.4 * shared.standard_normal((4, N_SOURCES, N_SOURCES))
        values = (
            0.7 * np.einsum("pts,ptsr->ptr", values, mixings[states])
            + 0.8 * shared.standard_normal((4, N_SOURCES))[states]
        )
    for frame in range(1, values.shape[1]) if kind != "means" else ():
        before = values[:, frame - 1]
        if kind == "oscillator":  # each pair turns faster the further out it is
            pairs = before[:, ::2] + 1j * before[:, 1::2]
            pairs = pairs * np.exp(1j * (0.3 + 0.9 * np.abs(pairs)))
            expected = 0.9 * np.stack([pairs.real, pairs.imag], axis=2).reshape(before.shape)
        elif kind == "van der pol":
            place, speed = 1.5 * before[:, ::2], 2 * before[:, 1::2]
            for _ in range(100):
                place, speed = place + 0.015 * speed, speed + 0.015 * (2 * (1 - place**2) * speed - place)
            expected = np.stack([place / 1.5, speed / 2], axis=2).reshape(before.shape)
            values[:, frame] *= 0.3
        else:
            expected = np.einsum("ps,psr->pr", before, turns[states[:, frame]])
        values[:, frame] = expected + np.sqrt(1 - 0.9**2) * values[:, frame]
    return values[:, _BURN_IN:], states[:, _BURN_IN:]


def simulated(kind: str, seed: int, n_people: int = 24, n_frames: int = 200) -> tuple[Study, np.ndarray]:
    rng = np.random.default_rng(seed)
    values, states = sources(kind, rng, n_people, n_frames)
    series = values @ rng.standard_normal((N_SOURCES, N_REGIONS)) / 2
    return as_study(list(100 + series + 0.4 * rng.standard_normal(series.shape))), states
