"""Averaging volumes within regions as they are read, where no model needs their voxels."""

from typing import Any, Protocol

import numpy as np
from scipy import sparse


def probe_voxels(count: int) -> np.ndarray:
    """The few of a scan's voxels by whose own noise two versions of one run are recognised."""
    return np.linspace(0, count - 1, 32).astype(int)


class Regions(Protocol):
    """What preparing a scan needs of an `Atlas`."""

    @property
    def key(self) -> str: ...

    def on(self, grid: Any, places: np.ndarray) -> np.ndarray: ...


class Averager:
    """Takes one scan's frames in order. Each probe is a column by itself, as is all outside the regions."""

    def __init__(self, labels: np.ndarray, kept: np.ndarray) -> None:
        """`labels` are the voxels', and `kept` are the frames that count for the mean image."""
        labels, probes = labels.copy(), probe_voxels(len(labels))
        labels[probes] = -1 - np.arange(len(probes))
        _, columns, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self.columns, self.n_columns, self._kept = columns.astype(np.int32), len(sizes), set(kept.tolist())
        # In single precision, a sum over thousands of voxels would round away a fraction of their signal.
        self._weights = sparse.csc_matrix((1 / sizes[columns], columns, np.arange(len(columns) + 1)))
        self._total, self._count, self._frame = np.zeros(len(labels)), 0, 0

    def averaged(self, rows: np.ndarray) -> np.ndarray:
        """(frames, columns) of (frames, voxels)."""
        means = []
        for row in rows:
            means.append(self._weights @ (values := row.astype(float)))
            if self._frame in self._kept and means[-1].any():
                self._total, self._count = np.add(self._total, values, out=values), self._count + 1
            self._frame += 1
        return np.array(means, np.float32)

    @property
    def mean_image(self) -> np.ndarray:
        return np.asarray(self._total / max(self._count, 1), np.float32)
