"""When states and stimuli follow events: the modelled response, and its chosen delay."""

import numpy as np
import pandas as pd
import pytest

import boldkit
from benchmarks import task_data
from boldkit.core.states import States
from boldkit.explaining.state_findings import Conditions, time_tests
from boldkit.sampling.delay import STIMULUS_TIMINGS

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


def study_of(folder, peak, people=6):
    """Slow trials, whose response peaks then. With no peak, the series were already shifted."""
    rng, runs = np.random.default_rng(0), []
    patterns = rng.normal(size=(2, 12))
    for person in range(people):
        kinds, onsets = rng.permutation(12) % 2, 2.0 * np.cumsum(rng.integers(7, 11, 12))
        events = pd.DataFrame({"onset": onsets, "duration": 4.0, "trial_type": np.array(["a", "b"])[kinds]})
        since = 2 * np.arange(130)[:, None] - onsets
        drive = 1.5 * task_data.responses(events, 130, peak) if peak else (since >= 0) & (since < 4)
        runs.append(task_data.Run(person, events, 3 * drive @ patterns[kinds] + rng.normal(size=(130, 12))))
    return task_data.write(runs, folder)


@pytest.mark.parametrize(("peak", "found"), [(7, "response peaking at 7 s"), (None, "lag of 0 s")])
def test_states_find_the_delay_of_their_events(tmp_path, peak, found):
    study = study_of(tmp_path, peak)
    model = boldkit.HMM(n_states=3, n_components=3).fit(study)
    chosen = boldkit.states(model, study, tmp_path / "out").timing.iloc[0]
    assert (chosen["timing"], chosen["p"]) == (found, 0.001)
    assert f"with a {found}" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    given = boldkit.states(model, study, lag=2).timing.iloc[0]
    assert given["timing"] == "lag of 2 s" and given["value"] < chosen["value"]


def test_every_shift_chooses_its_delay_too(tmp_path):
    study, rng = study_of(tmp_path, 5, people=1), np.random.default_rng(1)
    table = pd.DataFrame()
    states = States(frames=table, occupancy=table, transitions=table, probabilities=[rng.random((130, 3))])
    every = Conditions.of(study, "trial_type", None)
    alone = [Conditions("trial_type", every.levels, {one: every.frames[one]}) for one in STIMULUS_TIMINGS]
    chosen, *singles = (time_tests(study, states, one, 0).iloc[0] for one in (every, *alone))
    assert chosen["value"] == max(one["value"] for one in singles)
    assert chosen["expected"] > 1.3 * max(one["expected"] for one in singles)


def test_a_few_whole_ages_are_numbers(tmp_path):
    study_of(tmp_path, 5, people=12)
    labels = pd.DataFrame({"participant_id": [f"sub-{n:02}" for n in range(12)], "age": [9, 10, 11] * 4})
    study = boldkit.load_study(tmp_path / "scans.tsv", labels=labels)
    found = boldkit.states(boldkit.HMM(n_states=2, n_components=2).fit(study), study, target="age", lag=0)
    assert set(found.differences["highest_in"]) <= {"high", "low"}


@pytest.mark.parametrize("peak", [3, 7, None])
def test_factor_models_choose_the_delay_of_their_stimuli(tmp_path, peak):
    model = boldkit.NTFA(n_factors=3, epochs=1).fit(study_of(tmp_path, peak, people=3))
    assert (model.settings_["peak"], model.settings_["lag"]) == (peak, 0)


def test_a_modelled_stimulus_forecasts_better_and_is_stored(tmp_path):
    study, sizes = study_of(tmp_path, 7), {"n_factors": 3, "epochs": 0, "stimulus": "trial_type"}
    modelled, lagged = (boldkit.DMFA(**sizes, lag=lag).fit(study[:4]) for lag in (None, 0))
    assert (modelled.settings_["peak"], lagged.settings_["peak"]) == (7, None)
    assert modelled.score(study[4:]) > lagged.score(study[4:])
    modelled.save(tmp_path / "model")
    assert boldkit.load(tmp_path / "model").score(study[4:]) == pytest.approx(modelled.score(study[4:]))
