"""Shuffling labels among the samples that are exchangeable, and no further.

Labels stay within their fold, so a left-out site keeps its own, and stratified folds stay stratified.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldkit.comparison.protocol import Protocol, combined, is_trait


@dataclass(frozen=True)
class Shuffler:
    description: str
    """What is shuffled, as it would follow "Labels were shuffled"."""
    blocks: list[np.ndarray]
    """Each is (groups, people, samples) positions. Groups trade places, as do the people within one."""

    @classmethod
    def of(cls, protocol: Protocol) -> "Shuffler":
        study, folds, everyone = protocol.study, protocol.folds[0], np.arange(len(protocol.study))
        people = study.participant_ids
        scans = combined(people, np.array([scan.name for scan in study]))
        if is_trait(study, protocol.targets):
            has_relatives = len(set(protocol.groups)) < len(set(people))
            whole = f"whole groups of equal size by {study.heading(protocol.grouped_by)}"
            return cls(
                f"between {whole if has_relatives else 'people'}", _blocks(folds, protocol.groups, people)
            )
        if pd.Series(protocol.targets).groupby(scans).nunique().max() > 1:
            return cls("within each run", _blocks(combined(folds, scans), everyone, everyone))
        return cls("between each person's scans", _blocks(combined(folds, people), scans, scans))

    def order(self, seed: list[int]) -> np.ndarray:
        """(samples,) positions to take the labels from."""
        rng, order = np.random.default_rng(seed), np.arange(sum(block.size for block in self.blocks))
        for block in self.blocks:
            members = np.argsort(rng.random(block.shape[:2]), axis=1)
            order[block] = np.take_along_axis(rng.permutation(block), members[:, :, None], axis=1)
        return order


def _blocks(strata: np.ndarray, groups: np.ndarray, people: np.ndarray) -> list[np.ndarray]:
    """Only groups of one shape can trade labels. One whose people differ in size moves as a whole."""
    nested: dict[tuple[int, int], dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, (stratum, group, person) in enumerate(zip(strata, groups, people, strict=True)):
        nested[stratum, group][person].append(place)
    alike = defaultdict(list)
    for (stratum, _), members in nested.items():
        rows = sorted(members.values(), key=len)
        sizes = tuple(map(len, rows))
        alike[stratum, sizes].append(rows if len(set(sizes)) == 1 else [np.concatenate(rows).tolist()])
    return [np.array(block) for block in alike.values()]
