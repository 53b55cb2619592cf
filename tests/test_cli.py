import json
import os
import shutil
import signal
import subprocess
import sys
import time

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import boldkit
from boldkit.cli.model_options import ModelOptions
from boldkit.outputs import output_folder
from tests.full_disk import full_disk
from tests.quick_settings import QUICK
from tests.scan_files import save, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")


def quick(name, without=()):
    return [f"--set={key}={value}" for key, value in QUICK[name].items() if key not in without]


def read(path):
    return pd.read_csv(path, sep="\t", dtype={"observed": str}, keep_default_na=False)


def relisted(manifest, copy, **columns):
    table = read(manifest)
    table["path"] = [manifest.parent / place for place in table["path"]]
    table.assign(**columns).to_csv(copy, sep="\t", index=False)
    return copy


def assert_refused(finished, *words):
    assert (finished.status, finished.out) == (2, "")
    assert finished.err.count("Error: ") == 1 and "Traceback" not in finished.err
    assert all(str(word) in finished.err for word in words), finished.err


@pytest.fixture(scope="module")
def bundle(tiny_manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    boldkit.fit("tff", tiny_manifest, folder, target="group", parameters=QUICK["tff"])
    return folder


def test_from_simulated_scans_to_predictions_and_embeddings(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, new = ["--participant-label", "1,2,3,4,5,6"], ["--participant-label", "7,8"]
    for command in [
        ["simulate", "--out", "data", "--people", 8, "--frames", 12, "--voxel-size", 24],
        ["pretrain", "data", "--out", "base", *old, *quick("tff", without=["epochs"])],
        [
            "fit",
            "tff",
            "data",
            "--target",
            "group",
            "--init",
            "base",
            "--out",
            "model",
            *old,
            "--set=epochs=1",
        ],
        ["predict", "model", "data", "--out", "predictions.tsv", *new],
        ["embed", "base", "data", "--out", "base", *new],
    ]:
        finished = cli(*command)
        assert (finished.status, "Warning" in finished.err) == (0, False), finished.err
    study, table = boldkit.load_study("data", participant_label=[7, 8]), read("predictions.tsv")
    assert " ".join(list(table)[:7]) == "participant_id scan onset observed predicted p_control p_patient"
    assert table[["participant_id", "onset", "observed"]].to_numpy().tolist() == [
        ["sub-007", "n/a", "control"],
        ["sub-008", "n/a", "patient"],
    ]
    np.testing.assert_allclose(table[["p_control", "p_patient"]], boldkit.load("model").predict_proba(study))
    np.testing.assert_array_equal(np.load("base/embeddings.npy"), boldkit.load("base").transform(study))
    assert read("base/embeddings.tsv")["scan"].equals(table["scan"])

    report = tmp_path / "model" / "report.html"
    drawn = report.read_text()
    report.unlink()
    assert (cli("report", "model").status, report.read_text()) == (0, drawn)
    assert "trained on 6 of these 8" in cli("predict", "model", "data", "--out", "all.tsv").err
    assert_refused(cli("predict", "base", "data", "--out", "none.tsv"), "without a target", "embed")
    assert_refused(cli("predict", "model", "data", "--out", "predictions.tsv"), "--overwrite")
    assert read("predictions.tsv").equals(table)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "grup"], ["no column named 'grup'", "Did you mean group"]),
        (["--target", "group", "--select", "group=patient"], ["single class", "patient"]),
        (["--target", "group", "--labels", "absent.tsv"], ["absent.tsv does not exist"]),
        (["--target", "group", "--init", "absent"], ["absent is not a bundle"]),
        (["--target", "group", "--set", "widht=8"], ["no parameter 'widht'", "width"]),
        (["--target", "group", "--set", "width"], ["--set key=value"]),
        (["--target", "group", "--set", "width=wide"], ["width is 'wide'", "whole number"]),
        (["--target", "group", "--preset", "best"], ["preset is 'best'", "paper"]),
        (["--target", "group", "--device", "tpu"], ["'tpu' is not available"]),
        (["--target", "group", "--config", "absent.toml"], ["absent.toml"]),
        (["--target", "group", "--config", "bad.toml"], ["bad.toml is not valid TOML", "line 1"]),
        (["--target", "group", "--positive", "ill"], ["--positive is 'ill'", "control, patient"]),
        (["--classes", "control,patient"], ["--classes", "--target"]),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(
    cli, tiny_manifest, tmp_path, monkeypatch, arguments, words
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "bad.toml", "width: 8\n")
    assert_refused(cli("fit", "tff", tiny_manifest, "--out", "model", *arguments), *words)
    assert not (tmp_path / "model").exists()


def test_missing_files_are_named(cli, tiny_manifest, bundle, tmp_path):
    absent, out = tmp_path / "absent.nii.gz", ["--out", tmp_path / "out"]
    listing = relisted(tiny_manifest, tmp_path / "scans.tsv", path=absent)
    for command in (["pretrain", absent], ["pretrain", listing], ["predict", bundle, absent]):
        assert_refused(cli(*command, *out), f"{absent} does not exist")
    assert_refused(cli("embed", tmp_path, tiny_manifest, *out), "not a bundle")
    assert_refused(cli("report", tmp_path), "Give a bundle or a comparison")
    assert_refused(cli("pretrain", tiny_manifest.parent, "--out", tiny_manifest.parent), "is the input")
    assert_refused(cli("pretrain", tiny_manifest, "--out", listing), "is a file")


def test_scans_that_do_not_fit_the_bundle_are_refused(cli, tiny_manifest, bundle, tmp_path):
    scan = nib.load(tiny_manifest.parent / read(tiny_manifest)["path"][0])
    shifted = nib.affines.from_matvec(np.eye(3), [150, 0, 0]) @ scan.affine
    elsewhere = save(tmp_path / "elsewhere.nii", scan.get_fdata(), affine=shifted)
    series = write(tmp_path / "series.1D", "1.5 2\n2.5 1\n0.5 7\n")
    for command in ("predict", "embed"):
        assert_refused(cli(command, bundle, elsewhere, "--out", tmp_path / "out"), "elsewhere", "registered")
        assert_refused(cli(command, bundle, series, "--out", tmp_path / "out"), "series", "needs images")
    assert not (tmp_path / "out").exists()


def test_a_damaged_or_newer_bundle_is_refused(cli, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    description = json.loads((copy / "model.json").read_text())
    write(copy / "model.json", description | {"format_version": description["format_version"] + 1})
    assert_refused(cli("report", copy), "model.json has format", "Upgrade")
    write(copy / "model.json", description)
    os.truncate(copy / "weights.safetensors", 1000)
    assert_refused(cli("report", copy), "weights.safetensors is damaged")


def test_a_bundle_is_replaced_only_with_overwrite(cli, tiny_manifest, tmp_path):
    factors = ["fit", "tfa", tiny_manifest, "--out", tmp_path, "--participant-label=1", *quick("tfa")]
    constant = ["fit", "constant", tiny_manifest, "--out", tmp_path, "--target", "group"]
    assert cli(*factors).status == 0
    assert "already fitted" in cli(*factors).err
    for other in (
        constant,
        [*factors, "--seed=1"],
        [*factors, "--participant-label=2"],
        [*factors, "--no-detrend"],
    ):
        assert_refused(cli(*other), tmp_path, "--overwrite")
    assert (tmp_path / "factors.tsv").exists()
    assert "The positive class is patient" in cli(*constant, "--overwrite").err
    assert not (tmp_path / "factors.tsv").exists()
    assert not list(tmp_path.rglob("*.npy")), "prepared scans must not stay in a bundle"


def test_a_manifest_named_like_an_output_is_kept(cli, tiny_manifest, tmp_path):
    before = relisted(tiny_manifest, tmp_path / "cohort.tsv").read_bytes()
    assert_refused(
        cli("fit", "constant", tmp_path / "cohort.tsv", "--target=group", "--out", tmp_path), "--out"
    )
    assert (tmp_path / "cohort.tsv").read_bytes() == before


def test_another_run_of_a_training_person_is_flagged(tmp_path):
    study = boldkit.load_study(
        boldkit.simulate_study(tmp_path, n_people=2, n_runs=2, n_frames=8, voxel_size=24)
    )
    model = boldkit.make_model("constant", "classification").fit(study[::2], ["a", "b"])
    with pytest.warns(boldkit.BoldkitWarning, match="2 of these 2 scans have the IDs of people"):
        boldkit.predict(model, study[1::2])


def test_set_wins_over_the_config_file(tmp_path):
    config = write(tmp_path / "a.toml", "\ufeffwidth = 8\r\nepochs = 2\r\n[tff]\r\nblocks = [1, 2]\r\n")
    typed = ["width = 16", "anatomy=none", "two_step=False", "blocks=1,2", "rate=1e-3", "stimulus='1'"]
    assert ModelOptions(config=config, assignments=typed).settings() == {
        **{"width": 16, "epochs": 2, "tff.blocks": [1, 2], "anatomy": "none", "two_step": False},
        **{"blocks": [1, 2], "rate": 0.001, "stimulus": "1"},
    }


def test_a_bundle_repeats_its_cleaning_and_its_cutting_into_events(cli, tiny_manifest, tmp_path):
    blocks = [["onset", "duration", "kind"], *([8 * n, 8, "ab"[n % 2]] for n in range(4))]
    known = relisted(tiny_manifest, tmp_path / "known.tsv", events=write(tmp_path / "a.tsv", blocks))
    timed = write(tmp_path / "b.tsv", [row[:2] for row in blocks])
    unknown = relisted(tiny_manifest, tmp_path / "unknown.tsv", events=timed)
    options = ["--target", "kind", "--lag", 4, "--smoothing", 30]
    assert cli("fit", "voxel-linear", known, "--out", tmp_path / "model", *options).status == 0
    labelled, unlabelled = (boldkit.predict(tmp_path / "model", data) for data in (known, unknown))
    assert labelled["observed"].tolist() == list("ab") * 24 and unlabelled["observed"].isna().all()
    samples = boldkit.samples(known, "kind", lag=4, smoothing=30).study
    expected = boldkit.load(tmp_path / "model").predict_proba(samples)
    for table in (labelled, unlabelled):
        np.testing.assert_array_equal(table[["p_a", "p_b"]], expected)
    assert_refused(cli("predict", tmp_path / "model", tiny_manifest, "--out", tmp_path / "p.tsv"), "events")


def test_labels_stay_text_from_the_manifest_to_the_report(cli, tiny_manifest, tmp_path):
    labels = ["<script>", "=1+1", "../x"]
    people = [f"{label}{number}" for number, label in enumerate(labels * 4)]
    data = relisted(tiny_manifest, tmp_path / "scans.tsv", group=labels * 4, participant_id=people)
    out = tmp_path / "out"
    assert cli("fit", "voxel-linear", data, "--target", "group", "--out", out / "model").status == 0
    assert cli("predict", out / "model", data, "--out", out / "p.tsv").status == 0
    assert boldkit.load(out / "model").classes_.tolist() == sorted(labels)
    assert read(out / "p.tsv")["observed"].tolist()[:3] == ["<script>", "'=1+1", "../x"]
    page = (out / "model" / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert sorted(path.name for path in out.iterdir()) == ["model", "p.tsv"]


def test_two_runs_cannot_share_an_output(cli, tiny_manifest, tmp_path):
    with output_folder(tmp_path, "model.json"):
        assert_refused(cli("pretrain", tiny_manifest, "--out", tmp_path), "Another run")


def test_a_full_disk_is_a_clear_error_and_the_run_resumes(cli, tiny_manifest, bundle, tmp_path):
    command = ["fit", "tff", tiny_manifest, "--target", "group", "--out", tmp_path, *quick("tff")]
    with full_disk(30_000):
        finished = cli(*command)
    assert finished.status == 1 and "Free some disk space" in finished.err
    assert cli(*command).status == 0
    assert (tmp_path / "weights.safetensors").read_bytes() == (bundle / "weights.safetensors").read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_fit_finishes_with_the_result_of_an_undisturbed_one(cli, tiny_manifest, bundle, tmp_path):
    command = ["fit", "tff", tiny_manifest, "--target", "group", "--out", tmp_path, *quick("tff")]
    saving_every_step = (
        "import boldkit.training.loop as loop, boldkit.cli as cli; loop.CHECKPOINT_SECONDS = -1"
    )
    with subprocess.Popen([sys.executable, "-c", f"{saving_every_step}; cli.main()", *command]) as process:
        while not any(tmp_path.glob(".boldkit/*/work-*/training-1.pt")) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "model.json").exists()
    assert cli(*command).status == 0
    assert (tmp_path / "weights.safetensors").read_bytes() == (bundle / "weights.safetensors").read_bytes()


def test_help_imports_no_heavy_module():
    heavy = {"torch", "numpy", "pandas", "scipy", "sklearn", "nibabel", "nilearn", "matplotlib"}
    for arguments in (["--help"], ["compare", "--help"]):
        command = [sys.executable, "-X", "importtime", "-m", "boldkit", *arguments]
        finished = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
        assert "Usage" in finished.stdout and "typer" in imported and not heavy & imported
