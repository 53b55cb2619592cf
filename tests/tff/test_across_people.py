"""Pre-training on what people share, and heads that read order, all regions and any lag."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import boldkit
from boldkit.nn.tff.leads import learn_lag_filter

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
SMALL = {"width": 8, "n_heads": 2, "feedforward": 8, "window": 8}


def study_of(series, **columns):
    labels = pd.DataFrame({"participant_id": np.arange(len(series)), **columns})
    return boldkit.load_study(list(series), labels=labels, tr=2.0)


def film(shifted=False):
    """Three weak sources follow the film. Twelve strong ones are each person's own."""
    rng = np.random.default_rng(0)
    course, mixing = rng.normal(size=(200, 3)), rng.normal(size=(15, 20))
    sources = [
        np.hstack([np.roll(course, 11 * person * shifted, axis=0), 4 * rng.normal(size=(200, 12))])
        for person in range(10)
    ]
    return study_of(np.array(sources) @ mixing + 0.3 * rng.normal(size=(10, 200, 20)), task="film")


def moments(study, first):
    cut = [
        replace(scan, start=at, stop=at + 8, onset=2.0 * at) for scan in study for at in range(first, 200, 8)
    ]
    return boldkit.Study(cut), np.array([scan.start for scan in cut])


@pytest.mark.parametrize(("name", "settings"), [("tff", {"epochs": 0}), ("tff-linear", {})])
def test_what_people_share_carries_over_to_new_footage_unless_they_were_out_of_step(name, settings):
    def accuracy(pretrained_on, **options):
        early = boldkit.Study(replace(scan, stop=120) for scan in pretrained_on[:8])
        base = boldkit.TFF(**SMALL, stage1_epochs=0, stage2_epochs=0, **options).fit(early)
        model = boldkit.make_model(name, "classification", init=base, **settings)
        return model.fit(*moments(film()[:3], 120)).score(*moments(film()[8:], 120))

    assert accuracy(film(), same_stimulus="task") > 0.9
    assert accuracy(film(shifted=True), same_stimulus="task") < 0.7
    assert accuracy(film()) < 0.7


def test_steps_that_only_harm_on_later_footage_are_not_taken():
    def pretrained(**options):
        return boldkit.TFF(**SMALL, same_stimulus="task", **options).fit(film())

    harmed = pretrained(stage2_epochs=2, pretrain_learning_rate=3.0)
    assert list(harmed.history_) == ["Trial of stage 2"]
    np.testing.assert_array_equal(harmed.transform(film()), pretrained(stage2_epochs=0).transform(film()))


def test_a_stimulus_that_nobody_shares_is_refused():
    with pytest.raises(boldkit.InputError, match="No two training people share 40 frames"):
        boldkit.TFF(**SMALL, same_stimulus="participant_id").fit(film())


@pytest.mark.parametrize("name", ["tff-vanilla", "tff-linear"])
def test_long_events_are_read_in_order_and_not_by_their_length(name):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    series = rng.normal(size=(60, 48, 6))
    waves = np.cos(np.arange(48) * np.pi / 12) * np.where(y, 1, -1)[:, None]

    def auc(series, lengths):
        scans = zip(study_of(series), lengths, strict=True)
        events = boldkit.Study(replace(scan, stop=int(length), onset=0.0) for scan, length in scans)
        settings = {"width": 4} if name == "tff-linear" else SMALL | {"epochs": 1}
        model = boldkit.make_model(name, "classification", **settings).fit(events[:30], y[:30])
        return roc_auc_score(y[30:], model.predict_proba(events[30:])[:, 1])

    assert auc(series + waves[..., None], 0 * y + 48) > 0.95
    assert auc(series, 30 + 18 * y) < 0.75


@pytest.mark.parametrize(("regions", "lag"), [(12, 3), (60, 0)])
def test_one_pair_is_found_at_any_lag_and_beyond_the_leading_components(regions, lag):
    series, y = np.random.default_rng(0).normal(size=(70, 100, regions)), np.arange(70) % 2
    for scan, group in zip(series, y, strict=True):
        first, second = (3, 7) if group else (7, 3)
        scan[:, second] += 0.6 * np.roll(scan[:, first], lag) * bool(lag or group)
    study = study_of(series)
    model = boldkit.TFFClassifier(**SMALL, pretrain=False, epochs=1).fit(study[:40], y[:40])
    assert roc_auc_score(y[40:], model.predict_proba(study[40:])[:, 1]) > 0.9
    assert np.argmax(model.settings_["lag_filter"]) == max(lag - 1, 0)


def test_noise_seldom_suggests_a_lag():
    torch.manual_seed(0)
    found = [learn_lag_filter(torch.randn(12, 4, 8, 30), np.arange(12) % 2, 12, 8) for _ in range(60)]
    assert sum(weights != (1.0,) for weights in found) <= 4
