import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine

import boldkit
from boldkit.explaining.maps import over_folds
from boldkit.geometry import Attribution, Volume
from boldkit.models.connectivity import Tangent
from boldkit.study import Grid


def peak_of(image):
    return apply_affine(image.affine, np.unravel_index(image.get_fdata().argmax(), image.shape))


def relied_on(reliance, model):
    return set(reliance.query("model == @model and verdict == 'relies on it'")["removed"])


def read(path):
    return pd.read_csv(path, sep="\t")


@pytest.fixture(scope="module")
def amplitude(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amplitude")
    boldkit.simulate_study(
        folder, effect="amplitude", effect_size=2, n_people=32, n_frames=30, voxel_size=12.0
    )
    table = read(folder / "manifest.tsv")
    table[:16].to_csv(folder / "train.tsv", sep="\t", index=False)
    table[16:].to_csv(folder / "test.tsv", sep="\t", index=False)
    table[16:][["participant_id", "path"]].to_csv(folder / "unlabelled.tsv", sep="\t", index=False)
    boldkit.fit("voxel-linear", folder / "train.tsv", folder / "model", target="group")
    return folder


@pytest.fixture(scope="module")
def planted(amplitude):
    return np.array(json.loads((amplitude / "truth.json").read_text())["centers_mm"][0])


def octants(path, origin=-120):
    """An atlas on another grid than the scans', with its first axis reversed."""
    affine = np.array([[-4.0, 0, 0, -origin], [0, 4, 0, origin], [0, 0, 4, origin], [0, 0, 0, 1]])
    labels = 10 + np.tensordot([1, 2, 4], np.indices((60, 60, 60)) // 30, 1)
    nib.Nifti1Image(labels.astype(np.int16), affine).to_filename(path)
    return lambda point: labels[tuple(np.round(apply_affine(np.linalg.inv(affine), point)).astype(int))]


def test_the_map_lies_on_the_scans_and_peaks_at_the_planted_region(amplitude, planted, cli, tmp_path):
    done = cli("explain", amplitude / "model", amplitude / "test.tsv", "--out", tmp_path)
    image, scan = nib.load(tmp_path / "attribution.nii.gz"), nib.load(next(amplitude.rglob("*bold.nii.gz")))
    assert (done.status, image.shape) == (0, scan.shape[:3])
    assert np.allclose(image.affine, scan.affine)
    assert np.linalg.norm(peak_of(image) - planted) < 15
    assert np.allclose(read(tmp_path / "regions.tsv").loc[0, ["x", "y", "z"]].tolist(), peak_of(image))
    assert relied_on(read(tmp_path / "reliance.tsv"), "voxel-linear") == {"activity"}
    assert "voxel-linear relies on activity," in done.out
    assert "was not trained on" in (tmp_path / "report.html").read_text()


def test_by_atlas_and_without_labels(amplitude, planted, cli, tmp_path):
    label_at = octants(tmp_path / "atlas.nii")
    command = ["explain", amplitude / "model", amplitude / "unlabelled.tsv", "--out", tmp_path / "out"]
    assert cli(*command, "--atlas", tmp_path / "atlas.nii").status == 0
    regions = read(tmp_path / "out/regions.tsv")
    assert (regions.loc[0, "region"], sorted(regions["region"])) == (label_at(planted), [*range(10, 18)])
    assert not (tmp_path / "out/reliance.tsv").exists()
    assert cli(*command, "--atlas", tmp_path / "atlas.nii").status == 0
    assert "--overwrite" in cli(*command).err


def test_what_cannot_be_explained_is_refused(amplitude, cli, tmp_path):
    data, out = amplitude / "test.tsv", ["--out", tmp_path / "out"]
    boldkit.fit("constant", data, tmp_path / "constant", target="group")
    octants(tmp_path / "far.nii", origin=500)
    (tmp_path / "edges.tsv").write_text("the user's own")
    far = ["--atlas", tmp_path / "far.nii"]
    for message, command in {
        "never looks at a scan": ["explain", tmp_path / "constant", data, *out],
        "template space": ["explain", amplitude / "model", data, *out, *far],
        "No region of --atlas": ["compare", data, "--target=group", "--models=tff", "--explain", *out, *far],
        "--overwrite": ["explain", amplitude / "model", data, "--out", tmp_path],
        "report.html lies where": ["explain", amplitude / "model", data, "--out", amplitude / "model"],
    }.items():
        refused = cli(*command)
        assert (refused.status, message in refused.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_explaining_a_finished_comparison_adds_maps_and_changes_no_score(amplitude, planted, tmp_path):
    arguments = (amplitude / "manifest.tsv", "group", ["voxel-linear"], tmp_path)
    before = boldkit.compare(*arguments, folds=2, jobs=1)
    after = boldkit.compare(*arguments, folds=2, jobs=1, explain=True)
    pd.testing.assert_frame_equal(after.predictions, before.predictions)
    assert (list(before.maps), list(after.maps)) == ([], ["voxel-linear", "mean-image"])
    assert np.linalg.norm(peak_of(nib.load(tmp_path / "maps/voxel-linear/attribution.nii.gz")) - planted) < 15
    maps = json.loads((tmp_path / "comparison.json").read_text())["maps"]
    assert maps["voxel-linear"]["agreement"] > maps["mean-image"]["agreement"]
    assert relied_on(after.reliance, "voxel-linear") == {"activity"}
    assert "voxel-linear relies on activity," in (tmp_path / "report.html").read_text()
    boldkit.compare(*arguments, folds=3, jobs=1, overwrite=True)
    assert not list((tmp_path / "maps").iterdir())


def test_region_series_give_the_planted_edge(manifest, tmp_path):
    results = boldkit.compare(manifest, "group", ["tangent"], tmp_path, folds=2, jobs=1, explain=True)
    regions = boldkit.load_study(manifest)[0].regions
    assert set(read(tmp_path / "maps/tangent/edges.tsv").astype(str).loc[0, ["region", "other"]]) == {
        *regions[:2]
    }
    assert results.maps["tangent"].image is None
    assert relied_on(results.reliance, "tangent") == {"activity"}


def test_series_are_drawn_on_an_atlas_given_afterwards(manifest, tmp_path):
    study = boldkit.load_study(manifest)
    model = boldkit.make_model("tangent", "classification").fit(study, study.labels["group"])
    stripes = np.broadcast_to(np.arange(0, 70, 10, dtype=np.int16), (2, 2, 7))
    found = boldkit.explain(model, study, atlas=nib.Nifti1Image(stripes, np.eye(4)))
    assert set(found.regions["region"][:2]) == {10, 20}
    assert peak_of(found.image)[2] in (1, 2)
    with pytest.raises(boldkit.InputError, match="not the labels of `atlas`"):
        boldkit.explain(model, study, atlas=nib.Nifti1Image(stripes[..., :5], np.eye(4)))


def test_the_events_of_a_single_run_get_a_verdict(real_data, tmp_path):
    study = boldkit.load_study(real_data / "haxby/scans.tsv")
    model = boldkit.fit("voxel-linear", study[1:], tmp_path, target="trial_type")
    assert relied_on(boldkit.explain(model, study[:1]).reliance, "voxel-linear") == {"activity"}


def test_a_map_that_fails_costs_no_score(manifest, monkeypatch):
    monkeypatch.setattr(Tangent, "explain", lambda model, X: 1 / 0)
    with pytest.warns(boldkit.BoldkitWarning, match="2 jobs failed"):
        results = boldkit.compare(manifest, "group", ["tangent"], folds=2, jobs=1, explain=True)
    assert ("tangent" in set(results.scores["model"]), results.maps) == (True, {})


def test_agreement_counts_only_the_brain_and_no_fold_outweighs_another():
    space = Volume(Grid.of((9, 9, 9), np.eye(4)), np.arange(100, 300))
    maps = np.random.default_rng(0).uniform(1, 2, (3, 200))
    folds = [
        Attribution(space.image(values * scale)) for values, scale in zip(maps, (1, 1000, 0.001), strict=True)
    ]
    mean, agreement = over_folds(folds, space, shared_regions=False)
    assert agreement == pytest.approx(np.corrcoef(maps)[[0, 0, 1], [1, 2, 2]].mean(), abs=1e-5)
    assert np.allclose(mean.image.get_fdata().flat[100:300], (maps / maps.sum(1, keepdims=True)).mean(0))


@pytest.mark.parametrize("name", ["tangent", "tff-linear", "voxel-linear"])
def test_signed_maps_say_which_way_each_class_differs(name, amplitude, planted, tmp_path):
    study = boldkit.load_study(amplitude)
    model = boldkit.make_model(name, "classification").fit(study[:16], study.labels["group"][:16])
    found = boldkit.explain(model, study[16:], tmp_path)
    image = nib.load(tmp_path / "patterns.nii.gz")
    control, patient = image.get_fdata()[
        tuple(np.round(np.linalg.solve(image.affine, [*planted, 1])[:3]).astype(int))
    ]
    assert control < 0 < patient
    assert list(read(tmp_path / "patterns.tsv")) == ["region", "control", "patient"] == list(found.patterns)


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("regions.tsv", "{}\t{}"),
        ("atlas.txt", "{} {} 120 18 131 0"),
        ("atlas.xml", '<label index="{}">{}</label>'),
    ],
)
def test_regions_and_edges_take_their_names_from_the_atlas_table(file, line, manifest, tmp_path):
    volume = np.arange(1, 7, dtype=np.int16).reshape(1, 2, 3) * 10
    nib.Nifti1Image(volume, np.diag([20.0, 20, 20, 1])).to_filename(tmp_path / "atlas.nii.gz")
    lines = "\n".join(line.format(10 * number, f"Area_{letter}") for number, letter in enumerate("abcdef", 1))
    frame = {".tsv": "index\tname\n{}", ".txt": "{}", ".xml": "<atlas><data>{}</data></atlas>"}[file[-4:]]
    (tmp_path / file).write_text(frame.format(lines))
    options = {"atlas": tmp_path / "atlas.nii.gz", "explain": True, "folds": 2, "jobs": 1}
    boldkit.compare(manifest, "group", ["tangent"], tmp_path / "out", **options)
    found = boldkit.load_comparison(tmp_path / "out").maps["tangent"]
    assert (
        set(found.regions["region"][:2])
        == set(found.edges.loc[0, ["region", "other"]])
        == {"Area_a", "Area_b"}
    )
    assert found.edge_patterns.loc[0, "patient"] > 0 > found.edge_patterns.loc[0, "control"]
