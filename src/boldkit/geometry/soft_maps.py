"""The maps of a soft atlas as a sparse matrix, and the series that fit a scan best."""

from collections.abc import Iterable, Iterator

import nibabel as nib
import numpy as np
from scipy import sparse

from boldkit.errors import InputError
from boldkit.study.grid import Grid

_SHOWN_SHARE = 0.2
"""Of a map's peak, below which a place is not drawn as that map's."""


def as_rows(maps: Iterable[np.ndarray], name: str = "") -> sparse.csr_matrix:
    """(maps, places). With a `name`, a 4D image that is no set of maps is refused at its second volume."""
    rows: list[sparse.csr_matrix] = []
    for values in maps:
        rows.append(
            sparse.csr_matrix(np.nan_to_num(values, posinf=0, neginf=0).reshape(1, -1), dtype=np.float32)
        )
        if name and len(rows) == 2:
            _require_maps(rows[0], rows[1], name)
    return sparse.vstack(rows, format="csr")


def _require_maps(first: sparse.csr_matrix, second: sparse.csr_matrix, name: str) -> None:
    if not first.nnz or not np.array_equal(first.indices, second.indices):
        return
    values, other = first.data.astype(float), second.data.astype(float)
    if (values @ other) ** 2 > 0.98 * (values @ values) * (other @ other):
        raise InputError(f"{name} repeats one image, as a run does. Give labels or maps.")
    if min(values.min(), other.min()) > 0 and not (values % 1).any() and not (other % 1).any():
        raise InputError(f"{name} stacks several images of labels. Save the one to use as a 3D image.")


def strongest(maps: sparse.csr_matrix) -> np.ndarray:
    """(places,) the map, counted from 1, that is nearest to its own peak, or 0 where all are faint."""
    labels, heights = np.zeros(maps.shape[1], np.int32), np.full(maps.shape[1], _SHOWN_SHARE)
    for label in np.argsort(maps.getnnz(axis=1), kind="stable") + 1:  # the smaller wins a tie
        if (row := maps[label - 1]).nnz:
            shares = row.data / row.data[np.abs(row.data).argmax()]
            wins = shares > heights[row.indices]
            labels[row.indices[wins]], heights[row.indices[wins]] = label, shares[wins]
    return labels


def resampled(maps: sparse.csr_matrix, source: Grid, target: Grid) -> sparse.csr_matrix:
    """As nilearn's maps masker brings them to the data, one at a time to bound the memory."""
    from nilearn.image import resample_img

    def each() -> Iterator[np.ndarray]:
        for row in maps:
            image = nib.Nifti1Image(row.toarray().reshape(source.shape), source.affine)
            moved = resample_img(
                image, target.affine, target.shape, "linear", force_resample=True, copy_header=True
            )
            yield np.asarray(moved.dataobj)

    return maps if source == target else as_rows(each())


class Unmixing:
    """Multiplies as the pseudo-inverse of (maps, places) would, without a dense matrix of that size."""

    def __init__(self, maps: sparse.csr_matrix) -> None:
        self._maps = maps.astype(float)
        products = (self._maps @ self._maps.T).toarray()
        # A map outside the scan stays exactly 0, as an empty region is.
        present = products.diagonal() > 0
        self._inverse = np.linalg.pinv(products, 1e-12, hermitian=True) * np.outer(present, present)

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self._inverse @ (self._maps @ values), np.float32)
