"""In every network's training, classes count equally however unequal they are."""

from dataclasses import replace

import numpy as np
import pytest

import boldkit
from boldkit.loading import as_study

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

SETTINGS = {
    "tff-vanilla": {"width": 8, "readout": "summary"},
    "stgcn": {"channels": 2},
    "deep-fmri": {"hidden": 4},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_scans_that_say_nothing_give_even_odds_and_not_the_commoner_class(name, monkeypatch):
    (scan,) = as_study([np.random.default_rng(0).normal(size=(8, 4))])
    study, y = [replace(scan, participant_id=str(person)) for person in range(16)], np.arange(16) < 2

    def rare_class():
        settings = SETTINGS[name] | {"epochs": 12, "batch_size": 16, "learning_rate": 0.03}
        return (
            boldkit.make_model(name, "classification", **settings).fit(study, y).predict_proba([scan])[0, 1]
        )

    assert rare_class() == pytest.approx(0.5, abs=0.1)
    monkeypatch.setattr("boldkit.nn.supervised.balancing_weights", lambda targets: np.ones(len(targets)))
    assert rare_class() < 0.25
