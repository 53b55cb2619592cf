"""The radial-basis kernel of every factor model: F[k, v] = exp(−‖r_v − ρ_k‖² / exp(γ_k)).

A set of factors is a (factors, 4) tensor of `shapes`: the centre ρ in millimetres, then γ. The models need
F only through its products with frames and with itself, so it is built one tile of neighbouring voxels at a
time, for the factors that reach that tile, and never whole.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from boldkit.geometry import Geometry, Volume

CUTOFF = 1e-4
_STEP_CUTOFF = 1e-3  # enough to aim a Gauss-Newton step
ROUGH_CUTOFF = 2**-8  # enough to train on noisy scans, and all that bf16 resolves of a factor's peak
TILE_VOXELS = 512
_WIDEST_MM = 200.0
_LOWEST_EXPONENT = -30.0  # further down, products of factors are denormal numbers, which are slow


def fwhm_of(log_width: Tensor) -> Tensor:
    return 2 * (log_width.exp() * math.log(2)).sqrt()


def log_width_of(fwhm: float) -> float:
    return math.log(fwhm**2 / (4 * math.log(2)))


def spacing_of(positions: np.ndarray) -> float:
    """The usual distance to the nearest neighbour."""
    some = positions[:: -(-len(positions) // 2000)]
    return max(float(np.median(KDTree(positions).query(some, 2)[0][:, 1])), 0.1)


@dataclass
class Frames:
    """(sets, frames, voxels) `values` in a kernel's order, which stand for `values * gain + offset`."""

    values: Tensor
    gain: Tensor | None = None
    offset: Tensor | None = None

    def write(self, tile: slice, out: Tensor) -> None:
        """Fill (sets, frames, tile) `out`. One set stands for all, and many are joined to make one."""
        stored = self.values[..., tile]
        if len(out) < len(stored):
            out = out[0].view(stored.shape)
        # From float16 to bf16, the way through float32 is three times faster than the direct one.
        is_direct = out.dtype != torch.bfloat16 and len(out) == len(stored)
        values = out.copy_(stored) if is_direct else stored.to(torch.float32, copy=True)
        if self.gain is not None:
            values.mul_(self.gain[:, None, tile])
        if self.offset is not None:
            values.add_(self.offset[:, None, tile])
        if not is_direct:
            out.copy_(values)


class Kernel:
    """Factors on the voxels of a space, which it visits in `order`, tile by tile."""

    def __init__(self, space: Any, tile_voxels: int = TILE_VOXELS) -> None:
        self.space = space
        groups = _split(space.positions, np.arange(len(space.positions)), tile_voxels)
        self.order = np.concatenate(groups)
        ends = np.cumsum([len(group) for group in groups]).tolist()
        self.tiles = [slice(end - len(group), end) for end, group in zip(ends, groups, strict=True)]
        points = [torch.from_numpy(space.positions[group]) for group in groups]
        low, high = (torch.stack([end(part, 0) for part in points]) for end in (torch.amin, torch.amax))
        self._middles, self._half_sides = (low + high) / 2, (high - low) / 2
        # Measured from its tile's middle, the expanded square keeps its precision in float32.
        local = torch.cat(points) - self._middles.repeat_interleave(torch.tensor(list(map(len, groups))), 0)
        self._features = torch.cat([local.T, local.square().sum(1)[None], torch.ones(1, len(local))])
        self._cast: dict[Any, list[Tensor]] = {}
        if not isinstance(space, Volume):
            self._affine = torch.eye(4, dtype=torch.float64)
            self._box = torch.stack([low.amin(0), high.amax(0)])
            self._log_width_range = log_width_of(spacing_of(space.positions) / 2), log_width_of(_WIDEST_MM)
            return
        self._affine = torch.from_numpy(space.grid.affine)
        self._box = torch.from_numpy(np.stack([space.indices.min(0), space.indices.max(0)])).double()
        sides = (self._box[1] - self._box[0] + 1).numpy() * space.grid.voxel_size
        self._log_width_range = log_width_of(space.grid.voxel_size.min()), log_width_of(2 * sides.max())

    @property
    def n_voxels(self) -> int:
        return len(self.order)

    def confine(self, shapes: Tensor) -> Tensor:
        """Keep centres in the mask's bounding box, and widths between one voxel and twice that box."""
        for centre, radius in getattr(self.space, "spheres", ()):
            # On a sphere, moving a centre inward is the same as widening its factor.
            away = shapes[..., :3] - shapes.new_tensor(centre)
            depth = away.norm(dim=-1, keepdim=True).clamp_min(1) / radius
            moved = torch.cat([shapes.new_tensor(centre) + away / depth, shapes[..., 3:] - depth.log()], -1)
            shapes = torch.where(depth < 4, moved, shapes)
        axes, origin = self._affine[:3, :3].to(shapes), self._affine[:3, 3].to(shapes)
        position = ((shapes[..., :3] - origin) @ axes.inverse().T).clamp(*self._box.to(shapes))
        return torch.cat([position @ axes.T + origin, shapes[..., 3:].clamp(*self._log_width_range)], -1)

    def maps(self, shapes: Tensor) -> Tensor:
        """(factors, voxels): the factors whole, in the kernel's order, for pictures and reconstructions."""
        coefficients = self._coefficients(shapes[None])
        tiles = zip(coefficients[:, 0], self._tile_features(shapes), strict=True)
        return torch.cat([_exponential(rows @ features) for rows, features in tiles], 1)

    def products(
        self, frames: Frames, shapes: Tensor, cutoff: float = CUTOFF, bf16: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Y Fᵀ (sets, frames, factors) and F Fᵀ (sets, factors, factors), differentiable in `shapes`.

        `shapes` is (sets, factors, 4). Either it or the frames may have one set, which then serves all.
        """
        dtype = torch.bfloat16 if bf16 else shapes.dtype
        active = self.reaching(shapes, cutoff, bf16)
        both = _Products.apply(self._coefficients(shapes), self, frames, active, dtype)
        n_factors = shapes.shape[1]
        return both[:, :-n_factors].reshape(-1, frames.values.shape[1], n_factors), both[:, -n_factors:]

    def derivative_products(self, rows: Tensor, shapes: Tensor) -> tuple[Tensor, Tensor]:
        """The products of (rows, voxels) data for each factor and its four derivatives, in float64.

        Returns (rows, factors, 5) and (factors, 5, factors, 5), with the factor itself first of the five.
        """
        n_factors = len(shapes)
        coefficients = self._coefficients(shapes[None])
        slope = -2 * coefficients[:, 0, :, 3:4]
        # The exponent's derivatives are quadratic in position too, so one product gives all five.
        polynomials = coefficients.new_zeros(len(self.tiles), n_factors, 5, 5)
        polynomials[:, :, 0] = coefficients[:, 0]
        polynomials[:, :, 1:4, :3] = slope[..., None] * torch.eye(3)
        polynomials[:, :, 1:4, 4] = -coefficients[:, 0, :, :3]
        polynomials[:, :, 4] = -coefficients[:, 0]
        width = len(rows) + 5 * n_factors
        total, row_places = shapes.new_zeros(5 * n_factors * width), torch.arange(len(rows))
        reaching = self.reaching(shapes[None], _STEP_CUTOFF)
        for tile, features, terms, active in zip(
            self.tiles, self._tile_features(shapes), polynomials, reaching, strict=True
        ):
            stack = shapes.new_empty(len(rows) + 5 * len(active), features.shape[1])
            stack[: len(rows)] = rows[:, tile]
            basis = torch.mm(terms[active].flatten(0, 1), features, out=stack[len(rows) :])
            by_factor = basis.unflatten(0, (-1, 5))
            by_factor[:, 1:].mul_(_exponential(by_factor[:, :1]))
            columns = (5 * active[:, None] + torch.arange(5)).flatten()
            places = columns[:, None] * width + torch.cat([row_places, len(rows) + columns])
            total.scatter_add_(0, places.flatten(), (basis @ stack.T).flatten())
        with_data, gram = total.view(-1, width).double().split([len(rows), 5 * n_factors], 1)
        return with_data.T.reshape(len(rows), n_factors, 5), gram.reshape(n_factors, 5, n_factors, 5)

    def _coefficients(self, shapes: Tensor) -> Tensor:
        """(tiles, sets, factors, 5) multipliers of x, y, z, r² and 1 in the exponent."""
        centres = shapes[..., :3] - self._middles.to(shapes)[:, None, None]
        inverse_width = (-shapes[..., 3:]).exp().expand(len(centres), -1, -1, -1)
        constant = -inverse_width * centres.square().sum(-1, keepdim=True)
        return torch.cat([2 * inverse_width * centres, -inverse_width, constant], -1)

    @torch.no_grad()
    def reaching(self, shapes: Tensor, cutoff: float, bf16: bool = False) -> list[Tensor]:
        """For each tile, the factors that rise above `cutoff` in its box, in any of the sets.

        For bf16 the count is rounded up, since its product is compiled anew for every shape.
        """
        multiple = 8 if bf16 else 1
        apart = (shapes[..., :3] - self._middles.to(shapes)[:, None, None]).abs()
        gaps = (apart - self._half_sides.to(shapes)[:, None, None]).clamp_min(0)
        falls = (gaps.square().sum(-1) / shapes[..., 3].exp()).amin(1)
        counts = (falls < -math.log(cutoff)).sum(1).tolist()
        ranked = falls.argsort(dim=1, stable=True)
        return [row[: -(-count // multiple) * multiple] for row, count in zip(ranked, counts, strict=True)]

    def _tile_features(self, like: Tensor) -> list[Tensor]:
        key = like.device, like.dtype
        if key not in self._cast:
            self._cast[key] = [self._features[:, tile].to(like).contiguous() for tile in self.tiles]
        return self._cast[key]


class FixedKernel(Kernel):
    """Free loadings, for regions that have no known places. Shapes mean nothing to it."""

    def __init__(self, space: Geometry, loadings: np.ndarray) -> None:
        self.space, self.loadings, self.order = space, torch.tensor(loadings), np.arange(space.n_locations)

    def confine(self, shapes: Tensor) -> Tensor:
        return shapes

    def maps(self, shapes: Tensor) -> Tensor:
        return self.loadings.to(shapes)

    def products(
        self, frames: Frames, shapes: Tensor, cutoff: float = CUTOFF, bf16: bool = False
    ) -> tuple[Tensor, Tensor]:
        maps, values = self.maps(shapes), shapes.new_empty(frames.values.shape)
        frames.write(slice(None), values)
        return values @ maps.T, (maps @ maps.T).expand(len(shapes), -1, -1)

    def derivative_products(self, rows: Tensor, shapes: Tensor) -> tuple[Tensor, Tensor]:
        maps = torch.nn.functional.pad(self.loadings.double()[:, None], (0, 0, 0, 4))
        return torch.einsum("tv,kdv->tkd", rows.double(), maps), torch.einsum("kdv,lev->kdle", maps, maps)


@lru_cache(maxsize=4)
def kernel_of(space: Geometry) -> Kernel:
    return Kernel(space)


class _Products(torch.autograd.Function):
    """[Y; F] Fᵀ. Stacking them makes each direction one product, whose large terms cancel before rounding."""

    @staticmethod
    def forward(
        ctx: Any,
        coefficients: Tensor,
        kernel: Kernel,
        frames: Frames,
        active: list[Tensor],
        dtype: torch.dtype,
    ) -> Tensor:
        _, n_sets, n_factors, _ = coefficients.shape
        n_frames = frames.values.shape[1] * max(len(frames.values) // n_sets, 1)
        total = coefficients.new_zeros(n_sets, n_factors, n_frames + n_factors)
        ctx.tiles, ctx.shape = [], coefficients.shape
        frame_places = torch.arange(n_frames, device=total.device)
        for tile, features, terms, chosen in zip(
            kernel.tiles, kernel._tile_features(coefficients), coefficients, active, strict=True
        ):
            stack = total.new_empty(n_sets, n_frames + len(chosen), features.shape[1], dtype=dtype)
            frames.write(tile, stack[:, :n_frames])
            factors = _exponential(terms.index_select(1, chosen) @ features).to(dtype)
            stack[:, n_frames:] = factors
            places = (
                chosen[:, None] * total.shape[2] + torch.cat([frame_places, n_frames + chosen])
            ).flatten()
            places = places.expand(n_sets, -1)
            total.view(n_sets, -1).scatter_add_(1, places, (factors @ stack.mT).flatten(1).to(total.dtype))
            if ctx.needs_input_grad[0]:
                ctx.tiles.append((stack, features, chosen, places))
        return total.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, n_sets, n_factors, _ = ctx.shape
        of_gram = gradient[:, -n_factors:]
        mixing = torch.cat([gradient[:, :-n_factors].mT, of_gram + of_gram.mT], 2).flatten(1)
        result = gradient.new_zeros(ctx.shape)
        for out, (stack, features, chosen, places) in zip(result, ctx.tiles, strict=True):
            if len(chosen):
                of_factors = mixing.gather(1, places).view(n_sets, len(chosen), -1).to(stack.dtype) @ stack
                of_exponent = of_factors.mul_(stack[:, -len(chosen) :]).to(features.dtype)
                out.index_copy_(1, chosen, of_exponent @ features.T)
        return result, None, None, None, None


def _exponential(exponent: Tensor) -> Tensor:
    # On AMD processors, torch's exp2 is four times faster than its exp.
    return exponent.clamp_min_(_LOWEST_EXPONENT).mul_(math.log2(math.e)).exp2_()


def _split(coordinates: np.ndarray, voxels: np.ndarray, size: int) -> list[np.ndarray]:
    """Cut across the longest side until each part is one tile. All tiles but the last are full."""
    if len(voxels) <= size:
        return [np.sort(voxels)]
    points = coordinates[voxels]
    ranked = voxels[np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")]
    middle = math.ceil(len(voxels) / size) // 2 * size
    return _split(coordinates, ranked[:middle], size) + _split(coordinates, ranked[middle:], size)
