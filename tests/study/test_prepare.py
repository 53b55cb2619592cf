import json
import os
import pickle
import signal
import subprocess
import sys
import time

import nibabel as nib
import numpy as np
import pytest

from boldkit.errors import BoldkitWarning, InputError
from boldkit.loading import as_study, load_study, prepare
from boldkit.outputs import output_folder
from tests.full_disk import full_disk
from tests.scan_files import bold, image, save, told, write

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    for n in range(3):
        save(folder / f"sub-{n}.nii.gz", bold(n))
    write(folder / "sub-0_events.tsv", [["onset", "duration", "kind"], [2, 4, "x"]])
    write(
        folder / "participants.tsv",
        [["participant_id", "group"], *([f"sub-{n}", "ab"[n % 2]] for n in range(4))],
    )
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".boldkit" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_a_prepared_study_can_be_moved_relabelled_and_selected_from(data, tmp_path):
    before = contents(data)
    made = prepare(data, tmp_path / "study", voxel_size=6)
    stored = [scan.stored.copy() for scan in made]
    assert contents(data) == before
    moved = (tmp_path / "study").rename(tmp_path / "moved")
    data.rename(tmp_path / "gone")
    study = load_study(moved)
    for scan, original, values in zip(study, made, stored, strict=True):
        np.testing.assert_array_equal(scan.stored, values)
        assert {**vars(scan), "folder": None} == {**vars(original), "folder": None}
    assert study.excluded == made.excluded != ()
    table = write(tmp_path / "new.csv", "id,age\n0,20\n1,30\n2,40\n")
    chosen = load_study(moved, labels=table, select={"group": "a"}, participant_label=["1", "2"])
    assert [scan.labels for scan in chosen] == [{"group": "a", "age": "40"}]
    assert len(pickle.dumps(study[0])) < 2000


def test_a_prepared_study_refuses_another_preparation_but_not_a_models(data, tmp_path):
    out = tmp_path / "study"
    preparation = prepare(data, out, voxel_size=6)[0].preparation
    assert load_study(out, **preparation)[0].preparation == preparation
    assert load_study(out, like={"voxel_size": 4})[0].preparation == preparation
    with pytest.raises(InputError, match=r"already prepared.*voxel_size 6\.0 against 4\.0"):
        load_study(out, voxel_size=4)
    with pytest.raises(InputError, match="another mask"):
        load_study(out, mask=data / "sub-0.nii.gz")
    assert load_study(data, like=preparation, smoothing=5)[0].preparation == {**preparation, "smoothing": 5}
    assert load_study(data, like=preparation, voxel_size=0)[0].preparation == {"detrend": True}


def test_loading_replaces_its_own_cache_and_never_a_prepared_study(data, tmp_path):
    prepare(data, tmp_path / "study")
    load_study(data, out=tmp_path / "study")
    with pytest.raises(InputError, match=r"other settings \(participant_label\)"):
        load_study(data, out=tmp_path / "study", participant_label=["0"])
    assert len(load_study(tmp_path / "study")) == 3
    load_study(data, out=tmp_path / "cache")
    assert len(load_study(data, out=tmp_path / "cache", participant_label=["0"])) == 1


def test_other_settings_need_overwrite(data, tmp_path, cli):
    out = tmp_path / "study"
    assert cli("prepare", data, "--out", out).status == 0
    finished = cli("prepare", data, "--out", out, "--no-detrend")
    assert (finished.status, "--overwrite" in finished.err) == (2, True)
    assert cli("prepare", data, "--out", out, "--no-detrend", "--overwrite").status == 0
    assert load_study(out)[0].preparation == {"detrend": False}
    assert len(list((out / "scans").iterdir())) == 3


def test_preparing_again_redoes_only_what_changed_or_was_damaged(data, tmp_path):
    out = tmp_path / "study"
    first = prepare(data, out)
    written = (first[0].folder / "frames.npy").stat().st_mtime_ns
    save(data / "sub-1.nii.gz", bold(9))
    os.truncate(first[2].folder / "frames.npy", 200)
    assert "sub-1.nii.gz: It has changed" in told(out, "warning")
    assert f"{first[2].folder} is missing or damaged" in told(out, "error")
    second = prepare(data, out)
    assert (second[0].folder / "frames.npy").stat().st_mtime_ns == written
    np.testing.assert_allclose(second[1].uncleaned(), bold(9).reshape(-1, 12).T, atol=0.1)
    assert contents(out) == contents(prepare(data, tmp_path / "fresh")[0].folder.parents[1])


def test_the_input_folder_is_no_output_and_an_output_inside_it_is_no_input(data):
    with pytest.raises(InputError, match="folder of the input"):
        prepare(data, data)
    prepare(data, data / "prepared")
    save(data / "model" / "factors.nii.gz")
    write(data / "model" / "model.json", {})
    assert len(load_study(data)) == 3


def test_a_newer_format_is_refused(data, tmp_path):
    prepare(data, tmp_path / "study")
    index = tmp_path / "study" / "study.json"
    write(index, {**json.loads(index.read_text()), "format": 2})
    with pytest.raises(InputError, match="Upgrade"):
        load_study(tmp_path / "study")


def test_two_runs_cannot_share_an_output(data, tmp_path):
    with output_folder(tmp_path / "study", "study.json"), pytest.raises(InputError, match="Another run"):
        prepare(data, tmp_path / "study")


@posix_only
def test_killed_runs_finish_with_the_result_of_an_undisturbed_one(tmp_path):
    for n in range(30):
        save(tmp_path / "data" / f"sub-{n}.nii", bold(n, (12, 12, 12, 40)))
    out = tmp_path / "study"
    command = [sys.executable, "-m", "boldkit", "prepare", tmp_path / "data", "--out", out]
    for enough in (2, 9):
        with subprocess.Popen(command, start_new_session=True) as process:
            while len(list(out.glob("scans/*"))) < enough and process.poll() is None:
                time.sleep(0.001)
            os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == -signal.SIGKILL
    if not (out / "study.json").exists():
        assert "not fully prepared" in told(out, "error")
    subprocess.run([*command, "--jobs", "2"], check=True)
    prepare(tmp_path / "data", tmp_path / "undisturbed")
    assert contents(out) == contents(tmp_path / "undisturbed")


def test_a_full_disk_is_a_clear_error_that_leaves_no_partial_scan(data, tmp_path, cli):
    save(data / "sub-2.nii.gz", bold(shape=(6, 5, 4, 4000)))
    with full_disk(1_000_000):
        finished = cli("prepare", data, "--out", tmp_path / "study")
    assert finished.status == 1
    assert str(tmp_path / "study") in finished.err and "Free some disk space" in finished.err
    assert len(list((tmp_path / "study" / "scans").iterdir())) == 2
    assert len(prepare(data, tmp_path / "study")) == 3


def test_lists_keep_their_order_and_reuse_what_was_prepared(data, tmp_path):
    paths = [
        data / "sub-2.nii.gz",
        str(data / "sub-0.nii.gz"),
        *(save(tmp_path / n / "rest.nii") for n in "ab"),
    ]
    known = as_study(paths[:1])[0]
    study = as_study([*paths, image(bold(7)), nib.load(paths[0]), known])
    assert study.participant_ids.tolist() == ["sub-2", "sub-0", "rest", "rest_2", "scan-5", "scan-6", "sub-2"]
    assert study[0].folder == known.folder and study[5].fingerprint == known.fingerprint
    assert study[2].origin != study[3].origin
    with pytest.raises(InputError, match="no scans"):
        as_study([])
    with pytest.raises(InputError, match=r"absent\.nii does not exist"):
        as_study([tmp_path / "absent.nii"])


def test_new_scans_are_prepared_like_the_training_scans_or_warned_of(data):
    preparation = {"voxel_size": 6.0, "detrend": True}
    assert as_study([data / "sub-0.nii.gz"], preparation, [2.0])[0].grid.voxel_size.tolist() == [6, 6, 6]
    study = load_study(data)
    with pytest.warns(BoldkitWarning, match=r"voxel_size none against 6\.0"):
        as_study(study, preparation)
    with pytest.warns(BoldkitWarning, match=r"TR 2 s\) is unlike the training scans' \(0\.72 s"):
        as_study(study, study[0].preparation, [0.72])


def test_reading_a_study_imports_neither_torch_nor_nilearn(data):
    code = f"import sys, boldkit; boldkit.load_study({str(data)!r}); "
    code += "print({'torch', 'nilearn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
