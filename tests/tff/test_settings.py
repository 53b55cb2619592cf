"""Presets, the ablations' switches, and starting from a pre-trained model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import boldkit
from benchmarks.plain_tff import random_vgg

pytestmark = pytest.mark.usefixtures("short_epochs")
PAPER = {"preset": "paper", "width": 16, "n_heads": 2, "feedforward": 8, "blocks": (1, 0), "window": 2}
BRIEF = {"batch_size": 1, "stage1_epochs": 1, "stage2_epochs": 1}


@pytest.fixture(scope="module")
def scans(make_cohort):
    return make_cohort("none", 6, frames=8)


@pytest.fixture
def vgg(tmp_path):
    torch.manual_seed(0)
    save_file(random_vgg(), tmp_path / "vgg.safetensors")
    return str(tmp_path / "vgg.safetensors")


@pytest.mark.parametrize("dropped", ["l1", "intensity", "perceptual"])
def test_each_loss_has_a_switch(scans, vgg, dropped):
    model = boldkit.TFF(**PAPER, **BRIEF, perceptual_weights=vgg, **{f"{dropped}_loss": False}).fit(scans[0])
    losses = {"l1", "intensity", "perceptual"}
    assert [losses & set(rows[0]) for rows in model.history_.values()] == [losses - {dropped}] * 2


def test_one_step_pre_training_and_the_global_channel_alone(scans):
    model = boldkit.TFF(**PAPER, **BRIEF, perceptual_loss=False, two_step=False, voxel_channel=False)
    model.fit(scans[0])
    assert {stage: len(rows) for stage, rows in model.history_.items()} == {"Stage 2": 2}
    assert model.weights_["backbone.encoder.entries.0.weight"].shape[1] == 1
    assert model.transform(scans[0]).shape == (6, 16)


@pytest.mark.parametrize("shape", [(9, 7, 1), (1, 5, 6), (3, 2, 5)])
@pytest.mark.parametrize("name", ["tff", "tff-linear"])
def test_any_grid_serves(make_cohort, vgg, shape, name, monkeypatch):
    monkeypatch.setattr("boldkit.features.frame_components._POSITIONS_WITHOUT_PATCHES", 0)
    settings = {**PAPER, **BRIEF, "epochs": 1, "perceptual_weights": vgg} if name == "tff" else {"width": 16}
    study, y = make_cohort("none", 6, frames=6, shape=shape)
    model = boldkit.make_model(name, "classification", **settings).fit(study, y)
    assert np.allclose(model.predict_proba(study).sum(axis=1), 1)
    assert model.explain(study[:1]).image.shape == shape


def test_init_gives_its_weights_and_architecture(scans):
    base = boldkit.TFF(width=16, window=4, **BRIEF).fit(scans[0])
    model = boldkit.TFFClassifier(init=base, epochs=0, window=3).fit(*scans)
    for name in ("backbone.projection.weight", "backbone.transformer.layers.0.attended.weight"):
        np.testing.assert_array_equal(model.weights_[name], base.weights_[name])
    with pytest.raises(boldkit.InputError, match="width is 32, but init has 16"):
        boldkit.TFFClassifier(init=base, width=32).fit(*scans)
    with pytest.raises(boldkit.InputError, match="up to 4 frames"):
        boldkit.TFFClassifier(init=base, window=5).fit(*scans)
    with pytest.raises(boldkit.InputError, match="made with the default preset"):
        boldkit.TFFClassifier(init=base, preset="paper").fit(*scans)


def test_a_model_of_events_refuses_whole_scans(scans):
    events = [replace(scan, start=at, stop=at + 4, onset=2.0 * at) for scan in scans[0] for at in (0, 4)]
    model = boldkit.TFFClassifier(pretrain=False, width=16, epochs=0).fit(events, [0, 1] * 6)
    assert model.summary().name == "tff-vanilla" and not model.finetuned_
    assert model.explain(events).image.get_fdata().max() > 0
    with pytest.raises(boldkit.InputError, match="learned from events"):
        model.predict(scans[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 30}, "multiple of n_heads"),
        ({**PAPER, "channels": 6}, "multiple of 4"),
        ({**PAPER, "l1_loss": False, "intensity_loss": False, "perceptual_loss": False}, "Every"),
        ({"channels": 4}, 'only preset="paper" has'),
        ({**PAPER, "context": 4}, "reconstructs each window"),
    ],
)
def test_settings_that_cannot_work_are_named(scans, settings, message):
    with pytest.raises(boldkit.InputError, match=message):
        boldkit.TFF(**settings).fit(scans[0])


def test_pre_training_cannot_be_set_where_none_takes_place(scans):
    base = boldkit.TFF(width=16, window=4, **BRIEF).fit(scans[0])
    for start, cause in [({"init": base}, "init has 1"), ({"pretrain": False}, "not pre-trained")]:
        with pytest.raises(boldkit.InputError, match=f"stage2_epochs is 3, but .*{cause}"):
            boldkit.TFFClassifier(**start, stage2_epochs=3).fit(*scans)


def test_without_fine_tuning_the_paper_preset_still_fits_a_head(make_cohort):
    study, y = make_cohort("anatomy", 16, frames=4)
    model = boldkit.TFFClassifier(**PAPER, pretrain=False, epochs=0).fit(study, y)
    assert np.ptp(model.predict_proba(study)[:, 1]) > 0


def test_tff_linear_stores_no_transformer_and_can_read_a_pre_trained_encoder(scans, tmp_path):
    base = boldkit.TFF(width=16, window=4, **BRIEF).fit(scans[0])
    boldkit.make_model("tff-linear", "classification", init=base).fit(*scans).save(tmp_path)
    assert "transformer" not in (tmp_path / "model.json").read_text()
    weights = boldkit.load(tmp_path).features_.encoder.weights
    np.testing.assert_array_equal(weights["projection.weight"], base.weights_["backbone.projection.weight"])
