"""The fast path against the plain version of the same computation."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.plain_tff import PlainTFF, plain_channels
from benchmarks.tff_bench import Bench
from boldkit.models.tff.settings import PAPER_GRID
from boldkit.nn.tff import hardware, layers, network, perceptual, pretraining
from boldkit.nn.tff.convolutional import Pyramid
from boldkit.study import windows
from boldkit.training import Runtime

SMALL = {"window": 5, "width": 32, "n_heads": 4, "feedforward": 24, "blocks": (1, 1, 2)}


@pytest.fixture(scope="module")
def bench():
    return Bench(12, (11, 13, 9), **SMALL)


@pytest.fixture(autouse=True)
def all_slices(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setitem(pretraining.SLICE_SHARE, 1, 1.0)
    monkeypatch.setitem(pretraining.SLICE_SHARE, 2, 1.0)


@pytest.fixture(autouse=True)
def small_counts_as_large(monkeypatch):
    monkeypatch.setattr(layers, "_SMALLEST_IN_PLANES", 200)
    monkeypatch.setattr(perceptual, "_SMALLEST_TILED", 2)


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize(
    ("vectors", "budget"),
    [("AVX512", 10**9), ("AVX512", 1), ("AVX2", 10**9), ("AVX2", 1), ("DEFAULT", 10**9)],
)
def test_losses_and_gradients_are_the_plain_ones(bench, stage, vectors, budget, monkeypatch):
    """In each CPU's layout, and whole or a few frames at a time with the encoder run again."""
    monkeypatch.setattr(hardware, "VECTORS", vectors)
    monkeypatch.setattr(layers, "_LARGE_VOLUME", 2_000)
    monkeypatch.setitem(network.PASS_BUDGET, "cpu", budget)
    monkeypatch.setitem(network.GRAPH_BUDGET, "cpu", budget)
    losses, gradients = bench.step(stage, 3, dropout=False).errors(Runtime(torch.device("cpu")))
    assert losses < 1e-5
    assert gradients < 1e-3


@pytest.mark.parametrize(
    ("vectors", "bf16", "used"), [("AVX2", False, True), ("AVX2", True, False), ("AVX512", False, False)]
)
def test_matrix_products_replace_convolutions_only_in_fp32_with_avx2(bench, vectors, bf16, used, monkeypatch):
    monkeypatch.setattr(hardware, "VECTORS", vectors)
    step = bench.step(1, 2)
    with torch.profiler.profile() as profile, Runtime(torch.device("cpu"), bf16=bf16).autocast():
        step.task.step(step.task.load(step.keys), 0.5)
    seen = {event.name for event in profile.events()}
    assert ("_Convolution" in seen, "_Rectified" in seen) == (used, used)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_bf16_stays_near_the_plain_version(bench, stage):
    losses, gradients = bench.step(stage, 2, dropout=False).errors(Runtime(torch.device("cpu"), bf16=True))
    assert losses < 0.05
    assert gradients < 0.4  # on noise, most of a gradient cancels, and its rounding does not


def test_bf16_gradients_hold_where_a_level_is_two_voxels_deep():
    step = Bench(4, (4, 9, 9), **SMALL | {"window": 4}).step(3, 1, dropout=False)
    assert step.errors(Runtime(torch.device("cpu"), bf16=True))[1] < 0.4


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_a_step_never_waits_for_a_value(bench, stage):
    """On a GPU, each of these operations would stall the host until the queue is empty."""
    step, seen = bench.step(stage, 2, dropout=False), set()
    batch = step.task.load(step.keys)

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    with Recording():
        step.task.step(batch, 0.5)
    assert "convolution_backward" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal"}


def test_encoding_each_frame_once_predicts_the_same(bench):
    predictor = bench.predictor()
    model = bench.fitted(predictor).set_params(precision="fp32")
    plain = PlainTFF(predictor, bench.settings, bench.masker.shape, 0.0)
    cut = torch.stack([bench.channels[start:stop] for start, stop in windows(bench.study[0], 5, 2)])
    expected = plain.predict(cut).detach()
    probabilities, spread = model.predict_with_spread(bench.study)
    np.testing.assert_allclose(probabilities[0], expected.mean(dim=0).softmax(dim=0), atol=1e-3)
    np.testing.assert_allclose(spread, expected.softmax(dim=1)[:, 0].std(correction=0), atol=1e-3)


def test_both_channels_are_the_papers_normalisations(bench):
    batch = bench.masker.unpack(bench.masker.read([(bench.study[0], 2, 7)]))
    channels = bench.predictor().backbone.channels(batch)
    expected = plain_channels(torch.from_numpy(bench.study[0].signal()), bench.brain)
    torch.testing.assert_close(channels.float(), expected[2:7], atol=3e-3, rtol=0)


def test_padding_changes_nothing(bench):
    predictor, scan = bench.predictor().eval(), bench.study[0]
    alone = predictor(bench.masker.unpack(bench.masker.read([(scan, 0, 3)])))
    padded = predictor(bench.masker.unpack(bench.masker.read([(scan, 0, 3), (scan, 4, 9)])))
    torch.testing.assert_close(padded[:1], alone, atol=1e-4, rtol=0)


def test_dropout_drops_its_share_and_other_values_each_time():
    torch.manual_seed(0)
    ones = torch.ones(2, 16, 12, 13, 14).to(memory_format=torch.channels_last_3d)
    first, second = layers.drop(ones, 0.2), layers.drop(ones, 0.2)
    assert float((first == 0).float().mean()) == pytest.approx(0.2, abs=0.01)
    assert float(first.mean()) == pytest.approx(1, abs=0.01)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.04, abs=0.01)


def test_the_paper_preset_has_the_published_shapes():
    pyramid = Pyramid(PAPER_GRID, 4, (1, 2, 2, 4))
    assert pyramid.shapes == [(75, 93, 81), (38, 47, 41), (19, 24, 21), (10, 12, 11)]
    with torch.device("meta"):
        codes = pyramid.encoder(2, 0.0)(torch.zeros(3, 2, *PAPER_GRID))
        assert codes.shape == (3, 2640)
        assert pyramid.decoder(0.0)(codes).shape == (3, *PAPER_GRID)
