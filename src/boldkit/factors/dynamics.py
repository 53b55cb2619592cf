"""DMFA's default dynamics: a deep Markov chain on the weights, trained on its exact likelihood.

The state is the last few frames' leading components. A linear forecast comes first, and the regimes and the
network correct it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from boldkit.factors.forecasters import LinearForecaster, TrainingFrames
from boldkit.factors.settings import SwitchingSettings
from boldkit.features.spectra import state_components
from boldkit.linear.autoregression import Lagged, Stretch
from boldkit.linear.markov import Decoded
from boldkit.linear.regimes import Regimes, Regression, fit_regimes
from boldkit.nn.transition import SwitchingTransition, TransitionObjective
from boldkit.storable import storable
from boldkit.training import History, Runtime, Schedule, load_weights, seeded, train, weights_of

_LONGEST_SEQUENCE, _MOST_HELD_FRAMES = 400, 8_000
_PATIENCE = 6
# Each earlier frame enters more faintly, or a small study's network learns them by heart.
_FADING = 0.5


@storable
@dataclass(frozen=True, eq=False)
class Dynamics:
    """Predicts a frame's components from earlier ones: linearly, by regime, and through a network."""

    linear: LinearForecaster
    size: int
    """How many components the state holds."""
    memory: int
    unit: float
    """The leading components' usual size."""
    relevance: np.ndarray
    """(size,) how much the network reads and mends each."""
    n_stimuli: int
    adds_to_linear: bool = True
    """False where the regimes do better with linear maps that are all their own."""
    regimes: Any = None
    network: Any = None
    width: int = 0
    trust: float = 1.0
    """The share of the correction that mended the forecasts of held-out frames."""
    variance: float = 0.0
    """Of its errors, summed over the components."""

    @property
    def depth(self) -> int:
        return max(self.memory, self.linear.components.order)

    def follow(
        self, past: Lagged, values: np.ndarray, lengths: np.ndarray | None = None, smoothed: bool = False
    ) -> tuple[np.ndarray, Decoded]:
        """Each of the (frames, components) `values` as the earlier ones predict it, and the states.

        If `smoothed`, the discrete state is judged from all frames.
        """
        predicted = self.linear.predict(past)
        data = self.regression(past, values, predicted, lengths)
        means, decoded = self.module.follow(data)
        mixed = (
            np.einsum("ts,tsd->td", decoded.smoothed if smoothed else decoded.predicted, means) * self.unit
        )
        correction = mixed - predicted[:, : self.size] * (not self.adds_to_linear)
        predicted[:, : self.size] += self.trust * correction * data.usable[:, None]
        return predicted, decoded

    def regression(
        self, past: Lagged, values: np.ndarray, linear: np.ndarray, lengths: np.ndarray | None = None
    ) -> Regression:
        lags = past.lags[:, : self.memory, : self.size] / self.unit
        wanted = (values - linear * self.adds_to_linear)[:, : self.size] / self.unit
        inputs = np.hstack([past.stimuli, lags.reshape(len(lags), -1)], dtype=np.float32)
        lengths = np.array([len(values)]) if lengths is None else lengths
        return Regression(wanted.astype(np.float32), inputs, past.depth >= self.depth, lengths)

    def untrained(self, seed: int) -> SwitchingTransition:
        lags = _FADING ** np.arange(self.memory)[:, None] * np.sqrt(self.relevance)
        with seeded(seed):
            return SwitchingTransition(
                self.regimes, np.append(np.ones(self.n_stimuli), lags), self.relevance, self.width
            )

    @cached_property
    def module(self) -> SwitchingTransition:
        module = self.untrained(0)
        load_weights(module, self.network)
        return module.eval()

    def sample(self, opening: np.ndarray, n_frames: int, rng: np.random.Generator) -> np.ndarray:
        """(frames, components) that begin with those of `opening`."""
        module, frames, rest = self.module, list(opening), np.zeros((1, self.n_stimuli), "f")
        colouring = np.linalg.inv(module.whitened.detach().numpy())
        chain, state = (
            module.logits.detach().double().softmax(1).numpy(),
            rng.choice(len(colouring), p=self.regimes.start),
        )
        spread = np.sqrt(self.linear.components.innovation.diagonal().clip(0))
        while len(frames) < n_frames:
            lags = np.array([frames[max(len(frames) - lag, 0)] for lag in range(1, self.depth + 1)], "f")
            past = Lagged(lags[None], np.array([self.depth]), rest)
            linear, state = self.linear.predict(past), rng.choice(len(chain), p=chain[state])
            mean = module.follow(self.regression(past, linear, linear))[0][0, state]
            frames.append(linear[0] + spread * rng.standard_normal(len(spread)))
            drawn = (mean + rng.standard_normal(self.size) @ colouring[state]) * self.unit
            frames[-1][: self.size] = drawn + linear[0, : self.size] * self.adds_to_linear
        return np.array(frames[:n_frames])


def fit_dynamics(
    frames: TrainingFrames,
    linear: LinearForecaster,
    settings: SwitchingSettings,
    runtime: Runtime,
    seed: int,
) -> tuple[Dynamics, History]:
    """Also fills in those `settings` that are sized from the data."""
    n_frames, variances = sum(map(len, frames.train)), frames.covariance.diagonal()
    most = state_components(n_frames, settings.states_read_no_past)
    size = settings.state_size = int(min(settings.state_size or most, len(variances)))
    relevance = _relevance(variances, linear.components.innovation.diagonal())[:size]
    shortest = max(int(np.median([len(stretch) for stretch in frames.train])) // 3, 1)
    memory = settings.memory = min(settings.memory, shortest)
    unit = float(np.sqrt(variances[:size] @ variances[:size] / (variances[:size].sum() or 1))) or 1.0
    dynamics = Dynamics(
        linear, size, memory, unit, relevance, len(settings.stimuli), width=settings.transition_width
    )
    parts = [_Prepared(dynamics, part) for part in (frames.train, _some(frames.held or frames.train))]
    dynamics = _with_regimes(dynamics, parts[0], settings.n_states, settings.states_read_no_past, seed)
    known, held = (part.regression(dynamics) for part in parts)
    objective = TransitionObjective(dynamics.untrained(seed), known, held, settings.batch_size)
    start, before = weights_of(objective.module), objective.validate(torch.device("cpu"))["validation_loss"]
    schedule = Schedule(
        epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        warmup=0.01,
        final_rate=0.02,
        patience=_PATIENCE + settings.epochs // 10,
        clip_norm=5.0,
    )
    history = train(objective, schedule, runtime, seed) if settings.epochs else []
    settings.training_gain = max([before - row["validation_loss"] for row in history] + [0.0])
    dynamics = replace(dynamics, network=weights_of(objective.module) if settings.training_gain else start)
    held_out = parts[1]
    correction = dynamics.follow(held_out.past, held_out.values, held_out.lengths)[0] - held_out.linear
    trust = np.sum(correction * (held_out.values - held_out.linear)) / (np.sum(correction**2) + 1e-12)
    trust = float(np.clip(trust, 0, 1))
    errors = [np.square(held_out.values - held_out.linear - share * correction).sum() for share in (trust, 0)]
    variance = float(np.trace(linear.components.innovation) * errors[0] / (errors[1] or 1))
    return replace(dynamics, trust=trust, variance=variance), history


def _relevance(variances: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each component's size, up to 1. Noise, which is as weak as the weakest and unpredictable, gets 0."""
    is_noise = (variances < 2 * np.quantile(variances, 0.25)) & (errors > 0.9 * variances)
    sizes = np.sqrt(variances / (variances[:3].mean() or 1)).clip(1e-3, 1)
    return sizes if is_noise[0] else sizes * ~is_noise


class _Prepared:
    def __init__(self, dynamics: Dynamics, stretches: Sequence[Stretch]) -> None:
        self.past = Lagged.of(stretches, dynamics.depth)
        self.values, self.linear = (
            np.concatenate([stretch.values for stretch in stretches]),
            dynamics.linear.predict(self.past),
        )
        cuts = (
            np.array_split(stretch.values, -(-len(stretch) // _LONGEST_SEQUENCE)) for stretch in stretches
        )
        self.lengths = np.array([len(part) for parts in cuts for part in parts])

    def regression(self, dynamics: Dynamics) -> Regression:
        return dynamics.regression(self.past, self.values, self.linear, self.lengths)


def _some(stretches: Sequence[Stretch]) -> Sequence[Stretch]:
    return stretches[:: -(-sum(map(len, stretches)) // _MOST_HELD_FRAMES)]


def _with_regimes(dynamics: Dynamics, known: _Prepared, n_states: int, no_past: bool, seed: int) -> Dynamics:
    """A single regime is the linear forecast itself. Several read no earlier frame, or one, or two."""
    n_stimuli = known.past.stimuli.shape[1]
    kinds = [(True, 0)] if n_states == 1 else [(False, 0), (False, 1), (True, min(2, dynamics.memory))]
    choices = []
    for adds, lags in kinds[:1] if no_past else kinds:
        data = known.regression(replace(dynamics, adds_to_linear=adds))
        choices.append(
            replace(data, inputs=data.inputs[:, : (n_stimuli + lags * dynamics.size) * (n_states > 1)])
        )
    place, regimes = fit_regimes(choices, known.values[:, : dynamics.size] / dynamics.unit, n_states, seed)
    if n_states == 1:
        regimes = Regimes(regimes.start, regimes.transitions, 0 * regimes.weights, regimes.whitening)
    return replace(dynamics, adds_to_linear=kinds[place][0], regimes=regimes)
