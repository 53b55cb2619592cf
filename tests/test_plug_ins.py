"""A package that boldkit has never heard of adds a linear model and a network."""

import importlib
import json
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import boldkit
from boldkit.core import registry

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")

LINEAR = """
import numpy as np

import boldkit
from boldkit.features import RegionFeatures


class Degrees(RegionFeatures):
    def measure(self, series, tr):
        return np.abs(series.T @ series / len(series)).mean(axis=0)


class DegreeModel(boldkit.LinearModel):
    def make_features(self):
        return Degrees()


SPEC = boldkit.ModelSpec("degrees", DegreeModel, "ridge regression on each region's degree (Lab, 2026)",
                         citations={"Lab, 2026": "The Lab (2026). Degrees."}, needs_time=True)
"""
NETWORK = """
from torch import nn

import boldkit


class Mixer(nn.Module):
    def __init__(self, n_regions, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(n_regions, width), nn.GELU())

    def forward_features(self, windows):
        return self.layers(windows)


class MixerModel(boldkit.NetworkModel):
    width: int = 8

    def make_backbone(self, n_regions, window):
        return Mixer(n_regions, self.width)


SPEC = boldkit.ModelSpec("mixer", MixerModel, "a perceptron on each frame", needs_time=True)
"""
ENTRY_POINTS = """[boldkit.models]
degrees = lab_models.linear:SPEC
mixer = lab_models.network:SPEC
broken = lab_models.absent:SPEC
"""


@contextmanager
def installed(folder):
    files = {
        "lab_models/__init__.py": "",
        "lab_models/linear.py": LINEAR,
        "lab_models/network.py": NETWORK,
        "lab_models-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: lab-models\nVersion: 1.0\n",
        "lab_models-1.0.dist-info/entry_points.txt": ENTRY_POINTS,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(registry, "_SPECS", {})
        importlib.invalidate_caches()
        registry._offered.cache_clear()
        try:
            yield
        finally:
            registry._offered.cache_clear()
            for name in [name for name in sys.modules if name.startswith("lab_models")]:
                del sys.modules[name]


@pytest.fixture
def package(tmp_path):
    with installed(tmp_path / "site"):
        yield


def test_both_run_through_every_command_on_real_people(package, real_data, cli, tmp_path):
    assert max(len(text.splitlines()) for text in (LINEAR, NETWORK)) < 40
    table = pd.read_csv(real_data / "abide/scans.tsv", sep="\t")[::12]
    table.assign(path=[real_data / "abide" / path for path in table["path"]]).to_csv(
        data := tmp_path / "scans.tsv", sep="\t", index=False
    )
    atlas = real_data / "abide/atlas.nii.gz"
    for name, more in {"degrees": [], "mixer": ["--set", "epochs=2", "--set", "head=mean"]}.items():
        bundle = tmp_path / name
        assert (
            cli("fit", name, data, "--target", "diagnosis", "--out", bundle, "--atlas", atlas, *more).status
            == 0
        )
        assert cli("predict", bundle, data, "--out", bundle / "new.tsv").status == 0
        assert pd.read_csv(bundle / "new.tsv", sep="\t")["p_autism"].std() > 0
        assert cli("explain", bundle, data, "--out", bundle / "map").status == 0
        assert pd.read_csv(bundle / "map/regions.tsv", sep="\t")["importance"].nunique() > 50
    options = ["--set", "mixer.epochs=2", "--set", "mixer.width=4,8", "--folds", 2, "--jobs", 1]
    done = cli(
        "compare",
        data,
        "--target",
        "diagnosis",
        "--models",
        "degrees,mixer",
        "--out",
        tmp_path / "c",
        *options,
    )
    assert done.status == 0
    assert {"degrees", "mixer"} < set(boldkit.load_comparison(tmp_path / "c").scores["model"])
    assert "The Lab (2026). Degrees." in (tmp_path / "c/report.html").read_text()


def test_both_pass_the_contract_checks(package):
    boldkit.check_model("degrees", {"n_regions": 6})
    boldkit.check_model("mixer", {"n_regions": 6, "epochs": 1, "window": 8, "device": "cpu"})


def test_a_broken_package_is_named_and_stops_no_other_model(package):
    with pytest.raises(boldkit.InputError, match=r"broken of the package lab-models.*lab_models\.absent"):
        boldkit.make_model("broken", "regression")
    assert boldkit.make_model("degrees", "regression").task == "regression"


def test_a_bundle_names_the_package_to_install_and_imports_nothing(tmp_path):
    series = list(np.random.default_rng(0).normal(size=(8, 20, 4)))
    with installed(tmp_path / "site"):
        boldkit.make_model("degrees", "regression").fit(series, np.arange(8.0)).save(tmp_path / "bundle")
    assert json.loads((tmp_path / "bundle/model.json").read_text())["model"]["$model"] == "degrees"
    with pytest.raises(boldkit.InputError, match="Install the package lab-models"):
        boldkit.load(tmp_path / "bundle")


class Unseeded(boldkit.features.RegionFeatures):
    def measure(self, series, tr):
        return series.std(axis=0) + np.random.default_rng().normal(size=series.shape[1])


class Peeking(boldkit.features.SpectrumFeatures):
    def _apply(self, study):
        return (values := super()._apply(study)) - values.mean(axis=0)


@pytest.mark.parametrize(("kind", "message"), [(Unseeded, "random_state"), (Peeking, "beside it")])
def test_the_contract_checks_notice_a_broken_promise(kind, message, monkeypatch):
    class Model(boldkit.LinearModel):
        def make_features(self):
            return kind()

    monkeypatch.setattr(registry, "_SPECS", {})
    with pytest.raises(AssertionError, match=message):
        boldkit.check_model(boldkit.ModelSpec("faulty", Model, "a model", geometries=["parcels"]))
