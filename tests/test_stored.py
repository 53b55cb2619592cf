"""What earlier releases stored opens and gives the same results."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import boldkit
from boldkit.workflows.redraw import redraw_report
from tests.specimens import STORED, results
from tests.test_contract import outputs

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
every_release = pytest.mark.parametrize("release", sorted(STORED.glob("*")), ids=lambda path: path.name)


def bundles_with(file, releases="*"):
    found = sorted(path.parent for path in STORED.glob(f"{releases}/*/*/{file}"))
    return pytest.mark.parametrize("bundle", found, ids=lambda path: "-".join(path.parts[-3:]))


def on_cpu(bundle):
    model = boldkit.load(bundle)
    return model.set_params(device="cpu", precision="fp32") if hasattr(model, "precision") else model


def lost_arrays(old, new):
    """The names of those that the old bundle holds, and that are nowhere in the new one."""
    before, after = (load_file(folder / "weights.safetensors") for folder in (old, new))
    kept = {array.tobytes() for array in after.values()}
    lost = [name for name, array in before.items() if array.tobytes() not in kept]
    if boldkit.load(new).summary().name != "tff-linear":
        return lost
    # Its head is stacked anew, and the rest never took part in a prediction.
    return [name for name in lost if not re.search("transformer|head|maps_|slices_", name)]


@bundles_with("expected.npy")
def test_a_stored_bundle_gives_its_stored_outputs_for_a_stored_study(bundle):
    expected = np.load(bundle / "expected.npy")
    found = outputs(on_cpu(bundle), boldkit.load_study(bundle.parents[1] / "study"))
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


@bundles_with("expected.npz")
def test_a_stored_bundle_predicts_explains_and_embeds_as_it_did(bundle, tmp_path):
    study, expected = boldkit.load_study(bundle.with_name("study")), dict(np.load(bundle / "expected.npz"))
    model = boldkit.load(bundle)
    del expected["attributes"]
    model.save(tmp_path / bundle.name)  # in today's format, which must lose nothing
    assert lost_arrays(bundle, tmp_path / bundle.name) == []
    found = results(tmp_path / bundle.name, study)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=0.003 * np.abs(values).max(), err_msg=name)


@every_release
def test_a_stored_comparison_is_drawn_again(release, tmp_path):
    assert "tangent" in redraw_report(shutil.copytree(release / "comparison", tmp_path / "copy")).read_text()


@bundles_with("expected.npz", "0.2.0")
def test_a_stored_bundle_is_exported_and_drawn(bundle, tmp_path):
    if bundle.name in ("roi-svm", "roi-svm-rbf"):
        with pytest.raises(boldkit.InputError, match="RBF kernel"):
            boldkit.export(bundle, tmp_path, allow_single=True)
        return
    shared = boldkit.export(bundle, tmp_path, allow_single=True)
    assert "sub-0" not in (tmp_path / "model.json").read_text()
    if bundle.parent.name != "surfaces" and not bundle.name.endswith("export"):  # others of the same models
        assert f"A fitted {shared.summary().name} model" in redraw_report(tmp_path).read_text()
    if hasattr(shared, "predict"):
        expected = np.load(bundle / "expected.npz")["predict"]
        table = boldkit.predict(tmp_path, bundle.with_name("study"), device="cpu", precision="fp32")
        found = table.drop(columns="onset").select_dtypes("number")
        np.testing.assert_allclose(found, expected, atol=0.003 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["tff-paper", "dmfa-states"])
def test_a_stored_bundle_is_drawn_with_the_scans_that_it_shows(name, tmp_path):
    page = redraw_report(STORED / "0.2.0/scans" / name, out=tmp_path).read_text()
    assert "Reconstruction" in page and "data:image/png" in page


@pytest.mark.parametrize("name", ["scans/best", "events/tff"])
def test_a_stored_bundle_is_evaluated(name):
    bundle = STORED / "0.2.0" / name
    found = boldkit.evaluate(bundle, bundle.with_name("study"), device="cpu", precision="fp32")
    outputs = found.predictions.filter(regex="^p_" if "best" not in name else "predicted")
    expected = np.load(bundle / "expected.npz")["predict"][:, : outputs.shape[1]]
    np.testing.assert_allclose(outputs, expected, atol=0.003 * np.abs(expected).max())
    assert found.summary["seen_people"] == 0 and len(found.scores)


def test_a_stored_adjusted_bundle_is_scored_among_like_people_of_whom_four_have_none():
    bundle = STORED / "0.2.0/series/tangent-adjusted-export"
    with pytest.raises(
        boldkit.InputError, match="0 samples are tested beside another of like age, sex, site"
    ):
        boldkit.evaluate(bundle, bundle.with_name("study"))


def test_a_stored_comparison_holds_its_maps_permutations_and_subgroups():
    found = boldkit.load_comparison(STORED / "0.2.0/comparison")
    assert found.maps["tangent"].image.get_fdata().any()
    assert found.scores.query("model == 'tangent'")["p"].notna().any()
    assert set(found.subgroups["subgroup"]) >= {"F", "M"}


def test_a_stored_evaluation_is_drawn_again_and_goes_on_a_card(tmp_path):
    bundle, stored = STORED / "0.2.0/scans/tangent", STORED / "0.2.0/evaluation"
    assert "another cohort" in redraw_report(shutil.copytree(stored, tmp_path / "copy")).read_text()
    boldkit.export(bundle, tmp_path / "shared", scores=stored)
    auc = pd.read_csv(stored / "scores.tsv", sep="\t").query("metric == 'auc'")["value"].item()
    assert f"| {auc:.2f}" in (tmp_path / "shared/README.md").read_text()


def test_loading_other_scans_does_not_replace_a_released_study(tiny_manifest, tmp_path):
    folder = shutil.copytree(STORED / "0.1.0/study", tmp_path / "study")
    before = (folder / "study.json").read_bytes()
    with pytest.raises(boldkit.InputError, match="prepared with other settings"):
        boldkit.load_study(tiny_manifest, out=folder)
    assert (folder / "study.json").read_bytes() == before
