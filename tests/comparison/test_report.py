import os
import shutil
import subprocess

import matplotlib.image
import numpy as np
import pytest

import boldkit

pytestmark = pytest.mark.finished_pictures
HOSTILE = '<img src=x onerror="document.title=1"> $5_'


@pytest.fixture(scope="module")
def anatomical(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anatomical")
    manifest = boldkit.simulate_study(
        folder / "study", effect="anatomy", effect_size=3, n_people=30, n_frames=12, voxel_size=12.0
    )
    boldkit.compare(manifest, "group", ["voxel-linear"], folder, folds=3, jobs=1, explain=True)
    return folder


def chromium(page, folder, *flags):
    program = shutil.which("chromium") or pytest.skip("chromium is not installed")
    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    basics = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={folder / 'profile'}"]
    command = [program, *basics, *offline, *as_root, *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_on_an_anatomical_effect_the_mean_image_does_as_well(anatomical):
    page = (anatomical / "report.html").read_text()
    assert "voxel-linear predicts group" in page
    assert (
        0 < page.find("voxel-linear is not clearly better than the mean image") < page.find("predicts group")
    )
    assert "as well as" not in page
    assert "voxel-linear relies on anatomy." in page
    assert ">voxel-linear</text>" in (anatomical / "figures/scores.svg").read_text()


def test_a_site_that_tells_the_class_is_called_out(write_series, people, tmp_path):
    manifest = write_series(tmp_path, people.assign(site=people["group"].str[0]))
    boldkit.compare(manifest, "group", ["tangent"], tmp_path / "out", jobs=1)
    page = (tmp_path / "out/report.html").read_text()
    assert '"lead"><p>tangent is not clearly better than the covariates control (site)' in page


def test_no_effect_is_no_claim(write_series, people, tmp_path):
    manifest = write_series(tmp_path, people.assign(coin=np.array(list("hhtt") * 6)))
    boldkit.compare(manifest, "coin", ["tangent"], tmp_path / "out", jobs=1)
    assert "No model predicts coin" in (tmp_path / "out/report.html").read_text()


def test_the_report_is_redrawn_from_the_folder_alone(anatomical, cli, tmp_path):
    for name in ("comparison.json", "scores.tsv"):
        shutil.copy(anatomical / name, tmp_path)
    shutil.copytree(anatomical / "maps", tmp_path / "maps")
    assert cli("report", tmp_path).status == 0
    assert (tmp_path / "report.html").read_text() == (anatomical / "report.html").read_text()


def test_in_a_browser_the_pictures_load_and_users_text_stays_text(write_series, people, tmp_path):
    table = people.assign(kind=people["group"].replace("patient", HOSTILE), site=people["site"] + HOSTILE)
    boldkit.compare(write_series(tmp_path, table), "kind", ["tangent"], tmp_path / "out", jobs=1)
    page = (tmp_path / "out/report.html").read_text()
    assert "sub-0" not in page
    probe = """<script>onload = () => document.title += ` | ${document.images.length} ${
        [...document.images].filter(image => image.naturalWidth && image.src.startsWith('data:')).length
        } ${document.documentElement.scrollWidth <= innerWidth}`</script>"""
    (tmp_path / "probed.html").write_text(page + probe)
    shot = tmp_path / "shot.png"
    dom = chromium(
        tmp_path / "probed.html", tmp_path, "--dump-dom", f"--screenshot={shot}", "--window-size=900,900"
    )
    assert "<title>Predicting kind | 5 5 true</title>" in dom
    assert matplotlib.image.imread(shot).std() > 0.05
