"""Principal components of rows that stream past, in memory that does not grow with their number."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

_SMALLEST_VARIANCE = 1e-5  # of the largest; below it lies rounding error
_FEW_COLUMNS = 1_500
_TIME_FLOOR = 1e-3  # of a frame's variance, or filtered scans would have their rounding error amplified


def sketch(chunks: Iterable[Tensor], count: int, spare: int | None = None) -> Tensor:
    """A few rows that stand for all (rows, columns) chunks in least squares: their leading components.

    `spare` rows beyond `count` keep what later chunks may show to matter.
    """
    rank = count + (max(10, count // 2) if spare is None else spare)
    rows = None
    for chunk in chunks:
        rows = chunk if rows is None else torch.cat([rows, chunk])
        if len(rows) > rank:
            rows = _components(rows, rank)
    assert rows is not None
    return rows


def principal_components(chunks: Iterable[Tensor], count: int, spare: int | None = None) -> Tensor:
    """Up to (count, columns), strongest first, each as long as its singular value. Nothing is centred."""
    first = [next(chunks := iter(chunks))]
    columns, kind = first[0].shape[1], first[0].dtype
    while sum(map(len, first)) < columns <= _FEW_COLUMNS and (chunk := next(chunks, None)) is not None:
        first.append(chunk)
    chunks = chain(first, chunks)
    if columns > _FEW_COLUMNS:
        rows = _components(sketch(chunks, count, spare), count).flip(0)
    elif sum(map(len, first)) < columns:
        rows = _components(torch.cat(first).double(), count).to(kind).flip(0)
    else:
        products = sum((chunk.T @ chunk).double() for chunk in chunks)
        rows = _of_products(np.asarray(products), count).to(kind).flip(0)
    variances = rows.square().sum(dim=1)
    return rows[variances > _SMALLEST_VARIANCE * variances[0]]


def in_chunks(parts: Iterable[Tensor], rows: int) -> Iterator[Tensor]:
    """Small parts joined until they have that many rows, since each chunk costs a decomposition."""
    waiting: list[Tensor] = []
    for part in parts:
        waiting.append(part)
        if sum(map(len, waiting)) >= rows:
            yield torch.cat(waiting)
            waiting = []
    if waiting:
        yield torch.cat(waiting)


def time_whitening(parts: Iterable[tuple[Tensor, Tensor]], length: int) -> Tensor:
    """The lower triangular matrix that leaves of each frame what the earlier ones do not predict.

    `parts` are (windows, frames, columns) series with their (windows, frames) masks. All columns share it.
    """
    by_length: dict[int, Tensor] = {}
    for series, valid in parts:
        lengths = valid.sum(dim=1)
        frames = int(lengths.max())
        whole = series[lengths == frames, :frames].double()
        by_length[frames] = by_length.get(frames, 0) + torch.einsum("wsc,wtc->st", whole, whole)
    # Windows of one length give a matrix that is sure to be positive definite.
    frames, covariance = max(by_length), torch.eye(length, dtype=torch.float64)
    if (unit := by_length[frames].diagonal().mean()) > 0:
        covariance[:frames, :frames] = by_length[frames] / unit + _TIME_FLOOR * torch.eye(frames)
    return torch.linalg.inv(torch.linalg.cholesky(covariance)).tril().float()


def innovations(series: Tensor, whitening: Tensor) -> Tensor:
    """Of a (frames, columns) series of any length: each frame, given as many as the matrix reaches back."""
    order = min(len(whitening), len(series))
    first = whitening[: order - 1, : order - 1] @ series[: order - 1]
    return torch.cat([first, series.unfold(0, order, 1) @ whitening[order - 1, :order]])


def varimax(loadings: Tensor) -> Tensor:
    """The rotation that makes each column large in few places, so that components resemble regions."""
    rotation = torch.eye(loadings.shape[1], dtype=loadings.dtype)
    for _ in range(40):
        rotated = loadings @ rotation
        left, _, right = torch.linalg.svd(loadings.T @ (rotated**3 - rotated * rotated.square().mean(dim=0)))
        rotation = left @ right
    return rotation


def _components(rows: Tensor, rank: int) -> Tensor:
    """Weakest first, by way of the smaller side."""
    values = rows.numpy()
    if rows.shape[1] < len(rows):
        return _of_products(values.T @ values, rank)
    return torch.from_numpy(_leading(values @ values.T, rank)[1].T @ values)


def _of_products(products: np.ndarray, rank: int) -> Tensor:
    variances, directions = _leading(products, rank)
    return torch.from_numpy(np.ascontiguousarray((directions * np.sqrt(variances.clip(0))).T))


def _leading(products: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = linalg.eigh(products, driver="evd", overwrite_a=True, check_finite=False)
    return values[-rank:], vectors[:, -rank:]
