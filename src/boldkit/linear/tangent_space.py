"""Shrunk correlation matrices, their mean, and the tangent space there. Scans pass through one at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from boldkit.linear.connectomes import edges
from boldkit.study.scaling import standardised

_MIN_SHRINKAGE = 1e-3
SMALLEST_SHARE = 1e-7  # of the largest eigenvalue. Below it, single precision cannot tell


class Connectome(NamedTuple):
    """The matrix floor · I + rowsᵀ rows. With fewer frames than regions, that saves time and memory.

    With more frames, `rows` is the matrix's upper Cholesky factor, and `floor` is 0.
    """

    rows: np.ndarray
    floor: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, shrinkage: float) -> "Connectome":
        """Of (frames, regions) z-scores. An empty region correlates with no other."""
        size, empty = scores.shape[1], np.flatnonzero(~scores.any(axis=0))
        alone = empty[:, None] == np.arange(size)
        rows = np.sqrt(1 - shrinkage) * np.vstack([scores / np.sqrt(len(scores)), alone])
        if len(rows) > size:
            rows, shrinkage = np.linalg.cholesky(_lifted(rows.T @ rows, shrinkage)).T, 0.0
        return cls(np.ascontiguousarray(rows, np.float32), np.array(shrinkage))

    def add_to(self, total: np.ndarray, inverses: np.ndarray | None) -> None:
        """Add the matrix, and its inverse, to the lower triangles of Fortran-ordered sums."""
        if not self.floor:  # a factor is so much better conditioned that single precision will do
            total += blas.ssyrk(1, self.rows.T, lower=True)
            if inverses is not None:
                inverses += lapack.spotri(self.rows.T, lower=True)[0]
            return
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
    for connectome in connectomes:
        sums, count = (
            sums or [np.zeros((connectome.rows.shape[1],) * 2, order="F") for _ in range(2)],
            count + 1,
        )
        connectome.add_to(sums[0], sums[1] if of_inverses else None)
    return [(lower + np.tril(lower, -1).T) / count for lower in sums]


def whitener(connectomes: Iterable[Connectome], geometric: bool) -> np.ndarray:
    """The inverse square root of their mean.

    The geometric mean is that of their arithmetic and harmonic means (Moakher and Batchelor, 2006). It lies
    close to where Karcher's iteration ends, and needs no eigenvectors of any scan.
    """
    mean, inverses = means_of(connectomes, geometric)
    whitening, root = _powers(mean, -0.5, 0.5)
    if not geometric:
        return whitening
    inverse_of_both = whitening @ _powers(root @ inverses @ root, 0.5)[0] @ whitening
    return _powers(inverse_of_both, 0.5)[0]


def tangent_vectors(connectomes: Iterable[Connectome], whitening: np.ndarray) -> Iterator[np.ndarray]:
    """Each one's (edges,): how it departs from the mean, in the tangent space there."""
    factor, square = whitening.astype(np.float32), np.asfortranarray(whitening @ whitening, np.float32)
    for connectome in connectomes:
        whitened = blas.ssyrk(1, (connectome.rows @ factor).T, connectome.floor, square, lower=True)
        values, vectors, failed = lapack.ssyevd(whitened, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("A connectome's eigenvalues did not converge.")
        # A constant added to the logarithms moves only the diagonal, and lets a product do half the work.
        logs = np.log(np.maximum(values, SMALLEST_SHARE * values[-1]))
        vectors *= np.sqrt(logs - logs.min())
        yield edges(blas.ssyrk(1, vectors).T)


def _lifted(matrix: np.ndarray, floor: float) -> np.ndarray:
    np.einsum("ii->i", matrix)[:] += floor
    return matrix


def _powers(matrix: np.ndarray, *exponents: float) -> list[np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    return [(vectors * values**exponent) @ vectors.T for exponent in exponents]
