"""The default preset finds each kind of effect without being told which is there."""

import nibabel as nib
import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import boldkit
from boldkit.files import read_json
from boldkit.loading import as_study
from boldkit.sampling import labelled
from boldkit.simulate.person import CENTRES_MM

SMALL = {"width": 16, "window": 12, "batch_size": 2, "stage1_epochs": 1, "stage2_epochs": 1, "epochs": 1}


@pytest.mark.parametrize("effect", ["anatomy", "amplitude", "coupling"])
@pytest.mark.parametrize("linear", [False, True])
def test_a_planted_effect_is_found_and_located(make_cohort, effect, linear):
    study, y = make_cohort(effect, 44)
    name, settings = ("tff-linear", {"width": 16, "window": 12}) if linear else ("tff", SMALL)
    model = boldkit.make_model(name, "classification", **settings).fit(study[:28], y[:28])
    assert roc_auc_score(y[28:], model.predict_proba(study[28:])[:, 1]) > 0.9
    reads_anatomy = "anatomy" in model.features_.maps if linear else model.settings_["reads_anatomy"]
    assert reads_anatomy == (effect == "anatomy")
    importance = model.explain(study[28:36]).image.get_fdata()
    x, y, z = np.unravel_index(importance.argmax(), importance.shape)
    assert max(x, y, z) < 2 or (effect == "coupling" and x >= 4 and y >= 5 and z >= 3)


def test_which_region_leads_is_found_in_series_where_connectivity_is_blind(tmp_path):
    design = {"n_people": 100, "effect": "lead", "series": True}
    study = boldkit.load_study(boldkit.simulate_study(tmp_path, **design))
    y = study.labels["group"]

    def auc(name, **settings):
        model = boldkit.make_model(name, "classification", **settings).fit(study[:40], y[:40])
        return model, roc_auc_score(y[40:], model.predict_proba(study[40:])[:, 1])

    model, found = auc("tff", width=32, stage2_epochs=2, epochs=2)
    assert found > 0.9
    assert auc("best", members="lagged")[1] > 0.9
    assert auc("tangent")[1] < 0.7
    strongest = model.explain(study[40:52]).regions.nlargest(2, "importance").index
    assert sorted(CENTRES_MM[strongest].tolist()) == sorted(read_json(tmp_path / "truth.json")["centers_mm"])
    assert model.transform(study[40:42]).shape[0] == 2


def test_no_effect_gives_no_confidence(make_cohort):
    study, y = make_cohort("none", 44)
    model = boldkit.TFFClassifier(**SMALL).fit(study[:28], y[:28])
    assert not model.settings_["reads_anatomy"]
    assert np.abs(model.predict_proba(study[28:]) - 0.5).mean() < 0.15


@pytest.mark.parametrize("loss", ["mse", "l1"])
def test_regression_is_in_the_targets_units(make_cohort, loss):
    study, y = make_cohort("coupling", 36)
    age = 30.0 + 40 * y
    model = boldkit.TFFRegressor(loss=loss, **SMALL).fit(study[:24], age[:24])
    assert r2_score(age[24:], model.predict(study[24:])) > 0.6


def test_the_network_itself_learns_without_a_closed_form_head(make_cohort):
    study, y = make_cohort("anatomy", 44, frames=8)
    settings = {"width": 16, "window": 4, "epochs": 6, "readout": "summary", "anatomy": "network"}
    model = boldkit.TFFClassifier(pretrain=False, **settings).fit(study[:28], y[:28])
    assert model.finetuned_
    assert roc_auc_score(y[28:], model.predict_proba(study[28:])[:, 1]) > 0.9


def test_3d_images_are_pre_trained_by_stage_1_alone(make_cohort):
    study, y = make_cohort("anatomy", 44, frames=1)
    model = boldkit.TFFClassifier(width=16, stage1_epochs=1, epochs=1).fit(study[:28], y[:28])
    assert list(model.history_) == ["Stage 1", "Fine-tuning"]
    assert roc_auc_score(y[28:], model.predict_proba(study[28:])[:, 1]) > 0.9


def test_real_objects_are_told_apart_in_unseen_runs(real_data, tmp_path):
    samples = labelled(boldkit.load_study(real_data / "haxby/scans.tsv", out=tmp_path), "trial_type")
    y, runs = np.asarray(samples.y), np.unique([scan.name for scan in samples.study], return_inverse=True)[1]
    model = boldkit.TFFClassifier(stage2_epochs=2, epochs=2).fit(samples.study[runs < 9], y[runs < 9])
    assert model.score(samples.study[runs >= 9], y[runs >= 9]) > 0.45  # chance is 0.125


def test_gains_that_saw_the_labels_do_not_flatter_the_held_out_outputs():
    maps, y = np.random.default_rng(0).normal(size=(160, 10, 10, 10)), np.arange(160) % 2
    study = as_study([nib.Nifti1Image(one.astype("f"), np.diag([8.0, 8, 8, 1])) for one in maps])
    model = boldkit.TFFClassifier(focus=2, epochs=0, stage1_epochs=0, stage2_epochs=0, validation_share=0)
    assert np.mean(model.fit_held_out(study[:60], y[:60]).argmax(axis=1) == y[:60]) < 0.7
    assert np.abs(model.predict_proba(study[60:]) - 0.5).mean() < 0.15
