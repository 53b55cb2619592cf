"""Events in time: the blocks in which a target stays alike, and the longer segments that folds hold out."""

from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from boldkit.sampling.kinds import onset_of
from boldkit.scoring.folds import combined
from boldkit.study import Scan
from boldkit.text import heading, number

RESPONSE_SECONDS = 6.0
"""How long after an event's frames its response, and the noise that it shares with them, still matter."""
_CODE_LENGTH = 16
_SHORTEST_SEGMENT, _FEWEST_SEGMENTS, _MOST_SEGMENTS = 20.0, 8, 20


@dataclass(frozen=True)
class Spans:
    """Seconds at which samples start and stop."""

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, events: Sequence[Scan]) -> "Spans":
        starts = np.array(list(map(onset_of, events)), dtype=float)
        return cls(starts, starts + list(map(_seconds, events)))

    def __getitem__(self, rows: np.ndarray) -> "Spans":
        return Spans(self.starts[rows], self.stops[rows])

    @property
    def middles(self) -> np.ndarray:
        return np.asarray((self.starts + self.stops) / 2)

    def near(self, others: "Spans", margin: float = 0.0) -> np.ndarray:
        """For each of these, whether one of the others comes closer to it than `margin`."""
        order = np.argsort(others.starts)
        latest = np.maximum.accumulate(np.append(-np.inf, others.stops[order]))
        begun = np.searchsorted(others.starts[order], self.stops + margin - 1e-6)
        return np.asarray(latest[begun] > self.starts - margin + 1e-6)

    def of_blocks(self, blocks: np.ndarray) -> "Spans":
        """For each sample, the span of its whole block."""
        starts, stops = np.full(blocks.max() + 1, np.inf), np.full(blocks.max() + 1, -np.inf)
        np.minimum.at(starts, blocks, self.starts)
        np.maximum.at(stops, blocks, self.stops)
        return Spans(starts[blocks], stops[blocks])


def _seconds(scan: Scan) -> float:
    if scan.timing and scan.timing.is_modelled:
        return max(scan.events[scan.event_number].duration, scan.tr or 1)
    if scan.onset is None:
        return max(number(scan.labels.get("duration")) or 0, scan.tr or 1)
    return scan.n_frames * (scan.tr or 1)


def as_vectors(y: np.ndarray) -> np.ndarray:
    """(samples, d) numbers that are alike where targets are: the values, or a fixed code for each name."""
    if y.dtype.kind == "f":
        return y[:, None]
    names, places = np.unique(y.astype(str), return_inverse=True)
    codes = [np.random.default_rng(crc32(heading(name).encode())).normal(size=_CODE_LENGTH) for name in names]
    return np.asarray(np.array(codes)[places])


def centred_within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    centred = values - sums[groups] / np.bincount(groups)[groups, None]
    return np.where(np.abs(centred) > 1e-9 * np.abs(values).max(), centred, 0)


def stretches(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Numbers for the unbroken stretches of one value. Here and below, samples are sorted by run and time."""
    changes = (values[1:] != values[:-1]).any(axis=1) | (runs[1:] != runs[:-1])
    return np.cumsum(np.append(0, changes))


def label_blocks(values: np.ndarray, runs: np.ndarray, fewest: int = 4) -> np.ndarray:
    """Numbers for blocks of successive samples, as short as can be while one block says little of the next.

    In a design of random trials each is a block. In a block design, the blocks are the design's own. A
    smooth rating gets blocks several times as long as it stays correlated, but `fewest` or more to a run.
    """
    pieces = _pieces(values, runs)
    first = np.unique(pieces, return_index=True)[1]
    length = 1 + 6 * _autocorrelation(values[first], runs[first])
    counts = np.bincount(runs[first])[runs[first]]
    return _divided(runs[first], np.maximum(np.round(counts / length), np.minimum(counts, fewest)))[pieces]


def segments(spans: Spans, blocks: np.ndarray) -> np.ndarray:
    """Numbers for up to 20 segments of one run, each made of whole blocks."""
    starts = spans.starts[np.unique(blocks, return_index=True)[1]]
    total = spans.stops.max() - starts[0]
    shortest = 0.9 * max(total / _MOST_SEGMENTS, min(_SHORTEST_SEGMENT, total / _FEWEST_SEGMENTS))
    borders = [starts[0]]
    for start in starts[1:]:
        if start - borders[-1] >= shortest and starts[0] + total - start >= shortest / 2:
            borders.append(start)
    return np.asarray(np.searchsorted(borders, starts, "right")[blocks - blocks[0]] - 1)


def _pieces(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Stretches, cut to the length at which drawing each piece's value anew would change it as often."""
    stretch = stretches(values, runs)
    lengths = np.bincount(stretch)
    repeated = np.sum((np.bincount(combined(*values.T)) / len(values)) ** 2)
    length = max(lengths.mean() * (1 - repeated), np.quantile(lengths, 0.2, method="lower"))
    return _divided(stretch, np.maximum(np.round(lengths / max(round(length), 1)), 1)[stretch])


def _divided(wholes: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Numbers for the equal parts of each whole, whose number each of its members gives."""
    _, first, whole_of, sizes = np.unique(wholes, return_index=True, return_inverse=True, return_counts=True)
    return combined(wholes, (np.arange(len(wholes)) - first[whole_of]) * parts // sizes[whole_of])


def _autocorrelation(values: np.ndarray, runs: np.ndarray) -> float:
    """Within runs, summed over the first lags at which it is clearly positive."""
    centred, total = centred_within(values, runs), 0.0
    variation = np.square(centred).sum() or 1.0
    for lag in range(1, np.bincount(runs).max()):
        products = (centred[lag:] * centred[:-lag]).sum(axis=1)[runs[lag:] == runs[:-lag]]
        if products.sum() <= (2 if lag == 1 else 0) * np.linalg.norm(products):
            break
        total += products.sum() / variation
    return total
