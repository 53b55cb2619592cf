import json

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ScalarAxis, SeriesAxis
from nilearn import datasets, maskers, surface

import boldkit
from boldkit.geometry import Atlas, Parcels, learn_dense
from boldkit.geometry.map_files import read_map, write_map
from boldkit.loading import load_study
from boldkit.study.mesh import Mesh, fsaverage
from boldkit.workflows.check import check
from tests.scan_files import AFFINE, save, told

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
VALUES = np.random.default_rng(0).normal(100, 1, (12, 48)).astype(np.float32)
VALUES[:, [0, 1, 20]] = 0  # the medial wall
LEFT, RIGHT = (BrainModelAxis.from_mask(np.ones(20), side) for side in ("CortexLeft", "CortexRight"))
AXIS = LEFT + RIGHT + BrainModelAxis.from_mask(np.ones((2, 2, 2)), "ThalamusLeft", AFFINE)


def cifti(path, columns=slice(None), rows=None, values=VALUES, axis=AXIS):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Cifti2Image(values[:, columns], (rows or SeriesAxis(0, 0.8, 12), axis[columns])).to_filename(path)
    return path


def gifti(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row) for row in values]).to_filename(path)
    return path


def pair(folder, name="sub-01_task-a_hemi-{}_space-fsLR_bold.func.gii"):
    gifti(folder / name.format("R"), VALUES[:, 20:40])
    return gifti(folder / name.format("L"), VALUES[:, :20])


def test_the_order_of_structures_and_the_medial_wall_make_no_difference(tmp_path):
    (whole,) = load_study(cifti(tmp_path / "a.dtseries.nii"), detrend=False)
    (turned,) = load_study(cifti(tmp_path / "b.dtseries.nii", np.r_[40:48, 21:40, 2:20]), detrend=False)
    assert whole.tr == 0.8 and whole.fingerprint == turned.fingerprint
    assert turned.signal() == pytest.approx(VALUES[:, VALUES[0] > 0], abs=0.01)
    (hemispheres,) = load_study(pair(tmp_path), detrend=False)
    np.testing.assert_array_equal(hemispheres.signal(), whole.signal()[:, :37])


def test_the_real_run_gives_nilearns_region_series_from_gifti_and_from_cifti(real_data):
    folder = real_data / "surface"
    runs, labels = (sorted(folder.glob(pattern)) for pattern in ("*.func.gii", "*.label.gii"))
    run, atlas = (
        surface.SurfaceImage(
            datasets.load_fsaverage()["pial"], dict(zip(("left", "right"), files, strict=True))
        )
        for files in (runs, labels)
    )
    expected = maskers.SurfaceLabelsMasker(atlas, standardize="zscore_sample").fit_transform(run)
    for space, path in (("gifti", labels[0]), ("cifti", next(folder.glob("*.dlabel.nii")))):
        study = load_study(runs[0] if space == "gifti" else folder, detrend=False)
        regions = Parcels.of(study, Atlas.read(path))
        assert next(regions.series(study)) == pytest.approx(expected * (140 / 139) ** 0.5, abs=2e-3)
        assert (regions.names()[0], study[0].tr) == ("7Networks_LH_Vis_1", 1.4)


def test_a_run_in_several_forms_counts_once_and_space_chooses(tmp_path):
    func = tmp_path / "sub-01/func"
    save(func / "sub-01_task-a_space-MNI_desc-preproc_bold.nii.gz")
    cifti(func / "sub-01_task-a_space-fsLR_den-91k_bold.dtseries.nii")
    pair(func, "sub-01_task-a_hemi-{}_space-fsaverage5_bold.func.gii")
    for space, ending in {None: ".gz", "fsLR": ".nii", "fsaverage5": ".gii", "surface": ".nii"}.items():
        assert [scan["path"].endswith(ending) for scan in check(tmp_path, space=space).scans] == [True]
    run = tmp_path / "hcp/100307/MNINonLinear/Results/rfMRI_REST1_LR"
    save(run / "rfMRI_REST1_LR.nii.gz")
    cifti(run / "rfMRI_REST1_LR_Atlas_MSMAll_hp2000_clean.dtseries.nii")
    assert [len(scan.voxels) for scan in load_study(tmp_path / "hcp", space="fsLR")] == [45]


def test_annot_files_that_number_both_sides_alike_give_each_its_regions(tmp_path):
    colours = np.array([[1, 1, 1, 0], [9, 9, 9, 0], [7, 7, 7, 0]])
    for side in ("lh", "rh"):
        nib.freesurfer.write_annot(
            tmp_path / f"{side}.toy.annot", np.arange(20) % 3, colours, ["unknown", "a", "b"]
        )
    atlas = Atlas.read(tmp_path / "rh.toy.annot")
    assert list(atlas.names.values()) == ["L_a", "L_b", "R_a", "R_b"] and atlas.volume[[1, 21]].tolist() == [
        1,
        3,
    ]


def test_what_is_no_series_on_one_mesh_is_refused_with_the_cause(tmp_path):
    assert "lacks its right hemisphere" in told(
        gifti(tmp_path / "a/s_hemi-L_bold.func.gii", VALUES).parent, "error"
    )
    assert "lacks the right hemisphere" in told(cifti(tmp_path / "b.dtseries.nii", slice(20)), "error")
    maps = cifti(tmp_path / "c/c.dscalar.nii", rows=ScalarAxis(list("abcdefghijkl")))
    assert "scalar maps" in told(maps, "error") and "scalar maps" in told(maps.parent, "error")
    finer = sum(
        (BrainModelAxis.from_mask(np.ones(24), side) for side in ["CortexRight"]),
        BrainModelAxis.from_mask(np.ones(24), "CortexLeft"),
    )
    study = load_study(cifti(tmp_path / "d/sub-1.dtseries.nii"))
    cifti(tmp_path / "d/sub-2.dtseries.nii", axis=finer)
    assert "Use one mesh" in told(tmp_path / "d", "error")
    table = LabelAxis(["toy"], [{key: (f"r{key}", (0, 0, 0, 1)) for key in range(3)}])
    atlas = cifti(tmp_path / "e.dlabel.nii", rows=table, values=np.arange(48.0)[None] % 3, axis=finer)
    with pytest.raises(boldkit.InputError, match="The atlas is on a mesh of 24"):
        Parcels.of(study, Atlas.read(atlas)).check(study)


def test_maps_keep_their_format_and_structures(tmp_path):
    for path, name in (
        (cifti(tmp_path / "a.dtseries.nii"), "m.dscalar.nii"),
        (pair(tmp_path), "m_hemi-L.shape.gii"),
    ):
        space, folder = learn_dense(load_study(path)), tmp_path / name[2]
        values = np.arange(1.0, 1 + space.n_locations)
        assert write_map(folder / "m", space.image(values)) == name
        assert space.sampled(read_map(folder / "m")).tolist() == values.tolist()
    assert nib.load(tmp_path / "d/m.dscalar.nii").header.get_axis(1) == AXIS
    assert surface.load_surf_data(tmp_path / "h/m_hemi-L.shape.gii")[:4].tolist() == [0, 0, 1, 2]


def test_a_given_mesh_is_unfolded_as_its_own_sphere_is(tmp_path):
    for side, name in (("left", "L"), ("right", "R")):
        datasets.load_fsaverage()["pial"].parts[side].to_gifti(tmp_path / f"hemi-{name}_pial.surf.gii")
    found, known = (
        mesh.points[1, :10242:40] for mesh in (Mesh.read(tmp_path / "hemi-L_pial.surf.gii"), fsaverage(10242))
    )
    distances = [np.linalg.norm(points[:, None] - points, axis=2).ravel() for points in (found, known)]
    assert np.corrcoef(distances)[0, 1] > 0.99


@pytest.mark.parametrize(
    ("name", "kind"), [("tangent", "gifti"), ("tff-linear", "cifti"), ("dmfa-svm", "cifti")]
)
def test_a_planted_effect_is_found_along_the_cortex(name, kind, tmp_path):
    manifest = boldkit.simulate_study(
        tmp_path, n_people=32, n_frames=50, voxel_size=24, surface=kind, effect_size=2
    )
    study, given = load_study(manifest), {"epochs": 0, "n_factors": 24} if name == "dmfa-svm" else {}
    model = boldkit.make_model(name, "classification", **given).fit(study[:22], study.labels["group"][:22])
    assert model.score(study[22:], study.labels["group"][22:]) >= 0.8
    image, space = boldkit.explain(model, study[22:], tmp_path / "out").image, learn_dense(study)
    planted = space.positions[json.loads((tmp_path / "truth.json").read_text())["vertices"]]
    assert np.linalg.norm(planted - space.positions[space.sampled(image).argmax()], axis=1).min() < 15
    if name == "dmfa-svm":
        assert (
            np.abs(model.features_.dmfa_.components_).reshape(24, 2, -1).max(axis=2).min(axis=1).max() < 1e-6
        )


@pytest.mark.parametrize("name", ["tff-linear", "roi-svm", "dmfa-svm", "voxel-linear"])
def test_models_do_without_a_mesh(name, tmp_path):
    rng = np.random.default_rng(0)
    paths = [
        cifti(tmp_path / f"sub-{n}.dtseries.nii", values=rng.normal(100, 1, (12, 48)).astype("f"))
        for n in range(8)
    ]
    model = boldkit.make_model(name, "classification", **({"epochs": 0} if name == "dmfa-svm" else {}))
    found = boldkit.explain(model.fit(paths[:6], list("ababab")), load_study(tmp_path)[6:], tmp_path / "out")
    assert found.image.shape == (1, 48) and (tmp_path / "out/attribution.dscalar.nii").exists()


@pytest.mark.parametrize(
    "name",
    [
        "sub-01/bold/001/fmcpr.sm5.fsaverage.{}h.nii.gz",
        "sub-01/{}h.rest.mgh",
        "sub-01/func/sub-01_task-a_hemi-{}h_space-fsaverage_bold.mgz",
    ],
)
def test_hemispheres_that_freesurfer_stored_as_images_are_surfaces(tmp_path, name):
    values = np.random.default_rng(0).normal(100, 1, (2, 642, 12)).astype(np.float32)
    for side, own in zip("lr", values, strict=True):
        (path := tmp_path / name.format(side)).parent.mkdir(parents=True, exist_ok=True)
        folded = own.reshape((214, 1, 3, 12) if ".nii" in name else (642, 1, 1, 12), order="F")
        nib.save(nib.Nifti1Image(folded, np.eye(4)), path)
    (scan,) = load_study(tmp_path, detrend=False)
    assert scan.grid.vertices == (642, 642)
    assert scan.signal() == pytest.approx(np.vstack(values).T, abs=0.01)


@pytest.mark.parametrize(
    "name",
    [
        "sub-01/MNINonLinear/Results/task-rest/task-rest_Atlas_s0.dtseries.nii",
        "sub-01/func/sub-01_task-rest_bold_timeseries.dtseries.nii",
        "sub-01/rfMRI_REST1_Atlas_MSMAll.dtseries.nii",
    ],
)
def test_cifti_runs_under_other_pipelines_suffixes_are_read(tmp_path, name):
    cifti(tmp_path / name)
    assert [(scan.participant_id, len(scan.voxels)) for scan in load_study(tmp_path)] == [("sub-01", 45)]


def test_an_annot_whose_first_entry_is_a_region_loses_none(tmp_path):
    colours = np.array([[1, 1, 1, 0], [9, 9, 9, 0]])
    for side in ("lh", "rh"):
        nib.freesurfer.write_annot(tmp_path / f"{side}.toy.annot", np.arange(21) % 3 - 1, colours, ["a", "b"])
    atlas = Atlas.read(tmp_path / "lh.toy.annot")
    assert [atlas.name(label) for label in atlas.volume[[0, 1, 2, 21, 22, 23]]] == [
        "0",
        "L_a",
        "L_b",
        "0",
        "R_a",
        "R_b",
    ]


def test_written_maps_have_the_inputs_brain_models_and_their_classes_names(tmp_path):
    order = np.r_[20:40, 2:20, 40:48:4, 42:48:4, 41:48:4, 43:48:4]  # voxels with i fastest, as in Workbench
    boldkit.prepare(cifti(tmp_path / "raw/a.dtseries.nii", order), tmp_path / "prepared")
    (scan,) = study = load_study(tmp_path / "prepared")
    write_map(tmp_path / "m", learn_dense(study).image(np.array([scan.mean] * 2)), ["face", "house"])
    written = nib.load(tmp_path / "m.dscalar.nii")
    assert written.header.get_axis(1) == AXIS[order]
    assert written.header.get_axis(0).name.tolist() == ["face", "house"]
    assert written.get_fdata()[1] == pytest.approx(VALUES[:, order].mean(axis=0), abs=1e-3)


@pytest.mark.parametrize("kind", ["cifti", "gifti"])
def test_soft_maps_on_a_surface_give_their_least_squares_series(tmp_path, kind):
    maps = np.random.default_rng(1).random((3, 48)).astype(np.float32) ** 4
    if kind == "cifti":
        path = cifti(tmp_path / "maps.dscalar.nii", rows=ScalarAxis(list("abc")), values=maps)
        study, inside = load_study(cifti(tmp_path / "a.dtseries.nii"), detrend=False), VALUES[0] > 0
    else:
        path = gifti(tmp_path / "lh.maps.func.gii", maps[:, :20])
        gifti(tmp_path / "rh.maps.func.gii", maps[:, 20:40])
        study, inside = load_study(pair(tmp_path), detrend=False), (VALUES[0] > 0) & (np.arange(48) < 40)
    expected = np.linalg.lstsq(maps[:, inside].T, VALUES[:, inside].T)[0].T
    assert Parcels.of(study, atlas := Atlas.read(path)).signal(study[0]) == pytest.approx(expected, abs=0.01)
    assert atlas.image.get_fdata()[:, :40] == pytest.approx(maps[:, :40])


def test_a_model_that_reads_the_subcortex_refuses_scans_without_one(tmp_path):
    space = learn_dense(load_study(cifti(tmp_path / "a.dtseries.nii")))
    with pytest.raises(boldkit.InputError, match="has no subcortex"):
        space.check(load_study(pair(tmp_path)))
