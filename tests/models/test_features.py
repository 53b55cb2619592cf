import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import boldkit
from boldkit.errors import BoldkitWarning, InputError
from boldkit.features.learned import independent_maps, learn_parcels
from boldkit.geometry import Atlas, Parcels, Volume
from boldkit.linear.connectomes import edges, standardised
from boldkit.linear.tangent_space import shrunk, tangent_vectors, whitener
from boldkit.loading import as_study

AFFINE = np.diag([4.0, 4.0, 4.0, 1.0])
LABELS = np.int16([7, 3, 40, 12]).repeat(2)[:, None, None] * np.ones((8, 4, 4), dtype=np.int16)


def painted(rng, frames=40, noise=0.2):
    series = rng.laplace(size=(LABELS.max() + 1, frames))
    values = 100 + series[LABELS] + noise * rng.normal(size=(*LABELS.shape, frames))
    return nib.Nifti1Image(values.astype(np.float32), AFFINE)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    return as_study([painted(rng) for _ in range(8)])


def test_tangent_features_are_nilearns():
    rng = np.random.default_rng(0)
    mixing = np.eye(8) + rng.normal(0, 0.4, (8, 8))
    series = [
        standardised(rng.normal(size=(60, 8)) @ (mixing + rng.normal(0, 0.1, (8, 8)))) for _ in range(20)
    ]
    matrices = [shrunk(one) for one in series]
    found = np.array(list(tangent_vectors(matrices, whitener(matrices, True))))
    expected = ConnectivityMeasure(kind="tangent", standardize=False).fit_transform(series)
    assert found == pytest.approx(np.array([edges(matrix) for matrix in expected]), abs=5e-3)


def test_each_label_is_a_column_even_where_the_scan_lacks_it(study):
    wider = np.concatenate([LABELS, np.full((2, 4, 4), 5, dtype=np.int16)])
    regions = Parcels.of(study, Atlas.read(nib.Nifti1Image(wider, AFFINE)))
    with pytest.warns(BoldkitWarning, match="1 of 5 regions are empty"):
        assert regions.check(study) == {"5": 8}
    series, signal = next(regions.series(study)), study[0].signal()
    means = [signal[:, LABELS.flat[study[0].voxels] == label].mean(axis=1) for label in (3, 7, 12, 40)]
    assert regions.labels == ("3", "5", "7", "12", "40")
    assert not series[:, 1].any()
    assert series[:, [0, 2, 3, 4]] == pytest.approx(standardised(np.column_stack(means)), abs=1e-3)


def test_an_atlas_on_a_finer_flipped_grid_gives_the_same_series(study):
    fine = LABELS.repeat(2, 0).repeat(2, 1).repeat(2, 2)[::-1]
    affine = nib.affines.from_matvec(np.diag([-2.0, 2, 2]), [29, -1, -1])
    atlases = nib.Nifti1Image(LABELS, AFFINE), nib.Nifti1Image(fine, affine)
    plain, other = (next(Parcels.of(study, Atlas.read(atlas)).series(study)) for atlas in atlases)
    assert np.array_equal(plain, other)


@pytest.mark.parametrize(
    ("values", "shift", "message"),
    [(LABELS * 0.37, 0, "labels"), (LABELS * 0, 0, "0 regions"), (LABELS * 1.0, 500, "registered")],
)
def test_an_unusable_atlas_is_refused(study, values, shift, message):
    atlas = nib.Nifti1Image(values, nib.affines.from_matvec(AFFINE[:3, :3], [shift, 0, 0]))
    with pytest.raises(InputError, match=message):
        boldkit.make_model("tangent", "classification", atlas=atlas).fit(study, [0, 1] * 4)


def test_the_atlas_travels_in_the_bundle(study, tmp_path):
    path = tmp_path / "atlas.nii.gz"
    nib.Nifti1Image(LABELS, AFFINE).to_filename(path)
    model = boldkit.make_model("tangent", "classification", atlas=path).fit(study, [0, 1] * 4)
    model.save(tmp_path / "model")
    path.unlink()
    loaded = boldkit.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(study), model.predict_proba(study))
    assert clone(loaded).fit(study, [0, 1] * 4).regions_.labels == ("3", "7", "12", "40")


def test_series_are_joined_by_label_and_unnamed_ones_must_be_alike():
    rng = np.random.default_rng(0)
    tables = [pd.DataFrame(rng.normal(size=(30, 5)), columns=list("abcde")) for _ in range(8)]
    model = boldkit.make_model("roi-svm", "classification").fit(tables, [0, 1] * 4)
    shuffled = [table[list("ecabd")] for table in tables]
    assert model.predict_proba(shuffled) == pytest.approx(model.predict_proba(tables))
    model.fit([table.to_numpy() for table in tables], [0, 1] * 4)
    with pytest.raises(InputError, match="has 4 regions"):
        model.predict([tables[0].to_numpy()[:, 1:]])


def test_learned_parcels_and_components_are_the_planted_ones(study):
    space = Volume.learn(study)
    planted = LABELS.flat[space.voxels]
    assert adjusted_rand_score(planted, learn_parcels(study, space, 4).volume.flat[space.voxels]) == 1
    maps = independent_maps(study, space, 4, seed=0)
    for label in set(planted):
        fitted = maps.T @ np.linalg.lstsq(maps.T, planted == label, rcond=None)[0]
        assert np.corrcoef(fitted, planted == label)[0, 1] > 0.99
