"""Shuffling labels among the samples that are exchangeable, and no further.

Labels stay within their stratum: a fold, so that a left-out site keeps its own and stratified folds stay
stratified, and within that a set of people with like confounds.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from boldkit.sampling.dependence import Dependence
from boldkit.sampling.moments import Moments
from boldkit.scoring.folds import combined


class Shuffler(Protocol):
    @property
    def description(self) -> str:
        """What is shuffled, as it would follow "Labels were shuffled"."""

    def order(self, seed: list[int]) -> np.ndarray:
        """(samples,) positions to take the labels from."""


def shuffler_of(dependence: Dependence, folds: np.ndarray, strata: np.ndarray | None = None) -> Shuffler:
    strata = np.zeros_like(folds) if strata is None else strata
    if moments := dependence.moments:
        wholes = dependence.runs if moments.spans else dependence.people
        return _SharedShuffler.of(moments, combined(wholes, strata))
    return _OwnShuffler.of(dependence, combined(folds, strata), bool(folds.max() > 1))


@dataclass(frozen=True)
class _SharedShuffler:
    """Shuffled for each person apart, labels would be shared no more, and scores would vary too little."""

    blocks: np.ndarray
    """(places,) in the stimulus."""
    places: np.ndarray
    rows: np.ndarray
    table: np.ndarray
    """(rows, places) positions of the samples, or −1. Labels stay in their row, which is most often a run."""
    description = "in blocks of the stimulus, alike for everybody"

    @classmethod
    def of(cls, moments: Moments, wholes: np.ndarray) -> "_SharedShuffler":
        places = moments.places
        rows = combined(wholes, pd.Series(places).groupby([wholes, places]).cumcount().to_numpy())
        table = np.full((rows.max() + 1, places.max() + 1), -1)
        table[rows, places] = np.arange(len(places))
        return cls(moments.blocks[np.unique(places, return_index=True)[1]], places, rows, table)

    def order(self, seed: list[int]) -> np.ndarray:
        sources = np.argsort(np.random.default_rng(seed).random(len(self.blocks))[self.blocks], kind="stable")
        places = sources[self.places]
        # Where a run lacks that place, going on along the cycle leaves its other places as everybody's.
        while len(lacking := np.flatnonzero(self.table[self.rows, places] < 0)):
            places[lacking] = sources[places[lacking]]
        return np.asarray(self.table[self.rows, places])


@dataclass(frozen=True)
class _OwnShuffler:
    description: str
    events: np.ndarray
    """The positions of the samples in runs whose label changes, by run and time."""
    runs: np.ndarray
    blocks: np.ndarray
    """For each of `events`, its run and its block."""
    units: np.ndarray
    """(samples,) numbers for the units, scans of a person whose labels move as one, and −1 for `events`."""
    trades: list[np.ndarray]
    """Each is (groups, people, units) numbers. Groups trade places, as do the people in a group, and a
    person's `units`: the scans whose labels move as one."""

    @classmethod
    def of(cls, dependence: Dependence, strata: np.ndarray, is_by_fold: bool) -> "_OwnShuffler":
        people, runs, is_trait = dependence.people, dependence.runs, dependence.is_trait
        changes = pd.Series(dependence.y).groupby(runs).transform("nunique").to_numpy() > 1
        wholes, events = combined(runs, strata), dependence.in_order[changes[dependence.in_order]]
        events = events[np.argsort(wholes[events], kind="stable")]
        blocks = dependence.blocks[events] if len(events) else events
        # A person's scans share one draw of a trait. Of any other target, each scan has its own.
        units, draws = np.full(len(runs), -1), dependence.y if is_trait else runs
        units[~changes] = combined(people[~changes], strata[~changes], draws[~changes])
        groups = people if dependence.splits_people else dependence.groups
        trades = _trades(units[~changes], strata[~changes], groups[~changes], people[~changes], is_trait)
        if changes.mean() >= 0.5:
            what = "within each run" + ", in blocks," * (len(set(blocks)) < 0.9 * len(events))
        elif not is_trait:
            what = "between each person's scans"
        elif groups.max() < people.max():
            what = f"between whole groups of equal size by {dependence.study.heading(dependence.grouped_by)}"
        else:
            what = "between people"
        return cls(what + " within each fold" * is_by_fold, events, wholes[events], blocks, units, trades)

    def order(self, seed: list[int]) -> np.ndarray:
        rng, order = np.random.default_rng(seed), np.arange(len(self.units))
        places = rng.random(self.blocks.max(initial=0) + 1)[self.blocks]
        order[self.events] = self.events[np.lexsort((places, self.runs))]
        rows = np.flatnonzero(self.units >= 0)
        donors = rows[np.unique(self.units[rows], return_index=True)[1]]
        for trade in self.trades:
            members = np.argsort(rng.random(trade.shape[:2]), axis=1)
            moved = np.take_along_axis(rng.permutation(trade), members[:, :, None], axis=1)
            donors[trade] = donors[rng.permuted(moved, axis=2)]
        order[rows] = donors[self.units[rows]]
        return order


def _trades(
    units: np.ndarray, strata: np.ndarray, groups: np.ndarray, people: np.ndarray, between_people: bool
) -> list[np.ndarray]:
    """Only groups of one shape trade labels, so someone whose label changes concerns nobody else."""
    first = np.unique(units, return_index=True)[1]
    nested: dict[tuple[int, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for unit, (stratum, group, person) in enumerate(
        zip(strata[first], groups[first], people[first], strict=True)
    ):
        nested[stratum, group if between_people else person][person].append(unit)
    alike = defaultdict(list)
    for (stratum, group), members in nested.items():
        by_size = defaultdict(list)
        for person_units in members.values():
            by_size[len(person_units)].append(person_units)
        for size, rows in by_size.items():
            alike[stratum, None if between_people else group, len(rows), size].append(rows)
    return [np.array(trade) for trade in alike.values()]
