"""Convolutions as matrix products, against torch's own."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.plain_tff import random_vgg, vgg_features
from boldkit.nn.tff import planes, tiled_vgg, winograd
from boldkit.nn.tff.dense import Dense

quick = settings(max_examples=40, deadline=None, derandomize=True)


def with_gradients(output, *inputs):
    slope = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, [one for one in inputs if one.requires_grad], slope)


def untiled(tiles):
    return tiles.permute(2, 5, 3, 0, 4, 1).flatten(4).flatten(2, 3)


@quick
@given(
    st.tuples(*[st.integers(2, 9)] * 3),
    st.tuples(*[st.integers(1, 4)] * 3),
    st.sampled_from([1, 500, 10**6]),
    st.sampled_from([(True, True), (True, False), (False, True)]),
)
def test_planes_convolve_any_grid_in_slabs_of_any_size(shape, counts, slab, learned):
    torch.manual_seed(0)
    frames, inputs, outputs = counts
    x = torch.randn(frames, inputs, *shape, requires_grad=learned[0])
    weight, bias = (
        torch.randn(size, requires_grad=learned[1]) for size in ((outputs, inputs, 3, 3, 3), (outputs,))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planes, "_VALUES_PER_THREAD", slab)
        found = with_gradients(planes.convolve_planes(x, weight, bias), x, weight, bias)
    expected = with_gradients(F.conv3d(x, weight, bias, padding=1), x, weight, bias)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


@quick
@given(st.integers(1, 20), st.integers(1, 20), st.tuples(*[st.integers(1, 4)] * 3))
def test_winograd_convolves_images_of_any_size_and_leaves_zeros_past_their_edge(height, width, counts):
    torch.manual_seed(0)
    images, inputs, outputs = counts
    x = torch.randn(images, inputs, height, width, requires_grad=True)
    weight, bias = torch.randn(outputs, inputs, 3, 3), torch.randn(outputs)
    found = untiled(winograd.Layer(weight, bias)(winograd.tiled(x.movedim(1, -1)), (height, width)))
    expected = F.pad(F.conv2d(x, weight, bias, padding=1).relu(), (0, -width % 6, 0, -height % 6))
    torch.testing.assert_close(with_gradients(found, x), with_gradients(expected, x), atol=1e-3, rtol=0)


@quick
@given(st.integers(2, 27), st.integers(2, 27))
def test_pooling_tiles_gives_torchs_values_and_gradients_even_with_ties(height, width):
    torch.manual_seed(0)
    x = torch.randint(3, (2, 3, height, width)).float().requires_grad_()
    half = height // 2, width // 2
    found = untiled(winograd.pooled(winograd.tiled(x.movedim(1, -1)), half))
    expected = F.pad(F.max_pool2d(x, 2), (0, -half[1] % 6, 0, -half[0] % 6))
    torch.testing.assert_close(with_gradients(found, x), with_gradients(expected, x), atol=0, rtol=0)


def test_the_loss_in_parts_is_each_slices_own_and_so_is_its_gradient(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(tiled_vgg, "_PIXELS_PER_THREAD", 2 * 13 * 18)
    vgg, made, real = random_vgg(), torch.randn(5, 13, 18, requires_grad=True), torch.randn(5, 13, 18)
    layers = [(vgg[f"features.{index}.weight"], vgg[f"features.{index}.bias"]) for index in (0, 2, 5, 7)]
    loss = tiled_vgg.TiledVGG([(layers[0][0].sum(dim=1, keepdim=True), layers[0][1]), *layers[1:]])
    pairs = zip(vgg_features(made, vgg), vgg_features(real, vgg), strict=True)
    expected = with_gradients(sum((one - other).square().mean(dim=(1, 2, 3)) for one, other in pairs), made)
    found = with_gradients(loss(made, real), made)
    torch.testing.assert_close(found[0], expected[0], rtol=1e-5, atol=0)
    errors = (found[1] - expected[1]).norm(dim=(1, 2)) / expected[1].norm(dim=(1, 2))
    assert errors.median() < 1e-4
    assert errors.max() < 0.02  # rounding can tip a ReLU, in about one slice of 60
    with torch.no_grad():
        torch.testing.assert_close(loss(made, real), found[0].detach())


@quick
@given(st.integers(1, 30), st.integers(1, 30), st.booleans())
def test_dense_layers_give_torchs_values_and_gradients(inputs, outputs, needs_input):
    torch.manual_seed(0)
    layer, x = Dense(inputs, outputs), torch.randn(20, 8, inputs, requires_grad=needs_input)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boldkit.nn.tff.hardware.VECTORS", "AVX512")
        patch.setattr("boldkit.nn.tff.hardware.IS_AMD", True)
        found = with_gradients(layer(x[:, 1:]), x, *layer.parameters())
    expected = with_gradients(F.linear(x[:, 1:], layer.weight, layer.bias), x, *layer.parameters())
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
