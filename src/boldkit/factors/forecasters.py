"""What predicts a scaled frame from those before it: in some components, and in what they leave."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from boldkit.factors.scaled import ScaledScan
from boldkit.factors.settings import TrainingSettings
from boldkit.factors.stimuli import stimulus_input, stimulus_response
from boldkit.geometry.frames import spread_over
from boldkit.linear.autoregression import LONGEST, Autoregression, Lagged, Stretch
from boldkit.linear.components import in_chunks, principal_components
from boldkit.sampling.holdout import hold_out
from boldkit.storable import storable
from boldkit.study import Scan, Study

_HELD_SHARE = 0.2
_FRAMES_FOR_COMPONENTS, _FRAMES_FOR_THE_REST, _MOST_FRAMES = 6_000, 2_000, 150_000
_MOST_REGIONS, _MOST_COMPONENTS = 300, 64

Stimuli = Callable[[Scan], np.ndarray]
"""From a scan to the (frames, stimuli) responses at each frame, or what was on at the frame before."""


def stimuli_of(settings: TrainingSettings) -> Stimuli:
    column, levels = settings.stimulus, settings.stimuli
    if (peak := settings.peak) is not None:
        return lambda scan: stimulus_response(scan, column, levels, peak)
    return lambda scan: stimulus_input(scan, scan.frame_numbers - 1, column, levels, settings.lag)


@storable
@dataclass(frozen=True, eq=False)
class LinearForecaster:
    """A vector autoregression of some components, and a scalar one of what they leave."""

    components: Autoregression
    rest: Autoregression
    """One set of coefficients for every location."""

    def predict(self, past: Lagged) -> np.ndarray:
        return self.components.predict(past)

    def of_the_rest(self, lags: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """(frames, columns) from (frames, lags, columns)."""
        coefficients = self.rest.own[np.minimum(depth, self.rest.order), :, 0]
        return np.asarray(np.einsum("tl,tlv->tv", coefficients, lags[:, : self.rest.order]))


@dataclass(frozen=True, eq=False)
class TrainingFrames:
    """Scaled scans in orthonormal components, with some set apart."""

    train: list[Stretch]
    held: list[Stretch]
    rest: list[Stretch]
    """Of some locations, one to a stretch: what the components leave."""

    @classmethod
    def of(
        cls, study: Study, scaled: Callable[[Scan], ScaledScan], basis: Tensor, stimuli: Stimuli, seed: int
    ) -> "TrainingFrames":
        study = spread_over(study, _MOST_FRAMES)
        some = {id(scan) for scan in spread_over(study, _FRAMES_FOR_THE_REST)}
        columns = np.unique(np.linspace(0, basis.shape[1] - 1, 40).astype(int))
        by_scan, rest = [], []
        for scan in study:
            parts = [(rows @ basis.T, rows[:, columns]) for rows in scaled(scan).chunks()]
            values, sampled = (torch.cat(part) for part in zip(*parts, strict=True))
            by_scan.append(stretches_of(scan, values.numpy(), stimuli(scan)))
            if id(scan) in some:
                for column in (sampled - values @ basis[:, columns]).numpy().T:
                    rest += stretches_of(scan, column[:, None], np.zeros((scan.n_frames, 0), "f"))
        train, held = (
            [stretch for place in part for stretch in by_scan[place]]
            for part in hold_out(study, None, _HELD_SHARE, seed)
        )
        if len(study) < 4:  # too few to spare a whole one
            whole = [stretch for stretches in by_scan for stretch in stretches]
            cuts = [
                len(stretch) - round(_HELD_SHARE * len(stretch)) * (len(stretch) >= 20) for stretch in whole
            ]
            train = [stretch.cut(0, cut) for stretch, cut in zip(whole, cuts, strict=True)]
            held = [
                stretch.cut(cut, len(stretch))
                for stretch, cut in zip(whole, cuts, strict=True)
                if cut < len(stretch)
            ]
        return cls(train, held, rest)

    @cached_property
    def covariance(self) -> np.ndarray:
        total = sum(stretch.values.T.astype(float) @ stretch.values for stretch in self.train)
        return np.asarray(total / sum(map(len, self.train)))

    def turned(self, rotation: np.ndarray) -> "TrainingFrames":
        train, held = (
            [Stretch((stretch.values @ rotation).astype("f"), stretch.stimuli) for stretch in part]
            for part in (self.train, self.held)
        )
        return TrainingFrames(train, held, self.rest)

    def forecaster(self) -> LinearForecaster:
        rest = Autoregression.fit(self.rest[::2], self.rest[1::2])
        return LinearForecaster(Autoregression.fit(self.train, self.held), rest)


def stretches_of(scan: Scan, values: np.ndarray, stimuli: np.ndarray) -> list[Stretch]:
    whole = Stretch(values - scan_mean(scan, values), stimuli)
    return [whole.cut(*span) for span in scan.segments()]


def scan_mean(scan: Scan, values: np.ndarray) -> np.ndarray:
    """What `scaling=scan` leaves of the anatomy. An event's mean is its response, and stays."""
    return np.asarray(values.mean(axis=0) * (scan.onset is None))


def past_of(scan: Scan, values: np.ndarray, stimuli: np.ndarray, memory: int = LONGEST) -> Lagged:
    return Lagged.of(stretches_of(scan, values, stimuli), memory)


def principal_basis(study: Study, scaled: Callable[[Scan], ScaledScan], n_locations: int) -> Tensor:
    """The space of `autoregression`: every region, or else the leading principal components."""
    if n_locations <= _MOST_REGIONS:
        return torch.eye(n_locations)

    def chunks() -> Iterable[Tensor]:
        for scan in spread_over(study, _FRAMES_FOR_COMPONENTS):
            yield from (rows - scaled(scan).offset for rows in scaled(scan).chunks())

    return torch.nn.functional.normalize(principal_components(in_chunks(chunks(), 256), _MOST_COMPONENTS))
