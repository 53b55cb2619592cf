"""A model for each person, and other runs of the training people."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import boldkit
from benchmarks import task_data
from benchmarks.false_alarms import outcome, samples_of
from benchmarks.null_designs import DESIGNS
from benchmarks.trials import separate_accuracy
from boldkit.comparison.within import plan_within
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
