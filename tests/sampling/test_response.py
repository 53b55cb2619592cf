"""The haemodynamic response, trial estimates, and the delay that training chooses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm

import boldkit
from benchmarks import task_data
from benchmarks.trials import separate_accuracy
from boldkit.confounds.adjustment import Confounds
from boldkit.confounds.scans import ScanAdjustment
from boldkit.readers.events import Event
from boldkit.sampling.response import TrialModel, regressors
from boldkit.sampling.trials import trial_patterns
from boldkit.study import Study

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


class Responses(boldkit.LinearModel):
    def make_features(self):
        return boldkit.features.ResponseFeatures()


def fitted(study, **options):
    samples = boldkit.samples(study, "trial_type", **options)
    return Responses().fit(samples.X, samples.y)


def test_regressors_are_nilearns_between_frames_and_for_any_duration():
    events = pd.DataFrame(
        {"onset": [3.3, 20.9, 41.1], "duration": [0.5, 12.0, 2.7], "trial_type": list("abc")}
    )
    times = 2.0 * np.arange(40)
    theirs = make_first_level_design_matrix(times, events, "spm", drift_model=None, oversampling=200)
    ours = regressors([Event(row.onset, row.duration, {}) for row in events.itertuples()], times)
    np.testing.assert_allclose(ours, theirs[list("abc")], atol=0.02)


def test_estimates_of_trials_far_apart_are_nilearns(tmp_path):
    (run,) = task_data.simulate(0, effect=10, shape=(1, 1, 12), gaps=(30, 34))
    (scan,) = task_data.write([run], tmp_path)
    named = run.events.assign(trial_type=[f"t{number:02}" for number in range(12)])
    design = make_first_level_design_matrix(scan.times, named, "spm", drift_model=None)
    theirs = run_glm(scan.normalised(), design.to_numpy(), noise_model="ols")[1][0].theta[:12]
    ours = TrialModel(scan).filters(5.0, 1e-6) @ scan.normalised()
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.98
    assert np.polyfit(theirs.ravel(), ours.ravel(), 1)[0] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    "trouble", ["none", "censored", "confound", "uneven durations", "events of no interest"]
)
def test_overlapping_responses_are_separated(write_study, tmp_path, trouble):
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {"onset": np.cumsum(rng.uniform(5, 7, 40)).round(1), "duration": 1.0, "trial_type": ["a", "b"] * 20}
    )
    if trouble == "uneven durations":
        events["duration"] = rng.uniform(0.5, 4, 40).round(1)
    sizes = rng.normal(size=(40, 5))
    series, options = 100 + task_data.responses(events, 140, 5) @ sizes, {}
    if trouble == "censored":
        series[10:130:9] = 0
    elif trouble == "confound":
        motion = rng.normal(size=(140, 6))
        series += motion @ rng.normal(size=(6, 5))
        names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
        pd.DataFrame(motion, columns=names).to_csv(tmp_path / "motion.tsv", sep="\t", index=False)
        options = {"confounds": tmp_path / "motion.tsv", "options": {"confounds": "motion"}}
    elif trouble == "events of no interest":
        events.loc[::3, "trial_type"] = None
    (scan,) = write_study([series], [events], **options)
    estimates = TrialModel(scan).filters(5.0, 1e-6) @ scan.signal()
    np.testing.assert_allclose(estimates, sizes, atol=0.15)
    samples = boldkit.samples([scan], "trial_type").X
    known, patterns = events["trial_type"].notna(), trial_patterns(samples, lambda run: run.signal())
    assert np.corrcoef(patterns.ravel(), sizes[known].ravel())[0, 1] > 0.93


@pytest.mark.parametrize("peak", [3.0, 5.0, 8.0])
def test_the_delay_is_found_and_the_trials_are_decoded(tmp_path, peak):
    runs = task_data.simulate(1, peak, shape=(6, 2, 45))
    study = task_data.write(runs, tmp_path)
    model, new = fitted(study[:8]), boldkit.samples(study[8:], "trial_type")
    assert model.timing_.is_modelled and model.timing_.delay == pytest.approx(peak, abs=1)
    known = separate_accuracy(runs, peak, np.arange(12) // 2, 3)
    assert model.score(new.X, new.y) > known > fitted(study[:8], lag=0).score(new.X, new.y) + 0.1


def test_series_that_were_already_shifted_lose_nothing(write_study):
    rng, events = np.random.default_rng(0), []
    series, patterns = rng.normal(size=(6, 120, 10)), rng.normal(size=(2, 10))
    for own in series:
        events.append(
            {"onset": 4.0 * np.arange(60), "duration": 4.0, "trial_type": rng.choice(["a", "b"], 60)}
        )
        own += 0.3 * patterns[(events[-1]["trial_type"] == "a").repeat(2).astype(int)]
    study = write_study(series, events)
    new = boldkit.samples(study[4:], "trial_type").X
    np.testing.assert_array_equal(*(fitted(study[:4], lag=lag).predict_proba(new) for lag in (None, 0)))


def test_without_an_effect_the_response_stays_near_the_usual_one(tmp_path):
    studies = (task_data.simulate(seed, effect=0, shape=(4, 1, 45)) for seed in range(5))
    timings = [fitted(task_data.write(runs, tmp_path / str(n))).timing_ for n, runs in enumerate(studies)]
    assert all(timing.is_modelled and 3 <= timing.delay <= 7 for timing in timings)


def test_estimates_use_no_labels_and_a_bundle_keeps_its_timing(tmp_path):
    study = task_data.write(task_data.simulate(2, 7.0, shape=(4, 1, 45)), tmp_path / "study")
    model = boldkit.fit(
        "best", study[:3], tmp_path / "model", target="trial_type", parameters={"members": "response"}
    )
    assert boldkit.load(tmp_path / "model").timing_ == model.timing_ and model.timing_.delay > 5
    unnamed = replace(study[3], events=tuple(replace(event, labels={}) for event in study[3].events))
    tables = [boldkit.predict(tmp_path / "model", [scan]) for scan in (study[3], unnamed)]
    np.testing.assert_array_equal(*(table["p_a"] for table in tables))
    assert (tables[0]["predicted"] == tables[0]["observed"]).mean() > 0.5


def test_events_too_close_to_tell_apart_are_named(tmp_path):
    study = task_data.write(task_data.simulate(0, shape=(1, 1, 60), gaps=(0.4, 0.6)), tmp_path)
    with pytest.warns(boldkit.BoldkitWarning, match="too close to tell apart"):
        boldkit.samples(study, "trial_type")


def test_a_confound_leaves_the_overlapping_frames_of_rapid_trials(tmp_path):
    runs = task_data.simulate(0, effect=0, shape=(12, 1, 40))
    study = task_data.write(runs, tmp_path)
    samples = boldkit.samples(study, "trial_type").X
    signal = np.array([np.asarray(sample)[:, 0].mean() for sample in samples])
    samples = Study(
        replace(sample, labels={"size": str(size)}) for sample, size in zip(samples, signal, strict=True)
    )
    adjusted = ScanAdjustment.learn(Confounds(("size",)), samples, None, 0)[1]
    left = [np.asarray(sample)[:, 0].mean() for sample in adjusted]
    assert abs(np.polyfit(signal, left, 1)[0]) < 0.1
