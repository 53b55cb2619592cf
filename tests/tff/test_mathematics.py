import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tff_bench import Bench
from boldkit.linear import focused as ridge
from boldkit.nn.tff.attribution import contributions
from boldkit.nn.tff.inputs import Packed, intensity_thresholds
from boldkit.nn.tff.readouts import frame_products
from boldkit.training import Runtime

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(1, 6), st.integers(5, 200))
def test_the_intensity_threshold_is_the_quantile_of_valid_frames(seed, length, voxels):
    values = np.random.default_rng(seed).standard_normal((1, 6, voxels)).astype(np.float16)
    batch = Packed(torch.from_numpy(values), None, None, torch.arange(6)[None] < length)
    magnitudes = np.abs(values[0, :length]).astype(float)
    threshold = float(intensity_thresholds(batch)[0])
    assert threshold in magnitudes
    np.testing.assert_array_equal(magnitudes >= threshold, magnitudes >= np.quantile(magnitudes, 0.8) - 1e-9)


@given(seeds, st.integers(4, 12), st.integers(2, 20))
def test_plain_ridge_solves_its_normal_equations_wide_or_tall(seed, samples, count):
    rng = np.random.default_rng(seed)
    features, wanted = rng.standard_normal((samples, count)), rng.standard_normal((samples, 2))
    weights, intercepts = ridge.FocusedRidge(list(features[:, None]), np.zeros(samples))._ridges(0, wanted)
    spread = features.std(axis=0) + 0.1 * features.std(axis=0).mean() + 1e-6
    residual = wanted - wanted.mean(axis=0) - features @ weights[0] - intercepts[0]
    penalty = ridge._PENALTIES[0] * count * np.square(spread)[:, None]
    np.testing.assert_allclose(features.T @ residual, penalty * weights[0], atol=2e-5)  # weights are float32


def test_copies_of_one_person_are_no_evidence():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(20), 3)
    rows = list(rng.standard_normal((20, 1, 200))[people])
    offsets = np.zeros((60, 2))
    assert ridge.FocusedRidge(rows, people).fit(people % 2, offsets).evidence < 3
    assert ridge.FocusedRidge(rows, np.arange(60)).fit(people % 2, offsets).evidence > 3


@given(seeds)
def test_products_ignore_sign_order_and_padding(seed):
    vectors = torch.randn(1, 7, 5, generator=torch.Generator().manual_seed(seed))
    padded = torch.cat([-vectors.flip(1), torch.full((1, 2, 5), 9.0)], dim=1)
    torch.testing.assert_close(
        frame_products(padded, torch.arange(9)[None] < 7), frame_products(vectors, torch.ones(1, 7))
    )


def test_contributions_add_up_to_the_change_in_output(monkeypatch):
    monkeypatch.setattr("boldkit.nn.tff.attribution.STEPS", 100)
    bench = Bench(6, (5, 6, 4), window=3, width=16, n_heads=2, feedforward=8, blocks=(1,))
    network, masker = bench.predictor().eval(), bench.masker
    torch.nn.init.normal_(network.backbone.transformer.positions)  # or the path would be steep near zero
    batch = masker.unpack(masker.read([(bench.study[0], 0, 3)]))
    usual, contrast = 0.5 * masker.mean_image(bench.study[0]), np.array([[-0.5, 0.5]], np.float32)
    parts = contributions(network, masker, batch, usual, contrast, Runtime(torch.device("cpu")))
    change = network(batch) - network(batch._replace(voxel=0 * batch.voxel, mean=0.5 * batch.mean))
    assert parts.sum() == pytest.approx((change.detach().numpy() @ contrast.T).item(), rel=0.03)
