"""The transformer and its pre-training do the work, and breaking either is noticed."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import boldkit
from boldkit.loading import as_study
from boldkit.nn.tff.context import Context
from boldkit.nn.tff.layers import Block
from boldkit.nn.tff.transformer import Layer

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

KINDS, TRIALS, LENGTH, REGIONS = 4, 12, 4, 16
SMALL = {"width": 32, "feedforward": 64, "window": 4, "context": 4, "stage2_epochs": 12}
SMALL |= {"pretrain_learning_rate": 1e-2}
ORDERS = np.array([np.random.default_rng(person).permutation(TRIALS) % KINDS for person in range(60)])


@pytest.fixture(scope="module")
def people():
    """Simulated trials: a cue's pattern, of either sign, and then the response to that kind of cue.

    No linear model can name a cue. Predicting the response teaches that, without labels.
    """
    rng = np.random.default_rng(0)
    cues, responses = rng.normal(size=(2, KINDS, REGIONS))
    signs = rng.choice([-1, 1], (*ORDERS.shape, 1))
    signal = np.stack([signs * cues[ORDERS], responses[ORDERS]], axis=2).reshape(len(ORDERS), -1, REGIONS)
    signal = signal.repeat(LENGTH, axis=1)
    return as_study(list(signal + rng.normal(size=signal.shape)))


def cues_of(scans, first=0):
    starts = 2 * LENGTH * np.arange(TRIALS)
    events = [
        replace(scan, start=at, stop=at + LENGTH, onset=float(at), n_cut=TRIALS)
        for scan in scans
        for at in starts.tolist()
    ]
    return events, ORDERS[first : first + len(scans)].ravel()


def pretrained(people, **changes):
    return boldkit.TFF(**SMALL | changes).fit(people[:40])


def finetuned(people, base, **settings):
    return boldkit.TFFClassifier(init=base, focus=0, epochs=2, **settings).fit(*cues_of(people[:2]))


def accuracy(people, base):
    return finetuned(people, base).score(*cues_of(people[40:], 40))


@pytest.fixture(scope="module")
def base(people):
    return pretrained(people)


@pytest.fixture(scope="module")
def bar(people):
    """Well above what the closed-form start reaches."""
    return accuracy(people, pretrained(people, stage1_epochs=0, stage2_epochs=0)) + 0.2


def test_pre_training_teaches_what_two_labelled_people_cannot(people, base, bar):
    assert accuracy(people, base) > bar


def test_without_the_transformer_that_gain_is_gone(people, bar):
    assert accuracy(people, pretrained(people, n_layers=0)) < bar


@pytest.mark.parametrize("factor", [0.0, -1.0])
def test_with_gradients_skipped_or_reversed_that_gain_is_gone(people, bar, factor, monkeypatch):
    losses = Context.losses

    def altered(self, batch, progress):
        loss = losses(self, batch, progress)["context"]
        return {"context": factor * loss + (1 - factor) * loss.detach()}

    monkeypatch.setattr(Context, "losses", altered)
    assert accuracy(people, pretrained(people)) < bar


def test_a_trained_models_predictions_pass_through_its_layers(people, base, monkeypatch):
    model, new = finetuned(people, base), cues_of(people[40:], 40)
    whole = model.score(*new)
    monkeypatch.setattr(Layer, "forward", lambda self, x, visible, kept: x[:, kept])
    assert model.score(*new) < whole - 0.2


def test_fine_tuning_moves_the_encoder_and_every_layer(people, base):
    model = finetuned(people, base, weight_decay=0)
    trained = ["encoder.gain", "projection.weight"]
    trained += [f"transformer.layers.{layer}.query_key_value.weight" for layer in (0, 1)]
    for name in trained:
        assert not np.allclose(model.weights_[f"backbone.{name}"], base.weights_[f"backbone.{name}"])
    assert model.finetuned_


def test_a_window_is_not_told_where_it_lies(people, base):
    trial = people[40].normalised()[:LENGTH]
    repeated = as_study([np.tile([*trial, *trial[::-1]], (TRIALS, 1))])  # symmetric, so it has no trend
    outputs = finetuned(people, base).predict_proba(cues_of(repeated)[0])
    assert np.ptp(outputs, axis=0).max() < 1e-3 < np.ptp(outputs)


def test_pre_training_uses_the_frames_between_events_unless_some_are_held_out(people):
    events = cues_of(people[:6])[0]
    of_scans, of_events, of_some = (
        boldkit.TFF(**SMALL | {"stage2_epochs": 1}).fit(X).weights_["backbone.projection.weight"]
        for X in (people[:6], events, events[::2])
    )
    np.testing.assert_allclose(of_events, of_scans, atol=1e-5)
    assert not np.allclose(of_some, of_scans, atol=1e-2)


def test_a_long_event_is_read_to_its_end(people, base):
    scan = people[40].normalised()
    swapped = np.concatenate([scan[:26], scan[40:44], scan[30:40], scan[26:30], scan[44:]])
    events = [replace(one, start=0, stop=30, onset=0.0) for one in as_study([scan, swapped])]
    first, second = finetuned(people, base).predict_proba(events)
    assert np.abs(first - second).max() > 1e-3


def test_dropout_spares_the_skip_path():
    block, x = Block(4, (4, 4, 4), 0.5).train(), torch.randn(2, 4, 4, 4, 4)
    for parameter in block.branch[-1].parameters():
        torch.nn.init.zeros_(parameter)
    torch.testing.assert_close(block(x), x)
