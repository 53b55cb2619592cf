from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import softmax

import boldkit
from boldkit.explaining import altered
from boldkit.explaining.reliance import centred, reliance_rows
from boldkit.loading import as_study
from boldkit.scoring.tables import Scored
from boldkit.study import Study


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    return boldkit.load_study(boldkit.simulate_study(folder, n_people=4, n_frames=12, voxel_size=16.0))


def signals(study):
    return np.array([scan.signal() for scan in study])


def verdicts(outputs, observed):
    centred_outputs = {name: centred(values)[None] for name, values in outputs.items()}
    rows = reliance_rows(Scored(observed, np.arange(len(observed)), centred_outputs), 0)
    return {row["removed"]: row["verdict"] for row in rows}


def probabilities(scores):
    return softmax(np.column_stack([-scores, scores]), axis=1)


@pytest.mark.parametrize("bytes_at_once", [1, 10**9])
def test_each_alteration_takes_away_one_thing(scans, tmp_path, monkeypatch, bytes_at_once):
    monkeypatch.setattr(altered, "_BYTES_AT_ONCE", bytes_at_once)
    events = Study(replace(scan, start=start, stop=start + 6) for start in (0, 4) for scan in scans)
    before, after = signals(events), altered.altered_outputs(signals, events, 0, tmp_path)
    means = np.array([scan.mean for scan in events])[:, None]
    assert np.array_equal(after["frozen"], np.broadcast_to(means, before.shape))
    assert np.array_equal(np.sort(after["shuffled"], axis=1), np.sort(before, axis=1))
    assert not np.array_equal(after["shuffled"], before)
    donors = [
        np.abs(means[:4, 0] - signal.mean(axis=0)).sum(axis=1).argmin() for signal in after["swapped"][:4]
    ]
    assert sorted(donors) == [0, 1, 2, 3]
    assert not np.equal(donors, range(4)).any()
    assert np.allclose(after["swapped"][:4] / means[donors], before[:4] / means[:4], atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_one_person_has_nobody_to_swap_with(scans, tmp_path):
    assert list(altered.altered_outputs(signals, scans[:1], 0, tmp_path)) == ["frozen", "shuffled"]


def test_a_reader_of_temporal_order_is_named(tmp_path):
    rng, observed = np.random.default_rng(0), np.arange(40) % 2
    study = as_study([lfilter([1], [1, -0.6 * slow], rng.normal(size=(60, 3)), axis=0) for slow in observed])

    def by_smoothness(scans):
        return probabilities(
            np.array([np.mean(scan.normalised()[1:] * scan.normalised()[:-1]) for scan in scans])
        )

    outputs = {"intact": by_smoothness(study), **altered.altered_outputs(by_smoothness, study, 0, tmp_path)}
    assert verdicts(outputs, observed) == {"activity": "relies on it", "temporal order": "relies on it"}


@pytest.mark.parametrize("form", [probabilities, np.asarray])
def test_a_shift_that_all_samples_share_is_no_reliance(form):
    observed = np.arange(40) % 2 if form is probabilities else np.linspace(0, 1, 40)
    scores = observed + np.random.default_rng(0).normal(0, 0.1, 40)
    outputs = {"intact": form(scores), "frozen": form(scores + 50), "swapped": form(scores[::-1])}
    assert verdicts(outputs, observed) == {"activity": "cannot use it", "anatomy": "relies on it"}


def test_neither_a_trifle_nor_a_model_at_chance_is_a_reliance():
    rng, observed = np.random.default_rng(0), np.arange(1000) % 2
    noise = rng.normal(size=1000)
    outputs = {"intact": probabilities(2 * observed + noise), "frozen": probabilities(1.8 * observed + noise)}
    assert verdicts(outputs, observed) == {"activity": "not clearly"}
    guesses = {"intact": probabilities(noise), "frozen": probabilities(-observed)}
    assert verdicts(guesses, observed) == {"activity": "not above chance"}
