"""Shrunk correlation matrices, their mean, and the tangent space there. Scans pass through one at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import blas, lapack, solve_triangular
from torch import Tensor

from boldkit.features.connectomes import edges
from boldkit.study.geometry import standardised

_MIN_SHRINKAGE = 1e-3
_VALUES_ON_DEVICE = 2**26


class Connectome(NamedTuple):
    """The matrix floor · I + rowsᵀ rows. With fewer frames than regions, that saves time and memory."""

    rows: np.ndarray
    floor: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, shrinkage: float) -> "Connectome":
        """Of (frames, regions) z-scores. An empty region correlates with no other."""
        size, empty = scores.shape[1], np.flatnonzero(~scores.any(axis=0))
        alone = empty[:, None] == np.arange(size)
        rows = np.sqrt(1 - shrinkage) * np.vstack([scores / np.sqrt(len(scores)), alone])
        if len(rows) > size:  # a triangle has the same products. Half the floor makes sure that it exists
            shrinkage /= 2
            rows = np.linalg.cholesky(rows.T @ rows + shrinkage * np.eye(size)).T
        return cls(np.ascontiguousarray(rows, np.float32), np.array(shrinkage))

    def add_to(self, total: np.ndarray, inverses: np.ndarray | None) -> None:
        """Add the matrix, and its inverse, to the lower triangles of Fortran-ordered sums."""
        rows, floor = self.rows.astype(float), float(self.floor)
        if inverses is not None and 2 * len(rows) > rows.shape[1]:
            matrix = _lifted(blas.dsyrk(1, rows.T, lower=True), floor)
            total += matrix
            inverses += lapack.dpotri(lapack.dpotrf(matrix, lower=True)[0], lower=True)[0]
            return
        _lifted(blas.dsyrk(1, rows.T, 1, total, lower=True, overwrite_c=True), floor)
        if inverses is not None:  # by Woodbury's identity
            half = solve_triangular(np.linalg.cholesky(_lifted(rows @ rows.T, floor)), rows, lower=True)
            _lifted(blas.dsyrk(-1 / floor, half, 1, inverses, True, True, True), 1 / floor)


def shrunk(series: np.ndarray) -> Connectome:
    """Ledoit and Wolf's estimate, which is positive definite however few the frames."""
    scores = standardised(series)
    frames, size = scores.shape
    lengths = np.einsum("ij,ij->i", scores, scores)
    squares = np.square(scores @ scores.T if frames < size else scores.T @ scores).sum() / frames**2
    noise, distance = (lengths @ lengths / frames - squares) / frames, squares - lengths.mean() ** 2 / size
    share = min(noise / distance, 1.0) if distance > 0 else 0.0
    return Connectome.of(scores, max(share, _MIN_SHRINKAGE))


def steady(series: np.ndarray) -> Connectome:
    """Of frames scaled to one size, so that bursts of motion count no more than calm, and shrunk by half."""
    scores = standardised(series)
    sizes = np.linalg.norm(scores, axis=1, keepdims=True)
    return Connectome.of(standardised(scores / np.maximum(sizes, 1e-9)), 0.5)


def means_of(connectomes: Iterable[Connectome], of_inverses: bool = False) -> list[np.ndarray]:
    """The mean matrix, and the mean of their inverses if that is asked for."""
    sums: list[np.ndarray] = []
    count = 0
    for one in connectomes:
        sums, count = sums or [np.zeros((one.rows.shape[1],) * 2, order="F") for _ in range(2)], count + 1
        one.add_to(sums[0], sums[1] if of_inverses else None)
    return [(lower + np.tril(lower, -1).T) / count for lower in sums]


def whitener(connectomes: Iterable[Connectome], geometric: bool) -> np.ndarray:
    """The inverse square root of their mean.

    The geometric mean is that of their arithmetic and harmonic means (Moakher and Batchelor, 2006). It lies
    close to where Karcher's iteration ends, and needs no eigenvectors of any scan.
    """
    mean, inverses = map(torch.from_numpy, means_of(connectomes, geometric))
    whitening = _mapped(torch.rsqrt, mean)
    if not geometric:
        return whitening.numpy()
    root = _mapped(torch.sqrt, mean)
    inverse_of_both = whitening @ _mapped(torch.sqrt, root @ inverses @ root) @ whitening
    return _mapped(torch.sqrt, inverse_of_both).numpy()


def tangent_vectors(
    connectomes: Iterable[Connectome], whitening: np.ndarray, device: torch.device
) -> Iterator[np.ndarray]:
    """Each one's (edges,): how it departs from the mean, in the tangent space there."""
    factor = torch.tensor(whitening, dtype=torch.float32, device=device)
    square = torch.tensor(whitening @ whitening, dtype=torch.float32, device=device)

    def whitened(one: Connectome) -> Tensor:
        rows = torch.tensor(one.rows, device=device) @ factor
        return torch.addmm(square, rows.T, rows, beta=float(one.floor))

    # A CPU gains nothing from batches, and without them no scan's rounding depends on its company.
    size = 1 if device.type == "cpu" else max(_VALUES_ON_DEVICE // square.numel(), 1)
    matrices = map(whitened, connectomes)
    while batch := list(islice(matrices, size)):
        values, vectors = torch.linalg.eigh(torch.stack(batch))
        # A constant added to the logarithms moves only the diagonal, and lets a product do half the work.
        logs = _log(values)
        roots = vectors.mul_((logs - logs[:, :1]).sqrt()[:, None])
        if device.type == "cpu":
            yield edges((root := roots[0].numpy()) @ root.T)
        else:
            yield from map(edges, (roots @ roots.mT).cpu().numpy())


def _log(values: Tensor) -> Tensor:
    return values.maximum(1e-7 * values[..., -1:]).log()  # below that, single precision cannot tell


def _lifted(matrix: np.ndarray, floor: float) -> np.ndarray:
    np.einsum("ii->i", matrix)[:] += floor
    return matrix


def _mapped(function: Callable[[Tensor], Tensor], matrices: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT
