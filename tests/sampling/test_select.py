"""Choosing events by their columns."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import boldkit
from benchmarks import task_data
from boldkit import InputError
from boldkit.models.identity import study_identity
from boldkit.sampling.trials import trial_patterns

VISUAL = {"modality": "visual"}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    runs = task_data.simulate(0, effect=2, shape=(2, 3, 36))
    more = {"modality": ["visual", "auditory"] * 18, "sex": ["F", "F", "M"] * 12}
    task_data.write(
        [replace(run, events=run.events.assign(**more)) for run in runs],
        folder := tmp_path_factory.mktemp("task"),
    )
    table = pd.read_csv(folder / "scans.tsv", sep="\t")
    table.assign(sex=["F"] * 3 + ["M"] * 3).to_csv(folder / "scans.tsv", sep="\t", index=False)
    return folder / "scans.tsv"


@pytest.mark.parametrize("form", ["raw", "prepared", "prepared with it", "loaded", "cut"])
def test_unselected_events_are_no_samples_and_stay_in_the_model(manifest, tmp_path, form):
    every, options = boldkit.samples(manifest, "trial_type"), {"select": VISUAL}
    data = {"raw": manifest, "loaded": boldkit.load_study(manifest), "cut": every.study}.get(form, tmp_path)
    if form.startswith("prepared"):
        boldkit.prepare(manifest, tmp_path, **options if form != "prepared" else {})
        options = options if form == "prepared" else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        chosen = boldkit.samples(data, "trial_type", **options)
    assert not [one for one in caught if "Left out" in str(one.message)] and not chosen.study.excluded
    assert chosen.study.labels["modality"].tolist() == ["visual"] * 108
    patterns = [trial_patterns(one.study, lambda run: run.normalised()) for one in (chosen, every)]
    np.testing.assert_allclose(patterns[0], patterns[1][::2], atol=1e-5)


def test_train_on_one_condition_and_test_on_another(manifest, tmp_path):
    model = boldkit.fit("best", manifest, tmp_path, target="trial_type", select=VISUAL | {"run": [1, 2]})
    other = {"modality": "auditory", "run": 3}
    found = boldkit.evaluate(model, manifest, select=other)
    assert len(found.predictions) == len(boldkit.predict(model, manifest, select=other)) == 36
    assert found.scores.query("metric == 'balanced_accuracy'")["value"].iloc[0] > 0.6
    with pytest.raises(InputError, match="was trained on"):
        boldkit.evaluate(model, manifest, select={"modality": "auditory"})


def test_a_selection_is_part_of_a_studys_identity(manifest):
    studies = (boldkit.load_study(manifest, select=one) for one in (None, VISUAL, {"modality": "auditory"}))
    assert len({str(study_identity(study)) for study in studies}) == 3


def test_a_column_of_both_needs_a_prefix(manifest):
    with pytest.raises(InputError, match=r"both the participants' labels and the events"):
        boldkit.load_study(manifest, select={"sex": "F"})
    assert len(boldkit.samples(manifest, "trial_type", select={"events.sex": "F"})) == 6 * 24
    assert len(boldkit.samples(manifest, "trial_type", select={"participants.sex": "F"})) == 3 * 36


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"modality": "smell"}, "No event .* There are: auditory, visual"),
        ({"modalty": "visual"}, "mean modality"),
    ],
)
def test_a_selection_that_matches_nothing_says_what_there_is(manifest, select, message):
    with pytest.raises(InputError, match=message):
        boldkit.load_study(manifest, select=select)
