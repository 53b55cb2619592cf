"""What follows from one stored scan alone, kept for the next fold, model or permutation.

A scan's folder is named after its content and never changes, so nothing here can go stale or leak.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from random import Random
from threading import Lock

import numpy as np
from cachetools import RRCache

from boldkit.outputs import BEFORE_REMOVING
from boldkit.study.scan import Scan

BUDGET = 2**29
"""Bytes, in each process."""

Arrays = tuple[np.ndarray, ...]


class Memo:
    """A cache of arrays that holds at most `budget` bytes, and evicts at random."""

    def __init__(self, budget: int) -> None:
        # Folds go round the scans in order, so the one used longest ago is the next needed: evict at random.
        self._kept: RRCache[Hashable, Arrays] = RRCache(budget, Random(0).choice, _size)
        self._turn = Lock()

    def clear(self) -> None:
        with self._turn:
            self._kept.clear()

    def __call__(self, scan: Scan, what: Hashable, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays are shared, and so read-only."""
        if scan.copies is not None:  # an altered copy belongs to one fold
            return compute()
        with self._turn:
            if (found := self._kept.get(key := (scan.folder, what))) is not None:
                return found
        found = compute()
        for array in found:
            array.flags.writeable = False
        with self._turn, suppress(ValueError):  # larger than the whole budget
            self._kept[key] = found
        return found


def _size(arrays: Arrays) -> int:
    return sum(array.nbytes + 400 for array in arrays)


remembered = Memo(BUDGET)
BEFORE_REMOVING.append(remembered.clear)
