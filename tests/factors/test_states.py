"""What DMFA's training adds, and brain states."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, sosfiltfilt
from sklearn.metrics import adjusted_rand_score

import boldkit
from benchmarks.dynamics import explained
from benchmarks.dynamics_data import simulated
from boldkit.core.states import statistics
from boldkit.explaining.state_findings import around_events
from boldkit.linear.autoregression import Autoregression, Lagged, Stretch
from boldkit.linear.markov import decode
from boldkit.loading import as_study

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


@given(st.integers(0, 1000))
def test_decoding_is_the_sum_over_every_path(seed):
    rng, lengths = np.random.default_rng(seed), np.array([4, 1, 3])
    start, transitions = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3)
    logs = 3 * rng.normal(size=(lengths.sum(), 3))
    total, smoothed, switches = 0.0, [], np.zeros((3, 3))
    for own in np.split(np.exp(logs), lengths.cumsum()[:-1]):
        paths = np.array(list(product(range(3), repeat=len(own))))
        joint = start[paths[:, 0]] * transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        joint *= own[np.arange(len(own)), paths].prod(axis=1)
        total += np.log(joint.sum())
        smoothed.append(np.einsum("p,pts->ts", joint / joint.sum(), np.eye(3)[paths]))
        np.add.at(switches, (paths[:, :-1], paths[:, 1:]), joint[:, None] / joint.sum())
    found = decode(logs, lengths, start, transitions)
    assert found.log_likelihood == pytest.approx(total)
    np.testing.assert_allclose(found.smoothed, np.vstack(smoothed), atol=1e-9)
    np.testing.assert_allclose(found.switches, switches, atol=1e-9)


def test_the_autoregression_finds_a_planted_order_and_its_forecasts():
    rng = np.random.default_rng(0)
    first, second = np.array([[0.3, 0.5], [-0.4, 0.2]]), np.array([[-0.4, 0], [0.2, -0.3]])
    values = rng.normal(size=(4000, 2))
    expected = np.zeros_like(values)
    for frame in range(2, len(values)):
        expected[frame] = values[frame - 1] @ first + values[frame - 2] @ second
        values[frame] += expected[frame]
    whole = Stretch(values.astype("f"), values[:, :0].astype("f"))
    model = Autoregression.fit([whole.cut(0, 3000)], [whole.cut(3000, 4000)])
    assert model.order == 2
    assert np.abs(model.predict(Lagged.of([whole], 2)) - expected)[2:].mean() < 0.05
    np.testing.assert_allclose(model.innovation, np.eye(2), atol=0.07)


def test_training_is_what_forecasts_a_nonlinear_oscillator():
    study, _ = simulated("oscillator", 0)
    trained, untrained = explained(boldkit.DMFA(), study), explained(boldkit.DMFA(epochs=0), study)
    assert trained["dmfa"] > 0.05 + max(trained["dmfa-linear"], trained["autoregression"], untrained["dmfa"])


@pytest.mark.parametrize(("kind", "hmm_finds_them"), [("means", True), ("dynamics", False)])
def test_planted_states_are_found_in_held_out_people(kind, hmm_finds_them):
    study, truth = simulated(kind, 1)
    found = {}
    for model in (boldkit.DMFA(n_states=4, epochs=2), boldkit.HMM(n_states=4)):
        states = model.fit(study[:18]).states(study[18:]).frames["state"]
        found[type(model)] = adjusted_rand_score(truth[18:].ravel(), states)
    assert found[boldkit.DMFA] > 0.8
    assert found[boldkit.HMM] > 0.8 if hmm_finds_them else found[boldkit.HMM] < 0.3


def test_a_gap_ends_a_visit_and_is_no_step():
    class Scrubbed:
        frame_numbers = np.array([0, 1, 2, 5, 6, 7])

    frames, visits, steps = statistics(Scrubbed, np.array([0, 0, 1, 1, 1, 0]), 3)
    assert (frames.tolist(), visits.tolist()) == ([3, 3, 0], [2, 2, 0])
    assert steps.tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """One state comes with the heat, which lasts twice as long for patients."""
    folder, rng, rows = tmp_path_factory.mktemp("blocks"), np.random.default_rng(0), []
    for person in range(16):
        onsets, length = np.arange(0, 120, 30) + rng.integers(0, 14, 4), 6 * (1 + person % 2)
        is_on = np.isin(np.arange(120), onsets[:, None] + np.arange(length))
        np.save(
            folder / f"{person}.npy", rng.normal(size=(120, 6)) + 4 * np.outer(is_on, [1, 1, -1, -1, 1, 0])
        )
        events = pd.DataFrame({"onset": 2 * onsets, "duration": 2 * length, "trial_type": "heat"})
        events.to_csv(folder / f"{person}.tsv", sep="\t", index=False)
        rows.append((f"p{person}", f"{person}.npy", f"{person}.tsv", 2, ("control", "patient")[person % 2]))
    table = pd.DataFrame(rows, columns=["participant_id", "path", "events", "tr", "group"])
    table.to_csv(folder / "scans.tsv", sep="\t", index=False)
    return folder / "scans.tsv"


def test_states_follow_events_and_tell_groups_apart(blocks, cli, tmp_path):
    assert cli("fit", "hmm", blocks, "--set", "n_states=2", "--out", tmp_path / "hmm").status == 0
    assert cli("states", tmp_path / "hmm", blocks, "--target", "group", "--out", tmp_path).status == 0
    states, occupancy, timing, differences = (
        pd.read_csv(tmp_path / f"{name}.tsv", sep="\t")
        for name in ("states", "occupancy", "timing", "differences")
    )
    assert list(states) == ["participant_id", "scan", "frame", "state", "probability"]
    assert list(occupancy) == ["participant_id", "scan", "state", "occupancy", "dwell", "visits"]
    heat = occupancy.query("state == 1")
    np.testing.assert_allclose(
        heat[["occupancy", "dwell", "visits"]], [[0.2, 12, 4], [0.4, 24, 4]] * 8, rtol=0.05
    )
    assert "around the events" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert timing.query("test == 'events'")["p"].item() < 0.01
    assert differences["p_adjusted"].min() < 0.01 and (differences["p_adjusted"] >= differences["p"]).all()


def test_events_at_other_times_in_each_scan_are_averaged_from_their_onsets(blocks):
    study = boldkit.load_study(blocks)
    found = boldkit.HMM(n_states=2).fit(study).states(study)
    heat = around_events(study, "trial_type", "heat", found.probabilities)[1]
    np.testing.assert_allclose(heat.loc[[-2, 0, 10, 12, 22, 24]], [0, 1, 1, 0.5, 0.5, 0], atol=0.03)


def test_a_command_gives_each_warning_once(cli, tmp_path):
    series = np.random.default_rng(0).normal(size=(6, 60, 5)) * [1, 1, 1, 1, 0]
    (tmp_path / "scans").mkdir()
    for person, own in enumerate(series):
        np.save(tmp_path / f"scans/sub-{person}.npy", own)
    done = cli("fit", "hmm", tmp_path / "scans", "--tr", 2, "--set", "n_states=2", "--out", tmp_path / "hmm")
    assert (done.status, done.err.count("count as missing")) == (0, 1)


def test_a_sweep_chooses_the_planted_number_of_states(blocks, tmp_path):
    found = boldkit.sweep(
        blocks, tmp_path, models=["hmm"], parameters={"n_states": 1}, vary={"n_states": [2]}, repeats=2
    )
    means = found.pivot(index="setting", columns="metric", values="mean")
    assert means["state_log_likelihood"].idxmax() == "n_states=2"
    assert means.loc["n_states=2"].filter(like="repeat").item() > 0.9


@pytest.mark.parametrize("name", ["hmm", "dmfa"])
def test_more_states_than_the_data_support_get_a_message_and_no_nan(name):
    noise = as_study(list(np.random.default_rng(0).normal(size=(4, 60, 5))))
    with pytest.raises(boldkit.InputError, match="more states than"):
        boldkit.make_model(name, n_states=200).fit(noise)
    with pytest.warns(boldkit.BoldkitWarning, match="n_states"):
        found = boldkit.make_model(name, n_states=8).fit(noise).states(noise)
    assert found.frames["probability"].between(0, 1).all() and found.transitions["probability"].notna().all()


def test_a_forecast_of_band_passed_series_says_so(recwarn):
    noise = np.random.default_rng(0).normal(size=(4, 200, 5))
    model = boldkit.DMFA(epochs=0).fit(list(noise))
    model.forecast(list(noise))
    assert not [one for one in recwarn if "band-passed" in str(one.message)]
    with pytest.warns(boldkit.BoldkitWarning, match="4 of 4 scans seem to be band-passed"):
        model.forecast(list(sosfiltfilt(butter(4, [0.04, 0.3], "band", output="sos"), noise, axis=1)))


def test_twins_who_share_a_label_count_once_in_a_difference_of_states():
    y = np.arange(16) // 8
    series = np.random.default_rng(0).normal(size=(16, 40, 3))
    series += 10 * (np.arange(40) < 10 + 20 * y[:, None])[..., None]

    def p(families):
        labels = pd.DataFrame({"participant_id": range(16), "group": y, "family_id": families})
        study = boldkit.load_study(list(series), labels=labels, tr=2.0)
        found = boldkit.states(boldkit.HMM(n_states=2).fit(study), study, target="group").differences
        return found.query("statistic == 'occupancy'")["p"].min()

    assert p(np.arange(16)) < 0.005
    assert p(np.arange(16) // 2) == pytest.approx(2 / 70, abs=0.015)  # 4 of 8 families, either way round
