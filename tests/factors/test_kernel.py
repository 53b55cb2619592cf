import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from benchmarks.factor_data import dense_products, ellipsoid
from boldkit.factors.kernel import ROUGH_CUTOFF, Frames, Kernel, fwhm_of, log_width_of
from boldkit.geometry import Volume
from boldkit.study import Grid

seeds = st.integers(0, 2**31)


def odd_problem(seed, n_sets=2):
    """A ragged mask on a rotated, sheared grid far from the origin, with factors of all widths."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 16, 3) + np.array([4, 4, 0])
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() @ np.diag(rng.uniform(2, 5, 3))
    affine[0, 1] += 0.3
    affine[:3, 3] = rng.uniform(-200, 200, 3)
    space = Volume(Grid.of(shape, affine), np.flatnonzero(rng.random(shape.prod()) < 0.7))
    centres = rng.choice(space.coordinates, (n_sets, 6)) + rng.normal(size=(n_sets, 6, 3))
    shapes = torch.tensor(np.concatenate([centres, rng.uniform(3, 6, (n_sets, 6, 1))], -1))
    kernel = Kernel(space, tile_voxels=int(rng.integers(20, 200)))
    return kernel, torch.tensor(space.coordinates[kernel.order]), shapes, rng


def assert_near(found, exact, tolerance):
    assert found.shape == exact.shape
    assert (found - exact).norm() <= tolerance * exact.norm()


@given(seeds, st.sampled_from([(2, 2), (1, 2), (2, 1)]))
def test_products_and_their_gradients_match_the_dense_formula(seed, sets):
    kernel, coordinates, shapes, rng = odd_problem(seed, sets[0])
    values = torch.tensor(rng.normal(size=(sets[1], 4, kernel.n_voxels))).half()
    gain, offset = torch.tensor(rng.random((2, sets[1], kernel.n_voxels))).float()
    fast, exact = shapes.float().requires_grad_(), shapes.float().double().requires_grad_()
    found = kernel.products(Frames(values, gain, offset), fast)
    expected = dense_products(coordinates, values.double() * gain[:, None] + offset[:, None], exact)
    probes = [torch.tensor(rng.normal(size=part.shape)) for part in expected]
    for products in (found, expected):
        sum((part * probe).sum() for part, probe in zip(products, probes, strict=True)).backward()
    assert_near(found[0], expected[0], 1e-4)
    assert_near(found[1], expected[1], 1e-4)
    assert_near(fast.grad, exact.grad, 2e-3)


@given(seeds)
def test_derivative_products_match_automatic_differentiation(seed):
    kernel, coordinates, shapes, rng = odd_problem(seed, 1)
    rows = torch.tensor(rng.normal(size=(3, kernel.n_voxels)))
    each = shapes[0, :, None].repeat(1, kernel.n_voxels, 1).requires_grad_()
    factors = torch.exp(-(coordinates - each[..., :3]).square().sum(-1) / each[..., 3].exp())
    factors.sum().backward()
    basis = torch.cat([factors.detach()[:, None], each.grad.mT], 1)
    with_data, gram = kernel.derivative_products(rows.float(), shapes[0].float())
    assert_near(with_data, torch.einsum("tv,kav->tka", rows, basis), 3e-3)  # factors are cut off at 1e-3
    assert_near(gram, torch.einsum("kav,lbv->kalb", basis, basis), 1e-3)
    assert_near(kernel.maps(shapes[0].float()), factors.detach(), 1e-4)


@pytest.mark.parametrize("bf16", [False, True])
def test_rough_products_stay_within_bf16s_precision(bf16):
    kernel, coordinates, shapes, rng = odd_problem(0)
    values = torch.tensor(rng.normal(size=(2, 4, kernel.n_voxels)))
    fast, exact = shapes.float().requires_grad_(), shapes.clone().requires_grad_()
    found = kernel.products(Frames(values.half()), fast, ROUGH_CUTOFF, bf16)
    expected = dense_products(coordinates, values, exact)
    for products in (found, expected):
        sum(part.sum() for part in products).backward()
    assert_near(found[0], expected[0], 0.02)
    assert_near(fast.grad, exact.grad, 0.02)


def test_a_factor_is_at_half_its_height_half_a_width_from_its_centre():
    space = ellipsoid(500, voxel_size=2.0)
    kernel, centre = Kernel(space), space.coordinates[len(space.voxels) // 2]
    shapes = torch.tensor([[*centre, log_width_of(8.0)]])
    at_half_width = np.linalg.norm(space.coordinates[kernel.order] - centre, axis=1) == 4
    assert at_half_width.any()
    np.testing.assert_allclose(kernel.maps(shapes)[0, at_half_width], 0.5)
    np.testing.assert_allclose(fwhm_of(shapes[:, 3]), 8)
