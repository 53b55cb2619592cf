import json
import tomllib
from pathlib import Path

import nibabel as nib
import pandas as pd
import pytest

import boldkit
from boldkit.comparison.lineup import make_lineup
from boldkit.comparison.naming import named_models
from boldkit.comparison.protocol import plan
from boldkit.sampling import labelled
from tests.quick_settings import QUICK

pytestmark = pytest.mark.usefixtures("short_epochs")
EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return boldkit.simulate_study(tmp_path_factory.mktemp("tiny"), n_people=12, n_frames=8, voxel_size=20.0)


@pytest.fixture
def run(cli, tmp_path):
    def run(data, config, *more):
        flags = ["--target=group", "--folds=2", "--jobs=1", "--device=cpu", "--out", tmp_path / "out"]
        done = cli("compare", data, "--config", EXPERIMENTS / config, *flags, *more)
        assert done.status == 0, done.err
        return json.loads((tmp_path / "out/comparison.json").read_text())["models"]

    return run


def quick(*models):
    return [f"--set={model}.{key}={value}" for model in models for key, value in QUICK[model].items()]


@pytest.mark.parametrize("config", sorted(path.name for path in EXPERIMENTS.glob("*.toml")))
def test_every_config_names_models_that_differ(config, simulated):
    settings = tomllib.loads((EXPERIMENTS / config).read_text())
    kinds = named_models(settings.pop("models"), settings)
    lineup = make_lineup(kinds, settings, {}, plan(labelled(boldkit.load_study(simulated), "group")))
    assert len({(one.family, one.train_share) for one in lineup}) == len(lineup) > len(kinds)


def test_each_ablation_changes_the_predictions(run, simulated, tmp_path):
    names = ["tff", "no-intensity", "no-l1", "global-only", "one-step"]
    small = [f"--set=tff.{value}" for value in ("perceptual_loss=false", "blocks=1,0", "feedforward=8")]
    run(simulated, "ablations.toml", f"--models={','.join(names)}", "--preset=paper", *small, *quick("tff"))
    outputs = (
        pd.read_csv(tmp_path / "out/predictions.tsv", sep="\t").groupby("model")["p_patient"].apply(tuple)
    )
    assert outputs[names].nunique() == len(names)


def test_the_report_says_what_the_network_added(simulated, tmp_path):
    settings = {"tff": QUICK["tff"], "tff-linear": QUICK["tff-linear"]}
    results = boldkit.compare(
        simulated, "group", "tff", tmp_path, settings=settings, folds=2, jobs=1, device="cpu"
    )
    assert {"tff", "tff-linear"} < set(results.scores["model"])
    page = (tmp_path / "report.html").read_text()
    assert "To tff-linear, the linear model that it contains, tff added" in page


def test_training_sizes_become_a_curve(run, manifest, tmp_path):
    models = run(manifest, "training-size.toml", "--models=tangent", "--set=tangent.train_share=0.35,0.7,1")
    assert [models[name]["n_trained"] for name in ("tangent-35", "tangent-70", "tangent")] == [4, 8, 12]
    assert "Training-set size" in (tmp_path / "out/report.html").read_text()


def test_pretraining_on_the_unlabelled_people_of_the_same_study(run, simulated, cli, tmp_path):
    table = pd.read_csv(simulated, sep="\t")
    table[:8].to_csv(simulated.with_name("labelled.tsv"), sep="\t", index=False)
    table[8:].drop(columns="group").to_csv(simulated.with_name("unlabelled.tsv"), sep="\t", index=False)
    small = [flag.replace("tff.", "") for flag in quick("tff") if ".epochs" not in flag]
    assert (
        cli("pretrain", simulated.with_name("unlabelled.tsv"), "--out", tmp_path / "base", *small).status == 0
    )
    start = ["--init", tmp_path / "base", *quick("tff", "tff-vanilla"), "--set=tff.epochs=2"]
    models = run(simulated.with_name("labelled.tsv"), "pretraining.toml", *start)
    assert [models[name]["init"] for name in ("tff", "tff-vanilla")] == [True, False]
    assert len(models["tff"]["convergence"]) > len(models["tff-vanilla"]["convergence"]) > 0
    assert "Convergence" in (tmp_path / "out/report.html").read_text()


def test_structural_images(run, simulated, tmp_path):
    table = pd.read_csv(simulated, sep="\t").drop(columns="tr")
    for row, path in enumerate(table["path"]):
        nib.load(simulated.parent / path).slicer[..., 0].to_filename(tmp_path / f"{row}.nii")
    table.assign(path=[f"{row}.nii" for row in table.index]).to_csv(
        tmp_path / "t1.tsv", sep="\t", index=False
    )
    small = [flag for flag in quick("tff", "tff-vanilla") if "window" not in flag]
    models = run(tmp_path / "t1.tsv", "structural.toml", "--explain", *small)
    assert models["tff"]["settings"]["window"] == ["1"]
    assert nib.load(tmp_path / "out/maps/tff/attribution.nii.gz").get_fdata().any()
