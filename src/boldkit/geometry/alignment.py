"""Functional alignment: each person's map into a space that people share, from scans of one stimulus.

The template is the time courses that everybody's signal predicts best, by multi-set canonical correlation
with a ridge penalty. A person's map is the ridge regression of the template on their own signal. The
components go back onto the brain by the group's mean pattern, so every model and its map work as usual.
"""

import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import linalg

from boldkit.errors import InputError
from boldkit.geometry.atlas import Atlas
from boldkit.geometry.base import Geometry
from boldkit.geometry.copies import Copies
from boldkit.geometry.frames import learn_geometry
from boldkit.geometry.parcels import Parcels
from boldkit.geometry.shared_filters import recognition
from boldkit.storable import storable
from boldkit.study import Scan, Study

_PIECE_LOCATIONS = 500
_PENALTIES, _RANKS = (0.1, 1.0, 10.0), (4, 8, 16, 32, 64)
_TUNING_PIECES, _TUNING_PEOPLE = 3, 24
_FEWEST_FRAMES = 48

Runs = tuple[Scan, ...]


@storable
@dataclass(frozen=True, eq=False)
class Alignment:
    """What the training people share. It holds nobody's own map."""

    geometry: Geometry
    lengths: list[int]
    """The frames of each run of the stimulus."""
    pieces: np.ndarray
    """(locations,) numbers. Each piece of the brain is aligned by itself."""
    templates: np.ndarray
    """(pieces, frames, components)."""
    patterns: np.ndarray
    """(components, locations), orthonormal within each piece."""
    penalty: float
    """In units of a location's mean energy."""

    @classmethod
    def learn(cls, study: Study, atlas: Atlas | None) -> "Alignment":
        people = list({_key(scan.alignment): scan.alignment for scan in study}.values())
        if len(people) < 2:
            raise InputError("Alignment needs two or more people in every training set. Drop --align-on.")
        lengths = common_lengths(people)
        if sum(lengths) < _FEWEST_FRAMES:
            raise InputError(
                f"The scans to align on have {sum(lengths)} frames. Give {_FEWEST_FRAMES} or more."
            )
        geometry = learn_geometry(study, atlas if any(scan.regions for scan in study) else None)
        count = 1 if isinstance(geometry, Parcels) else math.ceil(geometry.n_locations / _PIECE_LOCATIONS)
        pieces = geometry.patches(count, study) if count > 1 else np.zeros(geometry.n_locations, int)
        order, bounds = np.argsort(pieces, kind="stable"), np.cumsum([0, *np.bincount(pieces)])
        with tempfile.TemporaryFile() as file:  # everybody's whole brain need not fit in memory
            signals = np.memmap(file, np.float16, "w+", shape=(len(people), len(pieces), sum(lengths)))
            for signal, runs in zip(signals, people, strict=True):
                signal[:] = _signal(geometry, runs, lengths).T[order]
            parts = [signals[:, start:stop] for start, stop in pairwise(bounds)]
            penalty, rank = _tuned(sorted(parts, key=np.size)[-_TUNING_PIECES:])
            fits = [_template(_people_of(part), penalty, rank) for part in parts]
        patterns = np.hstack([pattern for _, pattern in fits])[:, np.argsort(order)]
        return cls(geometry, lengths, pieces, np.array([template for template, _ in fits]), patterns, penalty)

    def apply(self, study: Study) -> Study:
        """Copies of the samples' runs in the shared space. Each person's map comes from their own scans."""
        if all(scan.copies is not None and not scan.alignment for scan in study):
            return study
        if lacking := next((scan for scan in study if not scan.alignment), None):
            raise InputError(f"The model aligns people, and {lacking.name} comes without a scan to align on.")
        self.geometry.check(study)
        by_person: dict[object, dict[object, list[int]]] = {}
        for place, scan in enumerate(study):
            by_person.setdefault(_key(scan.alignment), {}).setdefault(scan.folder, []).append(place)
        copies, aligned = Copies(self), list(study)
        for runs in by_person.values():
            maps = list(self._maps(study[next(iter(runs.values()))[0]].alignment))
            for places in runs.values():
                moved = self._moved(study[places[0]].whole(), maps, copies)
                for place in places:
                    aligned[place] = replace(study[place], alignment=(), **moved)
        return Study(aligned, study.excluded)

    def _maps(self, runs: Runs) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each piece, its locations and their (locations, components) weights."""
        signal = _signal(self.geometry, runs, self.lengths)
        for piece, template in enumerate(self.templates):
            columns = np.flatnonzero(self.pieces == piece)
            yield columns, _regressed(signal[:, columns], template, self.penalty)

    def _moved(self, run: Scan, maps: Sequence[tuple[np.ndarray, np.ndarray]], copies: Copies) -> dict:
        (frames,) = self.geometry.series([run])
        shared = np.empty_like(frames)
        for columns, weights in maps:
            piece = frames[:, columns] @ weights @ self.patterns[:, columns]
            shared[:, columns] = piece / (piece.std() or 1)
        # A person's own amplitudes would undo the alignment.
        return copies.on_geometry(
            run, self.geometry, shared, self.geometry.mean(run), np.sign(shared.std(axis=0))
        )


def _key(runs: Runs) -> tuple[object, ...]:
    return tuple(run.folder for run in runs)


def _length(run: Scan) -> int:
    return int(run.frame_numbers[-1]) + 1


def common_lengths(people: Sequence[Runs]) -> list[int]:
    """The frames of each run of the stimulus. Refuses anyone whose runs have others."""
    lengths = list(Counter(tuple(map(_length, runs)) for runs in people).most_common(1)[0][0])
    for runs in people:
        _check_lengths(runs, lengths)
    return lengths


def _check_lengths(runs: Runs, lengths: Sequence[int]) -> None:
    # A censored run may have lost its last frames too.
    filled = [
        max(_length(run), usual * (len(run.segments()) > 1))
        for run, usual in zip(runs, lengths, strict=False)
    ]
    if len(runs) != len(lengths) or filled != list(lengths):
        found, usual = (" and ".join(map(str, counts)) for counts in (map(_length, runs), lengths))
        raise InputError(
            f"The scans to align {runs[0].participant_id} on have {found} frames, and the others' have "
            f"{usual}. Everyone must meet the same stimulus, frame for frame."
        )


def _signal(geometry: Geometry, runs: Runs, lengths: Sequence[int]) -> np.ndarray:
    """(frames, locations) z-scores of the whole stimulus, in which censored frames are 0."""
    _check_lengths(runs, lengths)
    geometry.check(runs)
    signal = np.zeros((sum(lengths), geometry.n_locations), np.float32)
    for first, run, series in zip(np.cumsum([0, *lengths]), runs, geometry.series(runs), strict=False):
        signal[first + run.frame_numbers] = series
    return signal


def _people_of(part: np.ndarray) -> Iterator[np.ndarray]:
    return (signal.T.astype(np.float32) for signal in part)


def _factor(signal: np.ndarray, penalty: float) -> np.ndarray:
    gram = signal.T @ signal
    gram[np.diag_indices_from(gram)] += penalty * (gram.diagonal().mean() or 1)
    return np.asarray(linalg.cholesky(gram, lower=True))


def _regressed(signal: np.ndarray, template: np.ndarray, penalty: float) -> np.ndarray:
    return np.asarray(linalg.cho_solve((_factor(signal, penalty), True), signal.T @ template))


def _template(signals: Iterable[np.ndarray], penalty: float, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """(frames, rank) time courses, the most shared first, and their (rank, locations) patterns."""
    projections, total = 0, 0
    for signal in signals:
        whitened = linalg.solve_triangular(_factor(signal, penalty), signal.T, lower=True)
        projections, total = projections + whitened.T @ whitened, total + signal
    frames = len(signal)
    template = linalg.eigh(projections, subset_by_index=(frames - rank, frames - 1))[1][:, ::-1]
    template = template * (np.arange(rank) < signal.shape[1])
    return template, linalg.polar(template.T @ total)[0]


def _tuned(parts: Sequence[np.ndarray]) -> tuple[float, int]:
    """The penalty and rank with which the first three quarters of the stimulus align the rest best."""
    split = 3 * parts[0].shape[2] // 4
    ranks = [rank for rank in _RANKS if rank <= min(split // 4, parts[-1].shape[1])] or [parts[-1].shape[1]]
    scores: Counter[tuple[float, int]] = Counter()
    for part in parts:
        signals = list(_people_of(part[:_TUNING_PEOPLE]))
        for penalty in _PENALTIES:
            template = _template((signal[:split] for signal in signals), penalty, ranks[-1])[0]
            later = np.array(
                [signal[split:] @ _regressed(signal[:split], template, penalty) for signal in signals]
            )
            scores.update({(penalty, rank): recognition(later[:, :, :rank]) for rank in ranks})
    return max(scores, key=scores.__getitem__)
