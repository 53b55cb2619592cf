"""Finding factors with no random start: place each where it explains most, then refine and exchange."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from boldkit.factors.kernel import Kernel, log_width_of
from boldkit.factors.refine import RIDGE, Solution, refine

# Candidate widths, as shares of the distance between factors that are spread evenly over the mask.
_WIDTHS = (0.3, 0.5, 0.8, 1.3)
_EXCHANGES = 4


def sketch(chunks: Iterable[Tensor], n_factors: int) -> Tensor:
    """A few rows that stand for all (frames, voxels) chunks in least squares: their leading components."""
    rank = n_factors + max(10, n_factors // 2)
    rows = None
    for chunk in chunks:
        rows = chunk if rows is None else torch.cat([rows, chunk])
        if len(rows) > rank:
            rows = torch.linalg.eigh((rows @ rows.T).double()).eigenvectors[:, -rank:].T.float() @ rows
    assert rows is not None
    return rows


def find_factors(kernel: Kernel, rows: Tensor, n_factors: int) -> Solution:
    """The factors that best explain (rows, voxels) data, most important first."""
    candidates = _Candidates(kernel, rows, n_factors)
    placed, _ = candidates.pursue(torch.empty(0, 4), n_factors)
    best = refine(kernel, rows, placed, tolerance=1e-2)
    # Steps cannot carry a factor from where two share a source to where one covers two.
    for _ in range(_EXCHANGES if n_factors < kernel.n_voxels else 0):
        spare, gains = candidates.pursue(best.shapes, max(2, n_factors // 10))
        spare = spare[gains > 0.05 * best.worth().min()]
        if not len(spare):
            break
        crowd = refine(kernel, rows, torch.cat([best.shapes, spare]), steps=4, tolerance=1e-2)
        trial = refine(kernel, rows, _prune(crowd, n_factors), tolerance=1e-2)
        gain = best.cost - trial.cost
        best = trial if gain > 0 else best
        if gain < 1e-2 * best.explained / n_factors:
            break
    return refine(kernel, rows, best.shapes[best.worth().argsort(descending=True)])


def _prune(crowd: Solution, n_factors: int) -> Tensor:
    """Drop the factor that is missed least, one at a time, letting the others' weights make up for it."""
    shapes, weights, inverse = crowd.shapes, crowd.weights, crowd.inverse_gram
    while len(shapes) > n_factors:
        least = int((weights.square().sum(0) / inverse.diagonal()).argmin())
        keep, share = torch.arange(len(shapes)) != least, inverse[least] / inverse[least, least]
        weights = (weights - weights[:, least, None] * share)[:, keep]
        inverse = (inverse - inverse[:, least, None] * share)[keep][:, keep]
        shapes = shapes[keep]
    return shapes


class _Candidates:
    """Lattices of factors at a few widths, whose products with an image are three 1D smoothings."""

    def __init__(self, kernel: Kernel, rows: Tensor, n_factors: int) -> None:
        self.kernel, self.rows = kernel, rows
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
        self.with_data = self._products(rows)

    def pursue(self, present: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Orthogonal matching pursuit: `count` shapes to join those `present`, and what each explains."""
        basis = torch.zeros(len(present) + count, self.kernel.n_voxels)
        residual, unexplained = self.with_data.clone(), self.norms * (1 + RIDGE)
        if len(present):
            maps = self.kernel.maps(present.float())
            gram = (maps @ maps.T).double()
            root = torch.linalg.cholesky(gram + torch.diag(RIDGE * gram.diagonal() + 1e-6))
            known = basis[: len(present)] = root.inverse().float() @ maps
            overlaps = self._products(known)
            residual -= (self.rows @ known.T) @ overlaps
            unexplained -= overlaps.square().sum(0)
        energy = residual.square().sum(0)
        chosen, gains = [], []
        for place in range(len(present), len(basis)):
            scores = energy / unexplained.maximum(0.01 * self.norms)
            scores[chosen] = -1
            pick = int(scores.argmax())
            shape = self.shapes[pick].float()
            exponent = (self.coordinates - shape[:3, None]).square_().sum(0).mul_(-(-shape[3]).exp())
            factor = exponent.clamp_min_(-30).exp_()
            new = factor - (basis[:place] @ factor) @ basis[:place]
            basis[place] = new = new / (new @ factor + RIDGE * factor @ factor).clamp_min(1e-9).sqrt()
            loading, overlap = self.rows @ new, self._products(new[None])[0]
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
