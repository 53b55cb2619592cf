import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score, roc_auc_score

import boldkit
from boldkit.errors import BoldkitWarning
from boldkit.loading import as_study
from boldkit.nn.region_backbones import DeepFMRIBackbone, GraphBlock

pytestmark = pytest.mark.usefixtures("one_thread")
BRIEF = {"stgcn": {"epochs": 12}, "deep-fmri": {"epochs": 15, "learning_rate": 0.01}}


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def coupled():
    """Series of unequal lengths, whose first two regions correlate in step with `strength`."""
    rng = np.random.default_rng(0)
    strength = rng.uniform(0, 0.95, 90)
    series = [rng.normal(size=(rng.integers(50, 90), 5)) for _ in strength]
    for one, r in zip(series, strength, strict=True):
        one[:, 1] = r * one[:, 0] + np.sqrt(1 - r**2) * one[:, 1]
    return as_study(series), strength


@pytest.mark.parametrize("name", ["tangent", "roi-svm", "stgcn", "deep-fmri"])
def test_a_planted_coupling_is_learned(name, coupled):
    study, strength = coupled
    labels, ages = np.where(strength > 0.6, "high", "low"), 1000 + 50 * strength
    classifier = boldkit.make_model(name, "classification", **BRIEF.get(name, {})).fit(
        study[:60], labels[:60]
    )
    regressor = boldkit.make_model(name, "regression", **BRIEF.get(name, {})).fit(study[:60], ages[:60])
    assert roc_auc_score(labels[60:] == "high", classifier.predict_proba(study[60:])[:, 0]) > 0.85
    assert r2_score(ages[60:], regressor.predict(study[60:])) > 0.4
    for model in (classifier, regressor):
        strongest = model.explain(study[60:]).edges.nlargest(1, "importance")
        assert strongest[["region", "other"]].values.tolist() == [list(study[0].regions[:2])]


def test_a_network_that_weight_decay_has_silenced_says_so(coupled):
    study, strength = coupled
    crushed = {"weight_decay": 1e3, "learning_rate": 0.05, "epochs": 6, "window": 8, "batch_size": 2}
    with pytest.warns(BoldkitWarning, match="the same for every scan"):
        boldkit.make_model("deep-fmri", "regression", **crushed).fit(study[:8], strength[:8])


def test_rate_and_window_are_searched_on_people_set_apart(coupled):
    study, strength = coupled
    search = {"learning_rate": [1e-7, 0.01], "window": [4, 48], "epochs": 6}
    model = boldkit.make_model("deep-fmri", "regression", **search).fit(study, strength)
    assert len(model.search_) == 4
    assert (model.settings_["learning_rate"], model.settings_["window"]) == (0.01, 48)


@pytest.mark.parametrize("name", ["stgcn", "deep-fmri"])
def test_the_paper_preset_trains_and_takes_a_scan_shorter_than_its_window(name, coupled, tmp_path):
    study, strength = coupled
    model = boldkit.make_model(name, "classification", preset="paper", epochs=1, batch_size=2)
    model.fit(study[:12], strength[:12] > 0.5).save(tmp_path)
    short = [np.random.default_rng(0).normal(size=(9, 5))]
    assert model.settings_["channels"] == {"stgcn": 64, "deep-fmri": [32, 64, 96]}[name]
    assert np.array_equal(boldkit.load(tmp_path).predict_proba(short), model.predict_proba(short))


def test_a_graph_block_equals_mapping_channels_and_then_mixing_regions():
    block = GraphBlock(3, 4, kernel_size=5, stride=1, dropout=0).eval()
    signal, graph = torch.randn(2, 6, 10, 3), torch.rand(6, 6)
    mapped = signal @ block.pointwise.weight.T
    mixed = torch.einsum("rs,bstc->bcrt", graph, mapped) + block.pointwise.bias[:, None, None]
    assert torch.allclose(block(signal, graph), block.temporal(mixed).permute(0, 2, 3, 1), atol=1e-5)


def test_the_pair_network_equals_one_on_concatenated_vectors():
    network = DeepFMRIBackbone(4, 16, pairing="concatenate", channels=[4], pair_width=3).eval()
    windows = torch.randn(1, 16, 4)
    vectors = network.encoder(windows[0].T[:, None])
    pairs = torch.cat([vectors[network.pairs[0]], vectors[network.pairs[1]]], dim=1)
    hidden = pairs @ torch.cat(network.first.weight.chunk(2), dim=1).T + sum(network.first.bias.chunk(2))
    expected = network.scorer(hidden).softmax(dim=1)[:, :1]
    assert torch.allclose(network.forward_features(windows)[0], expected, atol=1e-5)
