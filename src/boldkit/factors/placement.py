"""Finding factors with no random start: place each where it explains most, then refine and exchange."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor

from boldkit.factors.kernel import Kernel, log_width_of, spacing_of
from boldkit.factors.refine import RIDGE, Solution, refine
from boldkit.geometry import Volume
from boldkit.linear.components import sketch
from boldkit.progress import track
from boldkit.study import Grid

# Candidate widths, as shares of the distance between factors that are spread evenly over the mask.
_WIDTHS = (0.3, 0.5, 0.8, 1.3)
_EXCHANGES = 4
_MOST_POINTS = 2000
_VOXELS_TO_COARSEN = 300  # for each factor


def find_factors(kernel: Kernel, rows: Tensor, n_factors: int) -> Solution:
    """The factors that best explain (rows, voxels) data, most important first."""
    return refine(kernel, rows, _search(kernel, rows, n_factors)).ranked()


def _search(kernel: Kernel, rows: Tensor, n_factors: int) -> Tensor:
    """Shapes near the best. Wide factors are found as well, and far sooner, in blocks of voxels."""
    placed = None
    is_lattice = isinstance(kernel.space, Volume)
    if not is_lattice and kernel.n_voxels > 2 * _MOST_POINTS:
        return _search(*_in_patches(kernel, rows), n_factors)
    if (
        is_lattice
        and kernel.n_voxels > _VOXELS_TO_COARSEN * n_factors
        and (blocks := _in_blocks(kernel, rows, n_factors))
    ):
        placed = _search(*blocks, n_factors)
        voxel = kernel.space.grid.voxel_size.min()
        # Averaging two neighbours adds a quarter of their squared distance to a factor's variance.
        placed[:, 3] = (placed[:, 3].exp() - voxel**2 / 2).clamp_min(voxel**2 / 2).log()
        if placed[:, 3].quantile(0.1) > log_width_of(4 * voxel):
            return placed
    candidates = (_Candidates if is_lattice else _PointCandidates)(kernel, n_factors)
    if placed is None:
        placed, _ = candidates.pursue(rows, n_factors)
    best = refine(kernel, rows, placed, tolerance=1e-2)
    # Steps cannot carry a factor from where two share a source to where one covers two.
    for _ in track(range(_EXCHANGES * (n_factors < kernel.n_voxels)), "Placing factors", _EXCHANGES):
        left, n_spare = (
            rows - best.weights.float() @ kernel.maps(best.shapes.float()),
            max(2, n_factors // 10),
        )
        spare, gains = candidates.pursue(sketch([left], 2 * n_spare, 0), n_spare)
        spare = spare[gains > 0.03 * best.worth().min()]
        if not len(spare):
            break
        crowd = refine(kernel, rows, torch.cat([best.shapes, spare]), steps=4, tolerance=1e-2)
        trial = refine(kernel, rows, prune(crowd, n_factors), tolerance=1e-2)
        gain = best.cost - trial.cost
        best = trial if gain > 0 else best
        if gain < 1e-2 * best.explained / n_factors:
            break
    return best.shapes


def _in_blocks(kernel: Kernel, rows: Tensor, n_factors: int) -> tuple[Kernel, Tensor] | None:
    """The data averaged over 2 × 2 × 2 voxels, unless the mask is too thin to fill such blocks."""
    space = kernel.space
    corner = space.indices.min(0)
    positions = space.indices[kernel.order] - corner
    side = np.where(positions.max(0) > 0, 2, 1)
    shape = positions.max(0) // side + 1
    block_of = np.ravel_multi_index(tuple((positions // side).T), shape)
    counts = np.bincount(block_of)
    kept = np.flatnonzero(2 * counts > side.prod())
    if counts[kept].sum() < 0.8 * kernel.n_voxels or len(kept) < 10 * n_factors:
        return None
    affine = space.grid.affine @ from_matvec(np.diag(side).astype(float), corner + (side - 1) / 2)
    coarse = Kernel(Volume(Grid.of(shape, affine), kept))
    sums = rows.new_zeros(len(rows), len(counts))
    sums.scatter_add_(1, torch.from_numpy(block_of).expand(len(rows), -1), rows)
    return coarse, sums[:, kept[coarse.order]] / torch.from_numpy(counts[kept[coarse.order]])


@dataclass(frozen=True, eq=False)
class _Points:
    positions: np.ndarray


def _in_patches(kernel: Kernel, rows: Tensor) -> tuple[Kernel, Tensor]:
    patch_of = kernel.space.patches(_MOST_POINTS)
    sizes = np.bincount(patch_of)
    coarse = Kernel(
        _Points(np.transpose([np.bincount(patch_of, axis) / sizes for axis in kernel.space.positions.T]))
    )
    sums = rows.new_zeros(len(rows), len(sizes)).index_add_(1, torch.from_numpy(patch_of[kernel.order]), rows)
    return coarse, (sums / torch.from_numpy(sizes))[:, coarse.order]


def prune(crowd: Solution, n_factors: int, enough: float = math.inf) -> Tensor:
    """Drop the factor that is missed least, one at a time, letting the others' weights make up for it.

    Stops at `n_factors`, or once each is worth `enough`.
    """
    shapes, weights, inverse = crowd.shapes, crowd.weights, crowd.inverse_gram
    while len(shapes) > n_factors:
        worth, least = (weights.square().sum(0) / inverse.diagonal()).min(0)
        if worth >= enough:
            break
        keep, share = torch.arange(len(shapes)) != least, inverse[least] / inverse[least, least]
        weights = (weights - weights[:, least, None] * share)[:, keep]
        inverse = (inverse - inverse[:, least, None] * share)[keep][:, keep]
        shapes = shapes[keep]
    return shapes


class _Candidates:
    """Lattices of factors at a few widths, whose products with an image are three 1D smoothings."""

    def __init__(self, kernel: Kernel, n_factors: int) -> None:
        indices, sizes = kernel.space.indices[kernel.order], kernel.space.grid.voxel_size
        corner = indices.min(0)
        self.box = tuple(int(side) for side in indices.max(0) - corner + 1)
        self.places = torch.from_numpy(np.ravel_multi_index(tuple((indices - corner).T), self.box))
        spanned = sizes[np.array(self.box) > 1] if kernel.n_voxels > 1 else sizes
        spacing = (kernel.n_voxels * spanned.prod() / n_factors) ** (1 / len(spanned))
        self.profiles, shapes = [], []
        for fwhm in sorted({max(share * spacing, 1.2 * spanned.min()) for share in _WIDTHS}):
            axes = [
                np.linspace(0, side - 1, min(side, int(np.ceil((side - 1) * size / (0.5 * fwhm))) + 1))
                for side, size in zip(self.box, sizes, strict=True)
            ]
            distances = [
                torch.from_numpy((axis[:, None] - np.arange(side)) * size).float()
                for axis, side, size in zip(axes, self.box, sizes, strict=True)
            ]
            self.profiles.append([(-4 * (part / fwhm) ** 2).clamp_min(-18).exp2() for part in distances])
            lattice = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3) + corner
            centres = lattice @ kernel.space.grid.affine[:3, :3].T + kernel.space.grid.affine[:3, 3]
            shapes.append(np.column_stack([centres, np.full(len(centres), log_width_of(fwhm))]))
        mask = torch.ones(1, kernel.n_voxels)
        norms = [part[0] for part in self._smooth(mask, power=2)]
        self.inside = torch.cat([norm > 0.1 * norm.max() for norm in norms]).nonzero()[:, 0]
        self.norms = torch.cat(norms)[self.inside]
        self.shapes = torch.from_numpy(np.concatenate(shapes))[self.inside]
        self.coordinates = torch.from_numpy(kernel.space.coordinates[kernel.order]).float().T.contiguous()

    def pursue(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Orthogonal matching pursuit: `count` shapes, and how much of the data each adds."""
        basis = torch.zeros(count, rows.shape[1])
        residual, unexplained = self._products(rows), self.norms * (1 + RIDGE)
        energy = residual.square().sum(0)
        chosen: list[int] = []
        gains = []
        for place in range(count):
            scores = energy / unexplained.maximum(0.01 * self.norms)
            scores[chosen] = -1
            pick = int(scores.argmax())
            shape = self.shapes[pick].float()
            exponent = (self.coordinates - shape[:3, None]).square_().sum(0).mul_(-(-shape[3]).exp())
            factor = exponent.clamp_min_(-30).exp_()
            new = factor - (basis[:place] @ factor) @ basis[:place]
            basis[place] = new = new / (new @ factor + RIDGE * factor @ factor).clamp_min(1e-9).sqrt()
            loading, overlap = rows @ new, self._products(new[None])[0]
            energy += overlap * (overlap * (loading @ loading) - 2 * (loading @ residual))
            residual.addr_(loading, overlap, alpha=-1)
            unexplained -= overlap.square()
            chosen.append(pick)
            gains.append(scores[pick])
        return self.shapes[chosen], torch.stack(gains)

    def _products(self, images: Tensor) -> Tensor:
        return torch.cat([torch.cat(self._smooth(part), 1)[:, self.inside] for part in images.split(16)])

    def _smooth(self, images: Tensor, power: int = 1) -> list[Tensor]:
        volumes = images.new_zeros(len(images), int(np.prod(self.box))).index_copy_(1, self.places, images)
        volumes = volumes.view(len(images), self.box[0], -1)
        results = []
        for profiles in self.profiles:
            x, y, z = profiles if power == 1 else [profile**power for profile in profiles]
            results.append((y @ ((x @ volumes).view(-1, *self.box[1:]) @ z.T)).view(len(images), -1))
        return results


class _PointCandidates(_Candidates):
    """Factors at a few widths on regions or vertices, which are few enough to build whole."""

    def __init__(self, kernel: Kernel, n_factors: int) -> None:
        positions = kernel.space.positions[kernel.order]
        spacing = spacing_of(positions) * math.sqrt(max(len(positions) / n_factors, 1))
        centres = positions[:: -(-len(positions) // max(1000, 4 * n_factors))]
        widths = [log_width_of(2 * share * spacing) for share in _WIDTHS]
        self.shapes = torch.from_numpy(np.vstack([np.insert(centres, 3, width, axis=1) for width in widths]))
        self.maps = kernel.maps(self.shapes.float())
        self.norms, self.coordinates = (
            self.maps.square().sum(1),
            torch.from_numpy(positions).float().T.contiguous(),
        )

    def _products(self, images: Tensor) -> Tensor:
        return images @ self.maps.T
