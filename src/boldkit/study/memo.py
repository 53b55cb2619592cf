"""What follows from one stored scan alone, kept for the next fold, model or permutation.

A scan's folder is named after its content and never changes, so nothing here can go stale or leak.
"""

from collections.abc import Callable, Hashable
from random import Random
from threading import Lock

import numpy as np

from boldkit.outputs import BEFORE_REMOVING
from boldkit.study.scan import Scan

BUDGET = 2**29
"""Bytes, in each process."""

Arrays = tuple[np.ndarray, ...]


class Memo:
    """A cache of arrays that holds at most `budget` bytes, and evicts at random."""

    def __init__(self, budget: int) -> None:
        self.budget, self._chooser, self._turn = budget, Random(0), Lock()
        self.clear()

    def clear(self) -> None:
        self._kept: dict[Hashable, Arrays] = {}
        self._keys: list[Hashable] = []
        self._bytes = 0

    def __call__(self, scan: Scan, what: Hashable, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays are shared, and so read-only."""
        if scan.copies is not None:  # an altered copy belongs to one fold
            return compute()
        if (found := self._kept.get(key := (scan.folder, what))) is not None:
            return found
        found = compute()
        for array in found:
            array.flags.writeable = False
        with self._turn:
            if self._kept.setdefault(key, found) is found:
                self._count(key, found)
        return found

    def _count(self, key: Hashable, found: Arrays) -> None:
        self._keys.append(key)
        self._bytes += _size(found)
        while self._bytes > self.budget:
            # Folds go round the scans in order, so the one that was used longest ago is the next needed.
            place = self._chooser.randrange(len(self._keys))
            self._keys[place], self._keys[-1] = self._keys[-1], self._keys[place]
            self._bytes -= _size(self._kept.pop(self._keys.pop()))


def _size(arrays: Arrays) -> int:
    return sum(array.nbytes + 400 for array in arrays)


remembered = Memo(BUDGET)
BEFORE_REMOVING.append(remembered.clear)
