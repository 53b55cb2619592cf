"""Brain states: what any model that has them gives, and the tables that follow from it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from boldkit.core.estimator import Estimator
from boldkit.core.influence import Influence, dominance
from boldkit.sampling.dependence import people_of
from boldkit.study import Scan, Study


@dataclass(frozen=True)
class States:
    """What a state model's `states(X)` returns."""

    frames: pd.DataFrame
    """participant_id, scan, frame, state, probability."""
    occupancy: pd.DataFrame
    """participant_id, scan, state, occupancy, dwell (seconds), visits."""
    transitions: pd.DataFrame
    """participant_id, scan, state, next_state, count, probability."""
    probabilities: list[np.ndarray]
    """For each scan, (frames, states)."""


class StateModel(Estimator):
    """A model with discrete brain states. A subclass gives `state_probabilities`, and learns a `space_`."""

    if TYPE_CHECKING:  # or it would be a parameter
        space_: Any = field(init=False)

    def states(self, X: Any) -> States:
        """Each frame's likeliest state given its whole scan, and each scan's statistics."""
        study = self._new_scans(X)
        probabilities = list(self.state_probabilities(study))
        tables = zip(*map(_tables, study, probabilities), strict=True)
        return States(*(pd.concat(parts, ignore_index=True) for parts in tables), probabilities)  # type: ignore[call-arg]

    def state_probabilities(self, study: Study) -> Iterator[np.ndarray]:
        """For each of these prepared scans, (frames, states)."""
        raise NotImplementedError


def state_influence(study: Study, probabilities: Iterable[np.ndarray], n_states: int) -> Influence:
    return dominance(probabilities, people_of(study), [f"Brain state {state}" for state in range(n_states)])


def statistics(scan: Scan, labels: np.ndarray, n_states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Frames and visits in each state, and (states, states) steps. A gap ends a visit, and is no step."""
    adjacent = np.diff(scan.frame_numbers) == 1
    steps = np.zeros((n_states, n_states), dtype=int)
    np.add.at(steps, (labels[:-1][adjacent], labels[1:][adjacent]), 1)
    frames = np.bincount(labels, minlength=n_states)
    return frames, frames - steps.diagonal(), steps


def _tables(scan: Scan, probabilities: np.ndarray) -> tuple[pd.DataFrame, ...]:
    labels, states = probabilities.argmax(axis=1), np.arange(probabilities.shape[1])
    frames, visits, steps = statistics(scan, labels, len(states))
    columns = (
        {"frame": scan.frame_numbers, "state": labels, "probability": probabilities.max(axis=1)},
        {
            "state": states,
            "occupancy": frames / len(labels),
            "dwell": frames / np.maximum(visits, 1) * (scan.tr or np.nan),
            "visits": visits,
        },
        {
            "state": states.repeat(len(states)),
            "next_state": np.tile(states, len(states)),
            "count": steps.ravel(),
            "probability": (steps / np.maximum(steps.sum(axis=1, keepdims=True), 1)).ravel(),
        },
    )
    return tuple(
        pd.DataFrame({"participant_id": scan.participant_id, "scan": scan.name} | table) for table in columns
    )
