"""No result is stale, mixed, or made of scans that do not fit."""

import json
import shutil
import warnings

import nibabel as nib
import numpy as np
import pytest

import boldkit
from boldkit.files import write_text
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


@pytest.mark.parametrize("target", ["group", "age"], ids=["given up", "resumed"])
def test_an_overwrite_that_fails_loses_no_work(manifest, finished, tmp_path, monkeypatch, capsys, target):
    out = shutil.copytree(finished, tmp_path / "out")
    before = {file: file.read_bytes() for file in out.glob("*.*") if file.is_file()}
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr("boldkit.workflows.compare.write_comparison_report", lambda _: 1 / 0)
        boldkit.compare(manifest, "age", ["tangent"], out, folds=2, jobs=1, overwrite=True)
    assert {file: file.read_bytes() for file in before} == before
    capsys.readouterr()
    boldkit.compare(manifest, target, ["tangent"], out, folds=2, jobs=1)
    assert "6 jobs, of which 6 are already done" in capsys.readouterr().err
    assert boldkit.load_comparison(out).summary["target"] == target


def test_a_released_comparison_is_replaced_and_what_the_user_added_stays(manifest, tmp_path):
    out = shutil.copytree(STORED / "0.2.0/comparison", tmp_path / "out")
    mine = [out / name for name in ("figures/figure-01-design.svg", "maps/tangent/edges.tsv", "notes.tsv")]
    for file in mine:
        write_text(file, "mine")
    redraw_report(out, "pdf")
    assert list(out.glob("figures/*.pdf"))
    boldkit.compare(manifest, "group", ["constant"], out, folds=2, jobs=1, overwrite=True)
    assert [file.read_text() for file in mine] == ["mine"] * 3
    assert not list(out.glob("figures/*.pdf")) and list(out.glob("maps/*/*")) == [mine[1]]


def test_a_report_is_not_drawn_over_a_users_page(tmp_path):
    out = shutil.copytree(STORED / "0.2.0/series/tangent-age", tmp_path / "out")
    (out / "report.html").write_text("mine")
    with pytest.raises(boldkit.InputError, match=r"report\.html lies where"):
        redraw_report(out)
    assert (out / "report.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "mine"),
    [
        (lambda out: boldkit.fit("tangent", "absent", out, target="a", overwrite=True), "regions.tsv"),
        (lambda out: boldkit.sweep("absent", out, overwrite=True), "n_states.tsv"),
        (lambda out: boldkit.states(STORED / "0.2.0/series/hmm", "absent", out), "activity.nii.gz"),
        (
            lambda out: boldkit.forecast(STORED / "0.2.0/scans/dmfa", "absent", out, overwrite=True),
            "scans.tsv",
        ),
        (
            lambda out: boldkit.embed(STORED / "0.2.0/scans/tfa", STORED / "0.2.0/scans/study", out),
            "embeddings.npy",
        ),
        (
            lambda out: boldkit.explain(STORED / "0.2.0/scans/tangent", "absent", out, overwrite=True),
            "edges.tsv",
        ),
        (
            lambda out: boldkit.evaluate(STORED / "0.2.0/scans/tangent", "absent", out, overwrite=True),
            "cohort.tsv",
        ),
        (lambda out: boldkit.compare("absent", "a", "tangent", out, explain=True), "maps/tangent/edges.tsv"),
        (lambda out: boldkit.load(STORED / "0.2.0/scans/tangent").save(out), "regions.tsv"),
        (lambda out: boldkit.load(STORED / "0.2.0/scans/tangent").save(out), "model.json"),
    ],
)
def test_a_users_file_stops_a_command_before_its_work(command, mine, tmp_path):
    write_text(tmp_path / mine, "mine")
    with pytest.raises(boldkit.InputError, match=f"{mine} lies where"):
        command(tmp_path)
    assert (tmp_path / mine).read_text() == "mine" and len(list(tmp_path.glob("[!.]*"))) == 1


def test_a_saved_bundle_is_known_by_its_own_list_of_files(tmp_path):
    (tmp_path / "notes.tsv").write_text("mine")
    boldkit.load(STORED / "0.2.0/scans/tangent").save(tmp_path)
    boldkit.load(STORED / "0.2.0/scans/constant").save(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"model.json", "weights.safetensors", "notes.tsv"}


def test_saving_replaces_another_models_report_and_keeps_its_own(manifest, tmp_path):
    boldkit.fit("tangent", manifest, tmp_path, target="group")
    boldkit.load(tmp_path).save(tmp_path)
    assert (tmp_path / "report.html").exists()
    boldkit.load(STORED / "0.2.0/scans/constant").save(tmp_path)
    assert sorted(file.name for file in tmp_path.glob("[!.]*")) == ["model.json", "weights.safetensors"]
    with pytest.raises(boldkit.InputError, match="other data or settings"):
        boldkit.fit("tangent", manifest, tmp_path, target="group")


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


@pytest.mark.parametrize("mine", ["participants.tsv", "sub-001/func/sub-001_task-rest_run-1_timeseries.tsv"])
def test_a_simulation_never_replaces_real_data(tmp_path, mine):
    write_text(tmp_path / mine, "mine")
    with pytest.raises(boldkit.InputError, match=f"{mine} lies where"):
        boldkit.simulate_study(tmp_path, n_people=2, n_frames=8, series=True, voxel_size=24, overwrite=True)
    assert (tmp_path / mine).read_text() == "mine"


def test_prepare_and_fetch_leave_a_users_files(manifest, tmp_path):
    for name in ("study.json", "TERMS.txt"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(boldkit.InputError, match=r"study\.json lies where"):
        boldkit.prepare(manifest, tmp_path, overwrite=True)
    with pytest.raises(boldkit.InputError, match=r"TERMS\.txt lies where"):
        boldkit.fetch("haxby", tmp_path)
