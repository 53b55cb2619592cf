import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine

import boldkit
from boldkit.linear.patterns import Pattern
from boldkit.linear.ridge import fit_ridge
from boldkit.loading import as_study

pytestmark = pytest.mark.filterwarnings("ignore:.*repetition time")
AFFINE = nib.affines.from_matvec(np.diag([-8.0, 8, 8]), [40, -20, 4])
LABELS = np.int16([[7, 3, 40], [12, 5, 9]]).repeat(3, 0).repeat(3, 1)[..., None].repeat(3, 2)
GROUPS = np.arange(24) % 2


def cohort(effect):
    """Region 40 is louder or brighter in group 1, or coupled to region 12."""
    rng, images = np.random.default_rng(0), []
    for group in GROUPS:
        series = rng.laplace(size=(41, 60))
        series[40] = (
            {
                "amplitude": 2.5 * series[40],
                "coupling": 0.5 * series[40] + 0.87 * series[12],
                "anatomy": series[40] + 10,
            }[effect]
            if group
            else series[40]
        )
        values = 100 + series[LABELS] + 0.3 * rng.normal(size=(*LABELS.shape, 60))
        images.append(nib.Nifti1Image(values.astype(np.float32), AFFINE))
    return as_study(images)


@pytest.fixture(scope="module")
def cohorts():
    return {effect: cohort(effect) for effect in ("amplitude", "coupling", "anatomy")}


def peak(image):
    """By way of millimetres, as a position in LABELS."""
    world = apply_affine(image.affine, np.unravel_index(image.get_fdata().argmax(), image.shape))
    return tuple(np.round(apply_affine(np.linalg.inv(AFFINE), world)).astype(int))


@pytest.mark.parametrize(
    ("name", "effect", "settings"),
    [
        ("tangent", "coupling", {"n_regions": 6}),
        ("tangent", "amplitude", {"n_regions": 6}),
        ("roi-svm", "coupling", {"n_regions": 6, "kernel": "rbf"}),
        ("ica-svm", "coupling", {"n_components": 6}),
        ("dmfa-svm", "coupling", {"n_factors": 6, "epochs": 1}),
        ("voxel-linear", "amplitude", {}),
        ("mean-image", "anatomy", {}),
        ("best", "coupling", {"n_regions": 6}),
        ("best", "anatomy", {"n_regions": 6}),
    ],
)
def test_a_loaded_models_map_of_one_new_scan_peaks_at_the_effect(name, effect, settings, cohorts, tmp_path):
    study = cohorts[effect]
    boldkit.make_model(name, "classification", **settings).fit(study[1:], GROUPS[1:]).save(tmp_path)
    image = boldkit.load(tmp_path).explain(study[:1]).image
    assert image.get_fdata().min() >= 0
    assert LABELS[peak(image)] in ({40, 12} if effect == "coupling" else {40})


def test_an_edge_between_factors_counts_by_the_signal_that_they_hold(cohorts):
    study = cohorts["coupling"]
    model = boldkit.make_model("dmfa-svm", "classification", n_factors=12, epochs=1).fit(study, GROUPS)
    heights = model.features_.dmfa_.components_img_.get_fdata().max(axis=(0, 1, 2))
    amplitudes = np.vstack(model.features_.dmfa_.transform(study)).std(axis=0) * heights
    shown = model.features_._to_brain(np.ones(66), study).regions["importance"]
    assert np.corrcoef(shown, amplitudes)[0, 1] > 0.95


def test_an_atlas_names_the_edge_and_the_map_peaks_at_a_centre_on_the_scans_grid(cohorts):
    fine = LABELS.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    atlas = nib.Nifti1Image(fine, AFFINE @ nib.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3))
    model = boldkit.make_model("tangent", "regression", atlas=atlas).fit(cohorts["coupling"], GROUPS * 1.0)
    found = model.explain(cohorts["coupling"])
    assert found.edges.nlargest(1, "importance")[["region", "other"]].values.tolist() == [["12", "40"]]
    assert found.image.shape == LABELS.shape
    assert peak(found.image) in [(1, 7, 1), (4, 1, 1)]
    centre = found.regions.set_index("region").loc["40", ["x", "y", "z"]]
    assert centre.tolist() == pytest.approx(apply_affine(AFFINE, (1, 7, 1)))


@pytest.mark.parametrize("header", [None, ["9", "3", "12", "7", "40", "5"]])
def test_series_are_drawn_on_their_atlas_by_name_or_else_in_its_order(header):
    series = np.random.default_rng(0).normal(size=(24, 40, 6))
    series[GROUPS == 1, :, 4] *= 3
    scans = as_study([pd.DataFrame(one, columns=header) if header else one for one in series])
    model = boldkit.make_model("tangent", "classification")
    assert model.fit(scans, GROUPS).explain(scans).image is None
    image = model.set_params(atlas=nib.Nifti1Image(LABELS, AFFINE)).fit(scans, GROUPS).explain(scans).image
    assert LABELS[peak(image)] == (40 if header else 12)


def test_an_atlas_that_is_not_the_series_own_gives_no_map():
    scans = as_study(list(np.random.default_rng(0).normal(size=(24, 40, 5))))
    model = boldkit.make_model("tangent", "classification", atlas=nib.Nifti1Image(LABELS, AFFINE))
    with pytest.warns(boldkit.BoldkitWarning, match="5 columns are not the atlas's 6 labels"):
        assert model.fit(scans, GROUPS).explain(scans).image is None


def test_a_feature_that_only_cancels_noise_has_a_weight_but_no_pattern():
    signal, noise = np.random.default_rng(0).normal(size=(2, 400))
    features = np.column_stack([signal + noise, noise])
    head = fit_ridge(features, signal, np.arange(400)).head
    outputs = head.outputs(features)
    assert head.weights[:, 0] == pytest.approx([1, -1], abs=0.01)
    assert Pattern.learn(features, outputs).strength(outputs) == pytest.approx([1, 0], abs=0.1)
