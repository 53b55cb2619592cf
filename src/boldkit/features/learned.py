"""Parcels and independent components, learned from the training scans alone."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from boldkit.errors import InputError
from boldkit.geometry import Atlas, Space
from boldkit.geometry.surface import Surface
from boldkit.study import Scan

# Group maps settle long before this many frames, so larger studies give a part of each scan.
MAX_FRAMES = 12_000
_MOST_PATCHES = 4_000
_SPARE_COMPONENTS = 50
_CHUNK_FRAMES = 256


def default_count(space: Space) -> int:
    """How many regions or components: 100, or fewer where each would have under 40 voxels."""
    return int(np.clip(len(space.voxels) // 40, min(4, len(space.voxels)), 100))


def learn_parcels(scans: Sequence[Scan], space: Space, n_regions: int) -> Atlas:
    """Ward's clustering of neighbouring voxels with similar signals."""
    from sklearn.cluster import AgglomerativeClustering  # slow to import

    if not 2 <= n_regions <= len(space.voxels):
        raise InputError(f"n_regions is {n_regions}. Choose from 2 to the {len(space.voxels)} voxels.")
    profiles = principal_maps(scans, space, min(n_regions, 100)).T
    # A dense surface has too many vertices to join one by one, so small patches of them are joined.
    patch_of, neighbours = np.arange(space.n_locations), space.neighbours()
    if isinstance(space, Surface):
        patch_of = space.patches(max(_MOST_PATCHES, 2 * n_regions), scans)
        pooling = sparse.csr_matrix(
            (1 / np.bincount(patch_of)[patch_of], (patch_of, np.arange(len(patch_of))))
        )
        profiles, neighbours = (
            pooling @ profiles,
            None if neighbours is None else pooling @ neighbours @ pooling.T,
        )
    with warnings.catch_warnings():
        # Islands of a mask are joined to their nearest neighbours, which is what is wanted.
        warnings.filterwarnings("ignore", "the number of connected components")
        labels = AgglomerativeClustering(n_regions, connectivity=neighbours).fit_predict(profiles)[patch_of]
    volume = np.zeros(space.grid.shape, dtype=np.int32)
    volume.flat[space.voxels] = labels + 1
    return Atlas.of(space, volume)


def independent_maps(scans: Sequence[Scan], space: Space, n_components: int, seed: int) -> np.ndarray:
    """(components, voxels) from spatial ICA, or as many as the frames allow."""
    from sklearn.decomposition import FastICA  # slow to import

    principal = principal_maps(scans, space, min(n_components, len(space.voxels) - 1))
    if len(principal) < 2:
        raise InputError("The training scans vary in fewer than two ways. Check that they are 4D BOLD.")
    with warnings.catch_warnings():
        # Gaussian directions never settle, and any rotation of them serves.
        warnings.simplefilter("ignore", ConvergenceWarning)
        ica = FastICA(whiten_solver="svd", tol=1e-3, random_state=seed).fit(principal.T.astype(np.float64))
    maps = ica.components_ @ principal
    return (maps * np.sign(np.sum(maps**3, axis=1, keepdims=True))).astype(np.float32)


def principal_maps(scans: Sequence[Scan], space: Space, count: int) -> np.ndarray:
    """(count, voxels) principal components of the frames, scaled by their singular values."""
    import torch  # slow to import, and most features need none

    from boldkit.linear.components import in_chunks, principal_components

    chunks = in_chunks(map(torch.from_numpy, _frames(scans, space)), _CHUNK_FRAMES)
    maps = principal_components(chunks, count, _SPARE_COMPONENTS).numpy()
    if not len(maps):
        raise InputError("The training scans never change over time. Check that they are 4D BOLD.")
    return maps


def _frames(scans: Sequence[Scan], space: Space) -> Iterator[np.ndarray]:
    share = min(1.0, MAX_FRAMES / sum(scan.n_frames for scan in scans))
    for scan in scans:
        count = max(1, round(share * scan.n_frames))
        first = (scan.n_frames - count) // 2
        for start in range(first, first + count, _CHUNK_FRAMES):
            yield space.view(scan).normalised(start, min(start + _CHUNK_FRAMES, first + count))
