"""Targets whose course people share, blocks, and events that overlap."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import boldkit
from benchmarks.false_alarms import outcome, samples_of
from benchmarks.null_designs import DESIGNS
from boldkit.comparison.permutations import shuffler_for
from boldkit.comparison.protocol import plan
from boldkit.sampling import labelled

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
PEOPLE, EVENTS = 8, 40
ONSETS = 6.0 * np.arange(EVENTS)


def smooth(rng, *shape):
    return gaussian_filter1d(rng.normal(size=shape), 1.5, axis=-1)


@pytest.fixture
def watching(write_study):
    """People whose series follow one stimulus, with (people, events) values for each column of events."""

    def make(rng, first=0, **columns):
        series = np.random.default_rng(1).normal(size=(135, 12)) + 0.3 * rng.normal(size=(PEOPLE, 135, 12))
        columns = {"onset": ONSETS, "duration": 6.0} | columns
        events = [
            {name: np.broadcast_to(values, (PEOPLE, EVENTS))[row] for name, values in columns.items()}
            for row in range(PEOPLE)
        ]
        return write_study(series, events, participant_id=[f"sub-{first + n}" for n in range(PEOPLE)])

    return make


def shared_courses(rng):
    course, items = smooth(rng, EVENTS), rng.permuted(np.tile(np.arange(EVENTS), (PEOPLE, 1)), axis=1)
    return {
        "wholly": {"y": course},
        "partly": {"y": course + smooth(rng, PEOPLE, EVENTS)},
        "on scales of their own": {"y": np.outer(1 + np.arange(PEOPLE), course) + np.arange(PEOPLE)[:, None]},
        "jittered": {"y": rng.normal(size=EVENTS), "onset": ONSETS + rng.uniform(0, 20, (PEOPLE, 1))},
        "classes": {"y": np.where(course > 0, "tense", "calm")},
        "items in any order": {
            "y": rng.normal(size=EVENTS)[items],
            "clip": np.char.add("c", items.astype(str)),
        },
    }


@pytest.mark.parametrize("kind", shared_courses(np.random.default_rng(0)))
def test_training_meets_neither_the_person_nor_the_moment_of_a_shared_target(watching, kind):
    rng = np.random.default_rng(0)
    protocol = plan(labelled(watching(rng, **shared_courses(rng)[kind]), "y", lag=0))
    study = protocol.study
    moments = study.labels["clip"].to_numpy() if "clip" in study.labels else np.arange(len(study)) % EVENTS
    assert sorted(protocol.tested) == list(range(PEOPLE * EVENTS))
    for split in protocol.splits:
        for names in (study.participant_ids, moments):
            assert not set(names[split.train]) & set(names[split.test])


def test_targets_of_each_persons_own_cost_no_training_samples(watching):
    rng = np.random.default_rng(0)
    protocol = plan(labelled(watching(rng, y=rng.normal(size=(PEOPLE, EVENTS))), "y", lag=0))
    assert {len(split.train) + len(split.test) for split in protocol.splits} == {PEOPLE * EVENTS}


def test_a_made_up_rating_is_not_predicted_and_naming_the_moment_stays_a_task(watching, tmp_path):
    rng = np.random.default_rng(0)
    study = watching(rng, y=rng.normal(size=EVENTS), scene=[f"scene {n // 4}" for n in range(EVENTS)])
    rating, scene = (
        boldkit.compare(study, target, ["best"], tmp_path / target, lag=0, folds=2, jobs=1)
        for target in ("y", "scene")
    )
    assert rating.scores.query("model == 'best' and metric == 'r'")["low"].item() < 0
    assert "also tested on parts of the stimulus" in (tmp_path / "y/report.html").read_text()
    assert scene.scores.query("model == 'best' and metric == 'auc'")["low"].item() > 0.6
    assert "The score is about this stimulus" in (tmp_path / "scene/report.html").read_text()


def test_a_finished_model_is_not_tested_on_the_course_that_it_learned(watching, tmp_path):
    rng = np.random.default_rng(0)
    course, other = rng.normal(size=(2, EVENTS))
    boldkit.fit("best", watching(rng, y=course), tmp_path / "model", target="y", lag=0)
    boldkit.export(tmp_path / "model", tmp_path / "shared")
    for name in ("model", "shared"):
        with pytest.raises(boldkit.InputError, match="y took the same course"):
            boldkit.evaluate(tmp_path / name, watching(rng, 50, y=course + 0.3 * other))
    assert not boldkit.evaluate(tmp_path / "model", watching(rng, 50, y=other)).summary["seen_moments"]


def test_blocks_in_one_fixed_order_are_still_decoded():
    found = outcome(DESIGNS["fixed blocks"](3.0, np.random.default_rng(900)), 0)
    assert found["moments held out"] and found["score"] > 0.9
    assert found["report"] and found["permutation"]


def test_everybodys_shuffled_labels_stay_shared():
    protocol = plan(samples := samples_of(DESIGNS["shared rating"](0, np.random.default_rng(0))))
    shuffled = samples.y[shuffler_for(protocol, "model", None).order([0])].reshape(12, -1)
    assert (shuffled == shuffled[0]).all() and (shuffled[0] != samples.y[:80]).mean() > 0.5


def test_shuffles_keep_a_runs_blocks():
    protocol = plan(samples := samples_of(DESIGNS["own blocks"](0, np.random.default_rng(0))))
    shuffled = samples.y[shuffler_for(protocol, "model", 1).order([0])].reshape(-1, 8)
    assert (shuffled == shuffled[:, :1]).all() and (shuffled.ravel() != samples.y).mean() > 0.2


@pytest.mark.parametrize(("spacing", "duration"), [(2, 8), (4, 2), (3, 0)])
def test_no_response_lies_on_both_sides_of_a_fold(write_study, spacing, duration):
    rng, onsets = np.random.default_rng(0), spacing * np.arange(120.0)
    events = {"onset": onsets, "duration": duration, "y": rng.choice(["a", "b"], 120), "trial": range(120)}
    study = write_study(rng.normal(size=(1, 250, 3)), [events])
    for split in plan(labelled(study, "y", lag=0), groups="trial").splits:
        assert np.abs(onsets[split.train, None] - onsets[split.test]).min() >= duration + 6
        assert len(split.train) > 30


def test_a_few_converters_do_not_decide_how_everyone_is_shuffled():
    design = DESIGNS["converters"](3.0, np.random.default_rng(900))
    protocol = plan(samples := samples_of(design))
    shuffled = samples.y[shuffler_for(protocol, "model", 1).order([0])]
    assert (shuffled != samples.y).mean() > 0.3 and (shuffled[:17] == shuffled[80:97]).all()
    assert outcome(design, 0)["permutation"]
