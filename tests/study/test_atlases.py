"""Soft atlases, atlases by name, and series whose headings must be an atlas's labels."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import requests
from nibabel.affines import from_matvec
from nilearn.maskers import NiftiMapsMasker
from scipy import ndimage

import boldkit
from boldkit import InputError, load_study
from boldkit.geometry import Atlas, Parcels, learn_dense
from tests.scan_files import image, save, told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
AFFINE = from_matvec(4 * np.eye(3), [-16] * 3)
LABELS = np.pad(np.arange(1, 9, dtype=np.int16).reshape(2, 2, 2).repeat(3, 0).repeat(3, 1).repeat(3, 2), 1)
MAPS = np.stack([ndimage.gaussian_filter(np.float32(label == LABELS), 0.7) for label in range(1, 9)], -1)


def run(seed, coupled=False):
    rng = np.random.default_rng(seed)
    series = rng.normal(size=(8, 40))
    series[5] += 3 * coupled * series[3]
    values = 1000 + 10 * MAPS @ series + rng.normal(size=(8, 8, 8, 40))
    return image(np.float32(values * (LABELS > 0)[..., None]), AFFINE)


@pytest.mark.filterwarnings("ignore:.*[Rr]esampling")
@pytest.mark.parametrize("affine", [AFFINE, from_matvec(np.diag([-4.4, 3.8, 4.2]), [13, -15, -17])])
def test_soft_maps_give_nilearns_series(affine):
    maps, scan = image(MAPS, affine), run(0)
    masker = NiftiMapsMasker(maps, image(np.uint8(LABELS > 0), AFFINE), standardize="zscore_sample")
    study = load_study([scan], detrend=False)
    (series,) = Parcels.of(study, Atlas.read(maps)).series(study)
    assert series * (39 / 40) ** 0.5 == pytest.approx(masker.fit_transform(scan), abs=1e-3)


def test_a_model_on_soft_maps_is_stored_and_names_the_coupled_maps(tmp_path):
    atlas = save(tmp_path / "maps.nii.gz", MAPS, affine=AFFINE)
    write(tmp_path / "maps.csv", "Component,name\n" + "".join(f"{n},net-{n + 1}\n" for n in range(8)))
    scans, labels = [run(seed, seed % 2) for seed in range(12)], {"group": ["a", "b"] * 6}
    boldkit.fit("roi-svm", scans, tmp_path / "m", target="group", labels=labels, parameters={"atlas": atlas})
    assert np.allclose(nib.load(tmp_path / "m/atlas.nii.gz").get_fdata(), MAPS)
    atlas.unlink()
    model = boldkit.load(tmp_path / "m")
    assert model.predict([run(20), run(21, True)]).tolist() == ["a", "b"]
    assert set(model.explain(scans).edges.nlargest(1, "importance").iloc[0][:2]) == {"net-4", "net-6"}


@pytest.mark.parametrize(
    ("values", "cause"),
    [(run(0).get_fdata(), "as a run does"), (np.stack([LABELS, LABELS.T], -1), "several images of labels")],
)
def test_other_4d_images_are_no_soft_atlas(values, cause):
    with pytest.raises(InputError, match=cause):
        Atlas.read(image(values))


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """nilearn's own fetchers run, on files that lie where it would have put them."""

    def offline(*arguments, **options):
        raise requests.ConnectionError

    monkeypatch.setenv("NILEARN_DATA", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("nilearn.datasets._utils.fetch_single_file", offline)
    return tmp_path


def test_nilearns_atlases_are_taken_by_name_with_their_regions_names(downloads):
    stem, names = downloads / "schaefer_2018/Schaefer2018_200Parcels_17Networks_order", list("abcdefgh")
    save(stem.with_name(f"{stem.name}_FSLMNI152_2mm.nii.gz"), LABELS)
    write(stem.with_suffix(".txt"), [[label, name, 1, 2, 3, 0] for label, name in enumerate(names, 1)])
    save(downloads / "msdl_atlas/MSDL_rois/msdl_rois.nii", MAPS)
    table = pd.DataFrame({"x": 0, "y": 0, "z": 0, "name": names, "net name": "net"})
    table.to_csv(downloads / "msdl_atlas/MSDL_rois/msdl_rois_labels.csv")
    fsl = downloads / "fsl/data/atlases"
    save(fsl / "HarvardOxford/HarvardOxford-cort-prob-2mm.nii.gz", MAPS)
    items = "".join(f'<label index="{place}">{name}</label>' for place, name in enumerate(names))
    write(fsl / "HarvardOxford-Cortical.xml", f"<atlas>{items}</atlas>")
    for text in ("schaefer-200-17", "Schaefer_2018_200-17", "MSDL", "harvard-oxford-cort-prob-2mm"):
        atlas = Atlas.read(text)
        assert atlas.names == dict(enumerate(names, 1))
        assert np.array_equal(atlas.volume[LABELS > 0], LABELS[LABELS > 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("shaefer", "one of these names: aal.*schaefer"), ("schaefer-123", "n_rois"), ("difumo", "downloaded")],
)
def test_a_name_that_gives_no_atlas_says_why(downloads, text, cause):
    with pytest.raises(InputError, match=cause):
        Atlas.read(text)


@pytest.mark.parametrize(
    ("headings", "labels"),
    [
        (range(8), range(1, 9)),
        (range(1, 9), range(1, 9)),
        ([8, 7, 6, 5, 4, 3, 2, 1], [8, 7, 6, 5, 4, 3, 2, 1]),
        ([1, 2, 3, 5, 6, 7, 8], [1, 2, 3, 5, 6, 7, 8]),
        (range(9), [-1, *range(1, 9)]),
        (range(7), None),
        (range(3, 11), None),
    ],
)
def test_headings_are_an_atlass_labels_as_a_whole_or_not_at_all(headings, labels):
    found = Parcels(tuple(map(str, headings)), Atlas.read(image(LABELS))).atlas_labels()
    assert (found if found is None else found.tolist()) == (labels and list(labels))


def test_warnings_name_an_empty_region(tmp_path):
    write(tmp_path / "regions.tsv", [["index", "name"], *enumerate("abcdefgh", 1)])
    study = load_study([np.random.default_rng(0).normal(size=(20, 8)) * (np.arange(8) != 2)])
    for atlas, name in ((Atlas.read(save(tmp_path / "atlas.nii", LABELS)), "c"), (None, "region 3")):
        with pytest.warns(boldkit.BoldkitWarning, match=f"missing: {name}."):
            Parcels.of(study, atlas).check(study)


def test_scans_in_their_own_space_are_not_pooled_or_read_through_a_template(tmp_path):
    for person in ("sub-01", "sub-02"):
        path = tmp_path / f"raw/{person}/func/{person}_task-a_space-T1w_desc-preproc_bold.nii.gz"
        save(path, run(int(person[-1])).get_fdata(), affine=AFFINE)
    boldkit.prepare(tmp_path / "raw", tmp_path / "prepared")
    study = load_study(tmp_path / "prepared")
    template, drawn = (Atlas.read(save(tmp_path / n, LABELS, affine=AFFINE)) for n in ("MNI.nii", "a.nii"))
    trained = boldkit.make_model("voxel-linear", "classification").fit([*map(run, range(6))], [0, 1] * 3)
    for refused in (
        lambda: learn_dense(study),
        lambda: Parcels.of(study, drawn),
        lambda: Parcels.of(study[:1], template),
        lambda: trained.predict(study[:1]),
    ):
        with pytest.raises(InputError, match=r"own space \(T1w\)"):
            refused()
    assert learn_dense(study[:1]).n_locations == 216 and Parcels.of(study[:1], drawn).n_locations == 8


def test_grids_that_are_each_tilted_their_own_way_are_the_scanners(tmp_path):
    for person in range(1, 4):
        tilt = from_matvec(nib.eulerangles.euler2mat(x=0.03 * person))
        save(tmp_path / f"sub-{person}.nii", run(person).get_fdata(), affine=tilt @ AFFINE)
    assert "own space (scanner)" in told(tmp_path, "warning")
    with pytest.raises(InputError, match="not registered to the other people"):
        learn_dense(load_study(tmp_path))
