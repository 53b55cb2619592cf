"""A model for each person, and other runs of the training people."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import boldkit
from benchmarks import task_data
from benchmarks.false_alarms import outcome, samples_of
from benchmarks.null_designs import DESIGNS
from benchmarks.trials import separate_accuracy
from boldkit.comparison.within import plan_within
from boldkit.sampling.course import Course
from boldkit.sampling.dependence import tuning_units
from boldkit.scoring.tables import Scored, score_tables

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
QUICK = {"settings": {"best": {"members": "response"}}, "jobs": 1}
USUAL = {"folds": None, "groups": None, "leave_out": None, "repeats": 1, "seed": 0}


@pytest.fixture(scope="module")
def runs():
    return task_data.simulate(0, own=1.0, shape=(4, 3, 36))


@pytest.fixture(scope="module")
def study(runs, tmp_path_factory):
    return task_data.write(runs, tmp_path_factory.mktemp("task"))


def without(scan, kind):
    return replace(scan, events=tuple(event for event in scan.events if event.labels["trial_type"] != kind))


def test_patterns_of_each_persons_own_are_decoded_within_them_alone(runs, study, tmp_path, capsys):
    def compare(**options):
        found = boldkit.compare(study, "trial_type", ["best"], **QUICK, **options)
        return found, found.scores.query("model == 'best' and metric == 'accuracy'")["value"].item()

    found, mean = compare(within="participant", out=tmp_path, explain=True, permutations=19)
    own = pd.read_csv(tmp_path / "people.tsv", sep="\t").query("model == 'best' and metric == 'accuracy'")
    assert own["participant_id"].tolist() == [f"sub-0{n}" for n in range(4)]
    assert mean == pytest.approx(own["value"].mean())
    assert mean > np.mean([separate_accuracy(runs[n : n + 3], 5, np.arange(3), 3) for n in range(0, 12, 3)])
    assert mean > compare(folds=2)[1] + 0.2
    assert found.folds.groupby("fold")["scan"].nunique().tolist() == [1] * 12
    assert found.scores.query("model == 'best' and metric == 'auc'")["p"].item() == 0.05
    page = (tmp_path / "report.html").read_text()
    assert "an effect in some people" in page and "shows in 4 of them (100%)" in page
    assert "a response that peaks" in page and len(found.maps["best"].regions) == task_data.REGIONS
    assert len(boldkit.load_comparison(tmp_path).people) == len(found.people)
    capsys.readouterr()
    compare(within="participant", out=tmp_path, explain=True, permutations=19)
    assert "[1/" not in capsys.readouterr().err


def test_nobody_trains_on_another_person_or_on_the_tested_run(study):
    protocol = plan_within(boldkit.samples(study, "trial_type"), **USUAL | {"folds": 2, "repeats": 2})
    keys = protocol.study.keys
    assert len(protocol.splits) == 16
    for split in protocol.splits:
        assert keys["participant_id"][np.r_[split.train, split.test]].nunique() == 1
        assert not set(keys["scan"][split.train]) & set(keys["scan"][split.test])


@pytest.mark.parametrize(
    ("change", "message", "n_people"),
    [
        (lambda study: study[2:], "sub-00 has one run", 3),
        (
            lambda study: [without(study[0], "c"), without(study[1], "c"), *study[2:]],
            "sub-00 has 'c' in only one run",
            3,
        ),
        (lambda study: [without(study[0], "c"), *study[1:]], "sub-00_run-1 has no 'c'", 4),
    ],
)
def test_a_missing_run_or_class_is_named(study, change, message, n_people):
    samples = boldkit.samples(change(study), "trial_type")
    with pytest.warns(boldkit.BoldkitWarning, match=message):
        assert len(set(plan_within(samples, **USUAL).study.participant_ids)) == n_people


def test_single_runs_and_traits_are_refused(study):
    with pytest.raises(boldkit.InputError, match="Nobody can have a model of their own: sub-00 has one run"):
        boldkit.compare(study[::3], "trial_type", ["best"], within="participant")
    with pytest.raises(boldkit.InputError, match="Most people have one value"):
        boldkit.compare(study, "participant_id", ["best"], within="participant")


def test_the_group_interval_is_a_t_interval_over_people():
    rng, people = np.random.default_rng(0), np.arange(12).repeat(30)
    observed = rng.normal(size=360)
    predicted = observed * rng.normal(0.5, 0.4, 12)[people] + rng.normal(size=360)
    scored = Scored(observed, people, {"m": predicted[None]}, people=people, is_by_person=True)
    found = score_tables(scored, 0)[0].set_index("metric").loc["r", ["low", "high"]]
    each = [np.corrcoef(observed[people == n], predicted[people == n])[0, 1] for n in range(12)]
    assert found.tolist() == pytest.approx(stats.ttest_1samp(each, 0).confidence_interval(), abs=0.02)


def test_the_correlation_within_people_owes_nothing_to_their_means():
    rng, people = np.random.default_rng(0), np.arange(10).repeat(40)
    observed, predicted = 3 * rng.normal(size=10)[people] + rng.normal(size=(2, 400))
    values = Scored(observed, people, {"m": predicted[None]}, people=people).metrics("m", np.ones((1, 400)))
    assert values["r"] > 0.7 and abs(values["r_within"]) < 3 / np.sqrt(400)


def test_runs_that_repeat_one_stimulus_are_tested_on_other_moments():
    design = DESIGNS["within, one film again"](0, np.random.default_rng(900))
    assert plan_within(samples_of(design), **USUAL).is_crossed
    assert abs(outcome(design, 0, 0)["score"]) < 0.35


def test_training_keeps_further_from_a_smoother_target_however_short_the_run():
    design = DESIGNS["within, one film again"](0, np.random.default_rng(0))
    split = plan_within(samples_of(design), **USUAL).splits[0]
    assert np.abs(split.train[:, None] % 32 - split.test % 32).min() > 3  # 8 s would be 2 events between


def test_a_model_is_tested_on_other_runs_of_its_people_for_events_alone(study, tmp_path):
    first, last = study[np.arange(12) % 3 < 2], study[2::3]
    options = {"target": "trial_type", "parameters": {"members": "response"}}
    model = boldkit.fit("best", first[:2], tmp_path / "model", **options)
    found = boldkit.evaluate(model, last[:1], tmp_path / "out")
    assert found.scores.query("metric == 'accuracy'")["value"].item() > 0.5
    assert "other runs of people whom the model was trained on" in (tmp_path / "out/report.html").read_text()
    with pytest.raises(boldkit.InputError, match="trained on 1 of these people"):
        boldkit.evaluate(model, study[:3])

    def by_person(scans):
        """Written in the events, and changing in one person's alone."""
        kinds = [{"trial_type": "ab"[int(scan.participant_id[-1]) % 2]} for scan in scans]
        events = [
            tuple(replace(one, labels=kind) for one in scan.events)
            for scan, kind in zip(scans, kinds, strict=True)
        ]
        return [
            without(scans[0], "c"),
            *(replace(scan, events=own) for scan, own in zip(scans[1:], events[1:], strict=True)),
        ]

    trait = boldkit.fit("best", by_person(first), tmp_path / "trait", **options)
    with pytest.raises(boldkit.InputError, match="people with the IDs of 4"):
        boldkit.evaluate(trait, by_person(last))


@pytest.fixture(scope="module")
def leaning():
    """Maps that show only who it is, of people who mostly say yes, or mostly no."""
    rng, people = np.random.default_rng(0), np.arange(12).repeat(48)
    maps = rng.normal(size=(12, 1, 20))[people] + 0.3 * rng.normal(size=(len(people), 1, 20))
    choices = np.where(rng.random(len(people)) < 0.25 + 0.5 * (people % 2), "yes", "no")
    labels = {"participant_id": people, "run": np.arange(len(people)) // 12 % 4, "choice": choices}
    return boldkit.load_study(list(maps), labels=pd.DataFrame(labels))


def test_recognising_who_leans_which_way_earns_no_score(leaning, tmp_path):
    is_early = (leaning.labels["run"].astype(int) < 2).to_numpy()
    model = boldkit.fit("best", leaning[is_early], tmp_path, target="choice")
    assert model.score(leaning[~is_early], leaning.labels["choice"][~is_early]) > 0.65
    by_run = boldkit.compare(leaning, "choice", ["best"], groups="run", folds=2, jobs=1)
    for found in (boldkit.evaluate(model, leaning[~is_early]), by_run):
        rows = found.scores.query("model == 'best' and metric in ['balanced_accuracy', 'auc']")
        assert (rows["low"] < 0.5).all() and (rows["value"] < 0.58).all()


def test_one_persons_runs_in_new_orders_are_accepted_and_get_an_interval(study, tmp_path):
    def course(seed):
        runs = task_data.write(task_data.simulate(seed, shape=(1, 2, 18)), tmp_path / str(seed))
        first, second = (boldkit.samples([run], "trial_type") for run in runs)
        return Course.of(first.X, first.y).seen(second.dependence).any()

    assert sum(map(course, range(20))) <= 1
    options = {"target": "trial_type", "parameters": {"members": "response"}}
    found = boldkit.evaluate(boldkit.fit("best", study[:2], tmp_path / "model", **options), study[2:3])
    assert found.scores.query("metric == 'auc'")["low"].item() > 0.5 and not found.summary["cautions"]


def test_ratings_on_scales_of_peoples_own_are_a_target_within_them(study):
    def rated(scan, rng):
        level = 100 * int(scan.participant_id[-1])
        events = (replace(event, labels={"rating": str(level + rng.normal())}) for event in scan.events)
        return replace(scan, events=tuple(events))

    rng = np.random.default_rng(0)
    protocol = plan_within(boldkit.samples([rated(scan, rng) for scan in study], "rating"), **USUAL)
    outputs = {"model": protocol.samples.targets[None]}
    scored = protocol.scored(outputs, None)
    assert scored.metrics("model", np.ones((1, len(scored.observed))))["r_within"] == pytest.approx(1)


def test_a_share_of_a_persons_training_set_is_that_share_and_is_tuned_in_stretches(study):
    protocol = plan_within(boldkit.samples(study[np.arange(12) % 3 < 2], "trial_type"), **USUAL)
    split = protocol.splits[0]
    assert len(protocol.training_part(split, 0.5)) == pytest.approx(len(split.train) / 2, abs=4)
    assert np.count_nonzero(np.diff(tuning_units(protocol.study[split.train]))) == 4


def test_an_own_estimator_gets_trial_estimates_and_no_labels_of_events(study):
    def unlabelled(samples):
        assert not any(event.labels for sample in samples for event in sample.events)
        return samples

    mine = make_pipeline(
        FunctionTransformer(unlabelled), boldkit.features.ResponseFeatures(), LogisticRegression()
    )
    found = boldkit.compare(study[:3], "trial_type", {"mine": mine}, within="participant", jobs=1)
    assert found.scores.query("model == 'mine' and metric == 'accuracy'")["value"].item() > 0.55
