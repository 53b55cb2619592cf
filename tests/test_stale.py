"""No result is stale, mixed, or made of scans that do not fit."""

import json
import shutil
import warnings

import nibabel as nib
import numpy as np
import pytest

import boldkit
from boldkit.workflows.redraw import redraw_report
from tests.specimens import STORED


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return boldkit.simulate_study(
        tmp_path_factory.mktemp("series"), n_people=8, n_frames=200, series=True, voxel_size=24
    )


@pytest.fixture(scope="module")
def finished(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    boldkit.compare(manifest, "group", ["tangent"], folder, folds=2, jobs=1)
    return folder


def test_an_overwrite_that_fails_leaves_the_earlier_result_whole(manifest, finished, tmp_path, monkeypatch):
    out = shutil.copytree(finished, tmp_path / "out")
    before = {file: file.read_bytes() for file in out.glob("*.*") if file.is_file()}
    monkeypatch.setattr("boldkit.workflows.compare.write_comparison_report", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        boldkit.compare(manifest, "age", ["tangent"], out, folds=2, jobs=1, overwrite=True)
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize("name", ["outcome.json", "outputs.npy"])
def test_an_empty_job_file_is_done_again(manifest, finished, tmp_path, name):
    out = shutil.copytree(finished, tmp_path / "out")
    next(out.glob(f".boldkit/jobs/tangent-*/{name}")).write_text("")
    boldkit.compare(manifest, "group", ["tangent"], out, folds=2, jobs=1)
    assert (out / "scores.tsv").read_text() == (finished / "scores.tsv").read_text()


def test_predict_never_replaces_its_input(manifest):
    study = boldkit.load_study(manifest)
    model, before = (
        boldkit.make_model("tangent", "classification").fit(study, study.labels["group"]),
        manifest.read_bytes(),
    )
    with pytest.raises(boldkit.InputError, match="is an input"):
        boldkit.predict(model, manifest, manifest, overwrite=True)
    assert manifest.read_bytes() == before


@pytest.mark.parametrize("field", ["models", "scores", "classes", "versions"])
def test_a_comparison_that_lacks_a_field_names_it(finished, tmp_path, field):
    path = shutil.copytree(finished, tmp_path / "out") / "comparison.json"
    path.write_text(
        json.dumps({key: one for key, one in json.loads(path.read_text()).items() if key != field})
    )
    with pytest.raises(boldkit.InputError, match=f"lacks the field '{field}'"):
        redraw_report(path.parent)


@pytest.mark.parametrize("field", ["head_", "preparation_", "regions_"])
def test_a_bundle_that_lacks_a_field_is_refused(tmp_path, field):
    released = next(path.parent for path in sorted(STORED.glob("*/scans/tangent-c*/model.json")))
    study, path = (
        boldkit.load_study(released.with_name("study")),
        shutil.copytree(released, tmp_path / "b") / "model.json",
    )
    description = json.loads(path.read_text())
    del description["model"]["fitted"][field]
    path.write_text(json.dumps(description))
    with pytest.raises(boldkit.InputError, match=field):
        boldkit.load(path.parent).predict(study)


@pytest.mark.parametrize("in_header", [True, False])
def test_a_shifted_scan_draws_a_warning_and_an_unshifted_one_none(tmp_path, in_header):
    study = boldkit.load_study(boldkit.simulate_study(tmp_path, n_people=6, n_frames=10, voxel_size=8))
    model = boldkit.make_model("mean-image", "classification").fit(study[:4], study.labels["group"][:4])
    image = nib.load(next(tmp_path.glob("sub-006/func/*bold.nii.gz")))
    affine = image.affine + in_header * np.outer([0, 16, 0, 0], [0, 0, 0, 1])
    shifted = nib.Nifti1Image(np.roll(image.get_fdata(), 2 * (not in_header), axis=1), affine, image.header)
    with warnings.catch_warnings(action="error", category=boldkit.BoldkitWarning):
        model.predict([study[4], image])
    with pytest.warns(boldkit.BoldkitWarning, match="may be shifted"):
        model.predict([shifted])


def test_series_in_another_order_draw_a_warning(manifest):
    series = [np.asarray(scan) for scan in boldkit.load_study(manifest)]
    model = boldkit.make_model("tangent", "classification").fit(series[:6], list("ababab"))
    with warnings.catch_warnings(action="error", category=boldkit.BoldkitWarning):
        model.predict(series[6:])
    with pytest.warns(boldkit.BoldkitWarning, match="in another order"):
        model.predict([series[7][:, np.random.default_rng(0).permutation(24)]])
