"""What DMFA's two forms share: the linear forecasts beside each, and what an estimator asks of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from boldkit.core.summary import History
from boldkit.factors.forecast import Predictor, forecast_frames
from boldkit.factors.forecasters import (
    LinearForecaster,
    Stimuli,
    TrainingFrames,
    past_of,
    principal_basis,
    scan_mean,
    stimuli_of,
)
from boldkit.factors.gaussian import Normal
from boldkit.factors.kernel import Kernel
from boldkit.factors.piece import Piece
from boldkit.factors.scaled import ScaledScan, in_space_order
from boldkit.factors.sequences import Sequences
from boldkit.factors.settings import DMFASettings
from boldkit.linear.autoregression import Lagged
from boldkit.storable import storable
from boldkit.training import Runtime

Span = tuple[int, int]


@storable
@dataclass(frozen=True, eq=False)
class LinearBaselines:
    """Vector autoregressions of the factors' weights, and of the scans' principal components."""

    shapes: np.ndarray
    mixing: np.ndarray
    """(components, factors), which makes the factors orthonormal. Components times this are weights."""
    of_factors: LinearForecaster
    principal: np.ndarray
    """(components, voxels)."""
    of_principal: LinearForecaster

    @classmethod
    def learn(
        cls, sequences: Sequences, shapes: np.ndarray, settings: DMFASettings, seed: int
    ) -> tuple[Self, TrainingFrames]:
        """With the training frames in the factors' components, strongest first."""
        study, kernel, stimuli = (
            sequences.study,
            sequences.kernel,
            stimuli_of(settings),
        )
        scaled, maps = partial(ScaledScan, kernel=kernel, scaling=settings.scaling), maps_of(kernel, shapes)
        mixing = orthonormaliser(maps)
        frames = TrainingFrames.of(study, scaled, torch.from_numpy(mixing).float() @ maps, stimuli, seed)
        rotation = np.linalg.eigh(frames.covariance)[1][:, ::-1]
        frames, principal = frames.turned(rotation), principal_basis(study, scaled, kernel.n_voxels)
        of_principal = TrainingFrames.of(study, scaled, principal, stimuli, seed).forecaster()
        return cls(shapes, rotation.T @ mixing, frames.forecaster(), principal.numpy(), of_principal), frames

    def basis(self, kernel: Kernel) -> Tensor:
        """(components, voxels), orthonormal, in the kernel's order."""
        return _basis(self, kernel)

    def named(self, kernel: Kernel) -> dict[str, tuple[Tensor, LinearForecaster]]:
        return {
            "dmfa-linear": (self.basis(kernel), self.of_factors),
            "autoregression": (torch.tensor(self.principal), self.of_principal),
        }

    def expected_weights(self, scaled: ScaledScan, stimuli: np.ndarray) -> dict[str, Normal]:
        """What each expects of a cleaned scan's weights, by the name of its score."""
        scan, found = scaled.scan, {}
        for name, (basis, linear) in self.named(scaled.kernel).items():
            values = torch.cat([rows @ basis.T for rows in scaled.chunks()]).numpy()
            into = (basis @ self.basis(scaled.kernel).T).numpy()
            predicted = linear.predict(past_of(scan, values, stimuli)) + scan_mean(scan, values)
            variance = np.trace(into.T @ linear.components.innovation @ into)
            found[f"log_likelihood_{name}"] = self.as_weights(scaled.kernel, predicted @ into, variance)
        return found

    def as_weights(self, kernel: Kernel, components: np.ndarray, variance: float) -> Normal:
        """(1, frames, factors). The bound sees a covariance only through its trace in the image."""
        mean, energy = (
            torch.from_numpy(components @ self.mixing),
            float(maps_of(kernel, self.shapes).square().sum()),
        )
        return Normal(mean[None], torch.full_like(mean[None], 0.5 * np.log(variance / energy + 1e-12)))


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedDMFA(ABC):
    """Applies to one scan at a time, and no other scan takes part. Only the draws are random."""

    settings: DMFASettings
    shapes: np.ndarray
    """(factors, 4) centres and log widths of the template."""
    noise: float
    baselines: LinearBaselines | None

    @classmethod
    @abstractmethod
    def learn(cls, sequences: Sequences, settings: Any, runtime: Runtime, seed: int) -> tuple[Self, History]:
        """Also fills in those `settings` that are sized from the data."""

    @abstractmethod
    def infer(self, scaled: ScaledScan) -> list[Piece]:
        """One piece for each sequence, with its states as the latent `path`."""

    @abstractmethod
    def clusters(self, scaled: ScaledScan, spans: Sequence[Span]) -> tuple[Tensor, Tensor]:
        """Each sequence's (clusters,) probabilities, and its first state."""

    @abstractmethod
    def sample(self, n_frames: int, cluster: int) -> Tensor:
        """(frames, factors) weights."""

    @abstractmethod
    def draw_shapes(self, piece: Piece | None) -> Tensor:
        """A draw of the factors: for a piece, or from the prior."""

    @abstractmethod
    def expected_weights(
        self, scaled: ScaledScan, pieces: list[Piece]
    ) -> list[Callable[[int], dict[str, Normal]]]:
        """For each piece, what draws that many of the priors of its weights, by the name of each score."""

    @abstractmethod
    def smoothed(self, pieces: list[Piece]) -> Iterator[Tensor]:
        """The authors' prediction of each piece's weights, from states that were fitted to all of it."""

    @abstractmethod
    def predictor(self, scaled: ScaledScan) -> tuple[Predictor, int]:
        """Its one-step forecast, and how many earlier frames that reads."""

    def without(self, clusters: Collection[int]) -> Self | None:
        """With those clusters at the mean of the others, or None if its inference rests on them."""
        return None

    def scores(self, scaled: ScaledScan) -> dict[str, float]:
        """Those that only this form has."""
        return {}

    def notes(self) -> list[str]:
        return []

    @property
    def template(self) -> Tensor:
        return torch.tensor(self.shapes)

    @property
    def stimuli(self) -> Stimuli:
        return stimuli_of(self.settings)

    def forecasts(self, scaled: ScaledScan) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Chunks of (frames, locations) truth, with its own forecast, the baselines' and the trivial ones."""
        predictor, memory = self.predictor(scaled)
        predictors = {"dmfa": predictor}
        for name, (basis, linear) in (self.baselines.named(scaled.kernel) if self.baselines else {}).items():
            # Predictors that share one array of a basis share their projections.
            where = predictor.basis if linear is predictor.linear else in_space_order(scaled.kernel, basis)
            predictors[name] = Predictor(where, partial(_linearly, linear), linear)
            memory = max(memory, linear.components.order, linear.rest.order)
        return forecast_frames(scaled, predictors, memory, self.stimuli(scaled.scan))

    def smoothed_frames(self, scaled: ScaledScan, pieces: list[Piece]) -> Iterator[np.ndarray]:
        for piece, expected in zip(pieces, self.smoothed(pieces), strict=True):
            maps = scaled.kernel.maps(piece.shapes.float())
            for weights in expected.float().split(32):
                yield from scaled.restore(weights @ maps)


def within(piece: Piece, expected: dict[str, Normal]) -> dict[str, Normal]:
    """That piece's frames of a whole scan's (1, frames, factors)."""
    span = slice(piece.start, piece.stop)
    return {name: Normal(mean[:, span], log_std[:, span]) for name, (mean, log_std) in expected.items()}


def maps_of(kernel: Kernel, shapes: np.ndarray) -> Tensor:
    return kernel.maps(torch.tensor(shapes).float())


def orthonormaliser(maps: Tensor) -> np.ndarray:
    """What to multiply (factors, voxels) maps by. A direction that like factors hardly span is left short."""
    variances, directions = np.linalg.eigh((maps.double() @ maps.double().T).numpy())
    return np.asarray((directions / np.sqrt(variances.clip(0) + 1e-6 * variances[-1])).T)


@lru_cache(maxsize=1)
def _basis(baselines: LinearBaselines, kernel: Kernel) -> Tensor:
    return torch.tensor(baselines.mixing).float() @ maps_of(kernel, baselines.shapes)


def _linearly(linear: LinearForecaster, past: Lagged, values: np.ndarray) -> np.ndarray:
    return linear.predict(past)
