from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import boldkit
from boldkit.core import registry
from boldkit.errors import InputError
from boldkit.loading import as_study
from boldkit.models.best import stack, suited
from boldkit.models.region_networks import STGCN

pytestmark = pytest.mark.filterwarnings("ignore:.*repetition time")
AFFINE = np.diag([4.0, 4, 4, 1])


def events_of(runs, length):
    return [
        replace(run, start=start, stop=start + length, onset=float(start))
        for run in as_study(runs)
        for start in range(0, run.n_frames, length)
    ]


def test_the_stack_joins_what_complements_and_drops_what_says_nothing():
    first, second, noise = np.random.default_rng(0).normal(size=(3, 300, 1))
    weights, _ = stack([noise, 2 * first, 2 * second], (first + second)[:, 0])
    assert weights.tolist() == [0, 0.5, 0.5]
    targets = (first[:, 0] + second[:, 0] > 0).astype(int)
    weights, _ = stack([0.01 * noise * [-1, 1], first * [-1, 1]], targets)
    assert weights[1] > 0.7


def test_a_rhythm_is_found_by_the_spectrum_and_the_bundle_says_so(tmp_path):
    rng = np.random.default_rng(0)
    series, level = rng.normal(size=(50, 80, 5)), rng.uniform(0, 1, 50)
    series[:, 1:, 2] += level[:, None] * series[:, :-1, 2]
    study = as_study(list(series))
    # tff-linear is left out, since it would read the rise in amplitude that comes with the rhythm.
    members = [name for name in suited(study) if name != "tff-linear"]
    model = boldkit.make_model("best", "regression", members=members).fit(study[:40], level[:40])
    model.save(tmp_path)
    assert r2_score(level[40:], model.predict(study[40:])) > 0.4
    assert np.array_equal(boldkit.load(tmp_path).predict(study[40:]), model.predict(study[40:]))
    members = pd.read_csv(tmp_path / "members.tsv", sep="\t", index_col="member")
    assert members["weight"].idxmax() == members["inner_loss"].idxmin() == "spectrum"


@pytest.mark.parametrize("form", ["images", "series"])
def test_events_are_told_by_their_responses(form):
    rng, kinds = np.random.default_rng(0), np.arange(36) % 3
    frames = 100 + rng.normal(size=(144, 27)) + rng.normal(size=(3, 27))[kinds.repeat(4)]
    runs = np.split(frames.astype(np.float32), 3)
    if form == "images":
        runs = [nib.Nifti1Image(run.T.reshape(3, 3, 3, -1), AFFINE) for run in runs]
    events = events_of(runs, 4)
    model = boldkit.make_model("best", "classification").fit(events[:24], kinds[:24])
    assert model.stack_["member"][0] == {"images": "frames", "series": "response"}[form]
    assert model.score(events[24:], kinds[24:]) == 1
    with pytest.raises(InputError, match="fitted on events"):
        model.predict(runs)


def test_events_that_differ_only_in_their_order_of_frames_are_told_apart(tmp_path):
    rng, kinds = np.random.default_rng(0), np.arange(48) % 2
    course = np.where(kinds[:, None], [1, 1, -1, -1], [-1, -1, 1, 1]).reshape(-1, 1)
    events = events_of(np.split(rng.normal(size=(192, 9)) + course * rng.normal(size=9), 4), 4)
    model = boldkit.make_model("best", "classification").fit(events[:36], kinds[:36])
    assert max(model.weights_, key=model.weights_.get) == "window"
    assert model.score(events[36:], kinds[36:]) == 1


@pytest.mark.parametrize("member", ["tff-linear", "tff"])
def test_a_model_as_a_member_is_stored_and_explained(member, tmp_path):
    series, y = np.random.default_rng(0).normal(size=(30, 40, 5)), np.arange(30) % 2
    series[y == 1, :, 2] *= 2
    study = as_study(list(series))
    model = boldkit.make_model("best", "classification", members=[member, "lagged"]).fit(study[:20], y[:20])
    model.save(tmp_path)
    opened = boldkit.load(tmp_path)
    assert opened.score(study[20:], y[20:]) > 0.8
    np.testing.assert_allclose(opened.predict_proba(study[20:]), model.predict_proba(study[20:]), atol=1e-3)
    assert opened.explain(study[20:]).regions["importance"].idxmax() == 2


def test_3d_images_need_no_time_and_a_member_that_does_is_refused():
    rng = np.random.default_rng(0)
    volumes, ages = rng.normal(100, 2, (40, 6, 6, 6)), rng.uniform(20, 80, 40)
    volumes[:, :3, :3, :3] -= ages[:, None, None, None] / 10
    study = as_study([nib.Nifti1Image(volume.astype(np.float32), AFFINE) for volume in volumes])
    model = boldkit.make_model("best", "regression").fit(study[:30], ages[:30])
    assert model.score(study[30:], ages[30:]) > 0.8
    with pytest.raises(InputError, match=r"no member 'tangent' for these 3D images.*voxels"):
        model.set_params(members="tangent").fit(study, ages)


def test_any_registered_model_joins_on_request_and_is_weighed_on_samples_that_it_left_out(tmp_path):
    series, y = np.random.default_rng(0).normal(size=(40, 40, 12)), np.arange(40) % 2
    best = boldkit.make_model("best", "classification", members=["roi-svm", "spectrum"])
    losses = pd.DataFrame(best.fit(list(series), y).stack_).set_index("member")["inner_loss"]
    assert losses["roi-svm"] > 0.6  # on its own training samples, it would be near 0
    series[y == 1, :, 1] += series[y == 1, :, 0]
    best.set_params(members=["roi-svm", "lagged"]).fit(list(series[:30]), y[:30]).save(tmp_path)
    assert max(best.weights_, key=best.weights_.get) == "roi-svm"
    assert boldkit.load(tmp_path).score(list(series[30:]), y[30:]) > 0.85


def test_a_network_joins_with_the_stacks_regions_and_confounds(monkeypatch):
    series = as_study(list(np.random.default_rng(0).normal(size=(8, 12, 4))))
    study = [replace(scan, labels={"age": str(20 + place**2)}) for place, scan in enumerate(series)]
    brief = boldkit.ModelSpec("brief", STGCN, "a graph network", fixed={"epochs": 1, "batch_size": 2})
    monkeypatch.setitem(registry._SPECS, "brief", brief)
    best = boldkit.make_model("best", "regression", members="brief", adjust="age").fit(
        study, np.arange(8) % 3
    )
    assert best.members_["brief"].model_.scan_adjustment_.parts["mean"].confounds.columns == ["age"]
