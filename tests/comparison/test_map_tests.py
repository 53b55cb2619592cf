"""p-values over a whole map, where regions are said to lie, and what must not drive a map."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import boldkit
from benchmarks.map_tests import outcome, simulated
from boldkit.explaining.reliance import IGNORES, reliance_rows
from boldkit.geometry import Atlas
from boldkit.geometry.places import places_of
from boldkit.report.brain import Slices
from boldkit.scoring.association import Association
from boldkit.scoring.tables import Scored
from tests.tff.conftest import cohort

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
TESTED = {"explain": True, "permutations": 19, "folds": 2, "jobs": 1}


def test_effects_are_cohens_d_and_pearsons_r():
    rng, y = np.random.default_rng(0), np.arange(30) % 3 == 0
    values, ages = rng.normal(size=(30, 4)), rng.normal(size=30)
    association = Association.of(values.copy(), np.zeros(30))
    of_classes, of_ages = association.effects(y.astype(int), 1), association.effects(ages, None)
    t = stats.ttest_ind(values[y], values[~y]).statistic
    np.testing.assert_allclose(of_classes.size, t * np.sqrt(1 / 10 + 1 / 20))
    np.testing.assert_allclose(of_classes.difference, values[y].mean(axis=0) - values[~y].mean(axis=0))
    np.testing.assert_allclose(of_ages.size, np.corrcoef(ages, values.T)[0, 1:])
    assert association.largest([ages]) == pytest.approx(of_ages.explained.max())


def test_samples_that_share_a_target_are_tested_by_their_mean_and_keep_their_own_effect():
    rng, groups = np.random.default_rng(0), np.arange(36) // 3
    values, ages = rng.normal(size=(36, 4)), rng.normal(size=12)
    effects = Association.of(values.copy(), np.zeros(36), groups).effects(ages[groups], None)
    means = values.reshape(12, 3, 4).mean(axis=1)
    np.testing.assert_allclose(effects.explained, np.corrcoef(ages, means.T)[0, 1:] ** 2)
    np.testing.assert_allclose(effects.size, np.corrcoef(ages[groups], values.T)[0, 1:])


def test_edges_that_twins_share_do_not_hide_a_planted_region():
    found, others = np.sum([outcome("twins", "region", seed) for seed in range(20)], axis=0)
    assert found >= 18 and others <= 4


def test_a_planted_edge_is_significant_and_no_other_and_networks_are_summed(tmp_path):
    labels = np.arange(1, 31, dtype=np.int16).reshape(5, 3, 2)
    nib.Nifti1Image(labels, np.diag([20.0, 20, 20, 1])).to_filename(tmp_path / "atlas.nii.gz")
    table = {"index": range(1, 31), "name": [f"r{n}" for n in range(30)], "network": ["a"] * 10 + ["b"] * 20}
    pd.DataFrame(table).to_csv(tmp_path / "atlas.tsv", sep="\t", index=False)
    study, out = simulated("people", "edge", 1), tmp_path / "out"
    boldkit.compare(study, "group", ["tangent"], out, atlas=tmp_path / "atlas.nii.gz", **TESTED)
    found = boldkit.load_comparison(out).maps["tangent"]
    ((*ends, difference),) = found.edges.query("p_adjusted <= 0.05")[["region", "other", "difference"]].values
    assert ends == ["r0", "r1"] and difference == pytest.approx(0.2, abs=0.06)
    significant = found.regions.query("p_adjusted <= 0.05")
    assert set(significant["region"]) == {"r0", "r1"} and set(significant["measure"]) == {"connectivity"}
    assert pd.read_csv(out / "maps/tangent/networks.tsv", sep="\t")["significant"].tolist() == [2, 0]
    assert np.flatnonzero(found.p_adjusted.get_fdata() < 0.051).tolist() == [0, 1]
    assert "goes with the connectivity of 1 of 435 edges" in (out / "report.html").read_text()
    assert (out / "figures/significant-map-tangent.svg").exists()
    atlas = {"atlas": tmp_path / "atlas.nii.gz"}
    boldkit.fit("tangent", study, tmp_path / "model", target="group", parameters=atlas)
    assert list(boldkit.load(tmp_path / "model").get_atlas().networks.values()) == table["network"]


def test_planted_voxels_are_significant_unless_a_covariate_explains_them():
    study, y = cohort("anatomy", 40, frames=12)
    ages = 40 + 20 * y + np.random.default_rng(0).normal(0, 12, 40)

    def significant(target, **options):
        labels = [
            {"group": str(label), "age": str(age), "kind": str(level)}
            for label, age, level in zip(target, ages, y, strict=True)
        ]
        scans = [replace(scan, labels=own) for scan, own in zip(study, labels, strict=True)]
        found = boldkit.compare(scans, "group", ["voxel-linear"], **TESTED, **options).maps["voxel-linear"]
        return found.p_adjusted.get_fdata() < 0.051, found.regions

    voxels, peaks = significant(y)
    assert voxels[:2, :2, :2].all() and peaks.loc[0, "measure"] == "mean image"
    mostly = np.where(np.arange(40) < 6, 1 - y, y)
    assert significant(mostly)[0].any() and not significant(mostly, adjust="kind")[0].any()


@pytest.mark.parametrize(
    ("code", "x", "voxel_size", "is_drawn"),
    [("mni", 0, 0, True), ("mni", 0, 6, True), ("aligned", 0, 0, False), ("mni", 120, 0, False)],
)
def test_a_small_region_is_drawn_on_anatomy_if_its_header_says_mni(code, x, voxel_size, is_drawn, tmp_path):
    affine, images = nib.affines.from_matvec(3 * np.eye(3), [x, -60, 24]), []
    for values in np.random.default_rng(0).normal(size=(8, 4, 4, 4)):
        images.append(nib.Nifti1Image(values.astype("f"), affine))
        images[-1].set_sform(affine, code)
    boldkit.load_study(images, out=tmp_path / "study", voxel_size=voxel_size)
    study = boldkit.load_study(tmp_path / "study")
    boldkit.make_model("voxel-linear", "classification").fit(study, np.arange(8) % 2).save(tmp_path / "model")
    found = boldkit.load(tmp_path / "model").explain(study).image
    assert found.header["sform_code"] == nib.nifti1.xform_codes[code]
    assert Slices.through([found], found).is_template == is_drawn


def test_a_regions_coordinates_lie_inside_each_of_its_parts():
    volume = np.zeros((21, 9, 3), np.int16)
    volume[[1, 2, 18, 19], 1:3] = 1  # a part in each hemisphere
    volume[3:8, 4:9], volume[4:7, 5:8] = 2, 0  # a ring
    affine = nib.affines.from_matvec(4 * np.eye(3), [-40, 0, 0])
    atlas = Atlas.read(nib.Nifti1Image(volume, affine))
    places = places_of(atlas.space, atlas).to_numpy()
    assert atlas.at(places[:, :3]).tolist() == [1, 2] and atlas.at(places[:1, 3:]) == 1
    assert places[0, 0] < 0 < places[0, 3] and np.isnan(places[1, 3])


@pytest.mark.parametrize("name", ["tangent", "roi-svm"])
def test_a_region_that_patients_lack_drives_neither_a_model_nor_its_map(name):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    series = rng.normal(size=(120, 80, 20)) + rng.normal(size=(120, 80, 1))
    series[(y == 1) & (rng.random(120) < 0.5), :, 7] = 0
    study = boldkit.load_study(list(series), tr=2.0)
    model = boldkit.make_model(name, "classification").fit(study[:60], y[:60])
    lacks = ~series[60:, 0, 7].astype(bool)
    assert abs(np.corrcoef(model.predict_proba(study[60:])[:, 1], lacks)[0, 1]) < 0.35
    assert model.explain(study[60:]).regions["importance"].argmax() != 7


def test_no_drop_exceeds_the_margin_and_what_changes_nothing_is_no_finding():
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    intact = 1 / (1 + np.exp(-(2 * y - 1) - rng.normal(size=100)))
    outputs = {"intact": intact, "frozen": 1 - intact, "shuffled": intact}
    scored = Scored(y, np.arange(100), {name: np.c_[1 - p, p][None] for name, p in outputs.items()})
    frozen, shuffled = reliance_rows(scored, 0)
    assert frozen["drop"] == pytest.approx(frozen["intact"] - 0.5) and frozen["high"] <= 0.5
    assert shuffled["verdict"] == IGNORES


def test_the_report_has_a_menu_demographics_and_no_model_called_best_in_a_sentence(tmp_path):
    series = np.random.default_rng(0).normal(size=(48, 60, 6))
    series[1::2, :, 0] *= 2
    study = boldkit.load_study(list(series), labels={"group": np.arange(48) % 2}, tr=2.0)
    labels = [{"age": str(20 + n % 2 * 10), "sex": "fm"[n < 4], "site": "ab"[n // 24]} for n in range(48)]
    scans = [replace(scan, labels={**scan.labels, **own}) for scan, own in zip(study, labels, strict=True)]
    settings = {"best": {"members": "spectrum"}}
    rows = boldkit.compare(scans, "group", ["best"], tmp_path, settings=settings, folds=2, jobs=1).summary[
        "demographics"
    ]
    assert rows[1] == {"site": "all", "group": "1", "people": 24, "age": "30 ± 0", "sex": "f: 22, m: 2"}
    assert len(rows) == 6
    page = (tmp_path / "report.html").read_text()
    assert "A stack of linear models predicts group" in page and "<td>sensitivity</td>" in page
    assert page.count('<a href="#part-') == page.count('<section id="part-') == page.count("<details>")
