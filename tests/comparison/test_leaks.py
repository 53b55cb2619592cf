"""Nothing about a test fold may reach any model."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import boldkit
from boldkit.core.registry import specs
from boldkit.study import Study
from tests.quick_settings import QUICK

pytestmark = pytest.mark.usefixtures("short_epochs")
PREDICTIVE = [spec.name for spec in specs() if "classification" in spec.tasks]
PEOPLE, COPIES = 64, 3


def compared(scans, models=PREDICTIVE, **options):
    settings = {name: dict(QUICK[name]) for name in models}
    for own in settings.values() if scans[0].regions else ():  # series have regions of their own
        own.pop("n_regions", None)
    results = boldkit.compare(
        Study(scans), "group", models, settings=settings, jobs=1, device="cpu", **options
    )
    assert results.failures.empty
    return results


def at_site_a(scans, models=PREDICTIVE):
    """Site A's people are tested, with covariates and scanners removed as learned from the others."""
    scans = list(scans)
    sites = np.array([scan.labels["site"] for scan in scans])
    cv = [(np.flatnonzero(sites != "A"), np.flatnonzero(sites == "A"))]
    predictions = compared(scans, models, cv=cv, adjust="age", harmonize="scanner").predictions
    return predictions[predictions["fold"] == 1].set_index(["model", "participant_id"])["p_patient"]


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Each person's scans are nearly the same, and their labels have nothing to do with them."""
    folder, rng, rows = tmp_path_factory.mktemp("copies"), np.random.default_rng(0), []
    for person in range(PEOPLE):
        own = rng.uniform(80, 120, (6, 6, 6, 1)) + rng.normal(size=(6, 6, 6, 3)) @ rng.normal(size=(3, 16))
        for copy in range(COPIES):
            values = (own + rng.normal(0, 0.05, own.shape)).astype(np.float32)
            nib.Nifti1Image(values, np.diag([8.0, 8, 8, 1])).to_filename(folder / f"{person}-{copy}.nii")
            group, site = ("control", "patient")[person % 2], "AB"[person // 2 % 2]
            rows.append(
                (f"sub-{person:02}", f"{person}-{copy}.nii", 2, group, site, 20 + person, person // 4 % 2)
            )
    table = pd.DataFrame(rows, columns=["participant_id", "path", "tr", "group", "site", "age", "scanner"])
    table.to_csv(folder / "manifest.tsv", sep="\t", index=False)
    return boldkit.load_study(folder / "manifest.tsv")


@pytest.fixture(scope="module")
def singles(copies):
    return list(copies[: 16 * COPIES : COPIES])


@pytest.fixture(scope="module")
def before(singles):
    return at_site_a(singles)


@pytest.fixture(scope="module")
def relabelled(singles):
    other = {"control": "patient", "patient": "control"}
    return at_site_a(
        replace(scan, labels={**scan.labels, "group": other[scan.labels["group"]]})
        if scan.labels["site"] == "A" and scan.participant_id != "sub-00"
        else scan
        for scan in singles
    )


@pytest.fixture(scope="module")
def rescanned(singles, copies):
    stranger = replace(copies[-1], participant_id="sub-00", name=singles[0].name, labels=singles[0].labels)
    return at_site_a([stranger, *singles[1:]])


@pytest.fixture(scope="module")
def chance_scores(copies):
    scores = compared(copies[np.arange(len(copies)) % COPIES < 2], folds=2).scores
    return scores[scores["metric"] == "balanced_accuracy"].set_index("model")


@pytest.mark.parametrize("model", PREDICTIVE)
def test_a_test_folds_labels_change_none_of_its_predictions(model, before, relabelled):
    pd.testing.assert_series_equal(relabelled[model], before[model], check_exact=True)


@pytest.mark.parametrize("model", PREDICTIVE)
def test_one_test_persons_scan_changes_nobody_elses_prediction(model, before, rescanned):
    pd.testing.assert_series_equal(rescanned[model][1:], before[model][1:], check_exact=True)
    assert (rescanned[model]["sub-00"] == before[model]["sub-00"]) == (model in ("constant", "covariates"))


@pytest.mark.parametrize("geometry", ["parcels", "surface"])
def test_nothing_of_a_test_fold_reaches_a_model_of_series_or_surfaces(geometry, singles, tmp_path):
    form = {"series": True} if geometry == "parcels" else {"surface": "gifti"}
    study = boldkit.load_study(
        boldkit.simulate_study(tmp_path, n_people=17, n_frames=16, voxel_size=24, **form)
    )
    scans = [replace(scan, labels=one.labels) for scan, one in zip(study, singles, strict=False)]
    other = {"control": "patient", "patient": "control"}
    altered = [
        replace(scan, labels={**scan.labels, "group": other[scan.labels["group"]]})
        if scan.labels["site"] == "A"
        else scan
        for scan in [replace(study[16], participant_id="sub-001", labels=scans[0].labels), *scans[1:]]
    ]
    models = [spec.name for spec in specs() if spec.name in PREDICTIVE and geometry in spec.geometries]
    changed = at_site_a(altered, models) != at_site_a(scans, models)
    assert set(changed.index[changed]) == {
        (name, "sub-001") for name in set(models) - {"constant", "covariates"}
    }


@pytest.mark.parametrize("model", PREDICTIVE)
def test_random_labels_on_near_identical_scans_score_at_chance(model, chance_scores):
    assert chance_scores.loc[model, "n"] == PEOPLE
    assert chance_scores.loc[model, "low"] <= 0.5
    assert chance_scores.loc[model, "value"] < 0.7
    assert chance_scores["value"].mean() < 0.56


@pytest.mark.parametrize("model", ["tangent", "roi-svm", "voxel-linear", "covariates"])
def test_a_permutation_is_a_whole_fit_to_the_shuffled_training_labels(model, singles):
    removed = {} if model == "covariates" else {"adjust": "age", "harmonize": "scanner"}
    estimator = boldkit.make_model(model, "classification", **QUICK[model], **removed)
    train, test = Study(singles[:12]), Study(singles[12:])
    shuffled = np.random.default_rng(0).permutation(train.labels["group"])
    found = estimator.refitter(train, test)(shuffled)
    assert found == pytest.approx(estimator.fit(train, shuffled).predict_proba(test), abs=1e-4)


def test_those_scans_would_be_recognised_if_people_were_split(copies):
    scores = compared([replace(scan, participant_id=scan.name) for scan in copies], ["voxel-linear"]).scores
    assert scores.query("model == 'voxel-linear' and metric == 'balanced_accuracy'")["low"].item() > 0.8


def test_a_start_that_has_seen_test_people_is_refused_or_declared(copies, tmp_path):
    start = boldkit.make_model(
        "tff", **{key: value for key, value in QUICK["tff"].items() if key != "epochs"}
    )
    start.fit(copies[:6]).save(tmp_path / "seen")
    other_runs, strangers = copies[1::COPIES][:8], copies[6::COPIES][:8]
    options = {"models": ["tff"], "folds": 2, "init": tmp_path / "seen"}
    with pytest.raises(boldkit.InputError, match="trained on 2 of these people"):
        compared(other_runs, **options)
    compared(other_runs, **options, allow_seen=True, out=tmp_path / "allowed")
    compared(strangers, **options, out=tmp_path / "clean")
    assert "was trained on 2 of the test people" in (tmp_path / "allowed/report.html").read_text()
    assert "Caution" not in (tmp_path / "clean/report.html").read_text()
