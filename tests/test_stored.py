"""What earlier releases stored opens and gives the same results, and what they offered is still there."""

import json
import shutil

import numpy as np
import pytest

import boldkit
from boldkit.workflows.redraw import redraw_report
from tests.public_surface import public_surface
from tests.quick_settings import QUICK
from tests.specimens import STORED, results
from tests.test_contract import outputs

pytestmark = pytest.mark.filterwarnings("ignore::boldkit.errors.BoldkitWarning")
every_release = pytest.mark.parametrize("release", sorted(STORED.glob("*")), ids=lambda path: path.name)


def bundles_with(file):
    found = sorted(path.parent for path in STORED.glob(f"*/*/*/{file}"))
    return pytest.mark.parametrize("bundle", found, ids=lambda path: "-".join(path.parts[-3:]))


def on_cpu(bundle):
    model = boldkit.load(bundle)
    return model.set_params(device="cpu", precision="fp32") if hasattr(model, "precision") else model


@bundles_with("expected.npy")
def test_a_stored_bundle_gives_its_stored_outputs_for_a_stored_study(bundle):
    expected = np.load(bundle / "expected.npy")
    found = outputs(on_cpu(bundle), boldkit.load_study(bundle.parents[1] / "study"))
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


@bundles_with("expected.npz")
def test_a_stored_bundle_predicts_explains_and_embeds_as_it_did(bundle, tmp_path):
    study, expected = boldkit.load_study(bundle.with_name("study")), dict(np.load(bundle / "expected.npz"))
    model = boldkit.load(bundle)
    assert [name for name in expected.pop("attributes") if not hasattr(model, name)] == []
    model.save(tmp_path / bundle.name)  # in today's format, which must lose nothing
    found = results(tmp_path / bundle.name, study)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=0.003 * np.abs(values).max(), err_msg=name)


@every_release
def test_a_stored_comparison_is_drawn_again(release, tmp_path):
    assert "tangent" in redraw_report(shutil.copytree(release / "comparison", tmp_path / "copy")).read_text()


@every_release
def test_every_released_name_parameter_and_flag_keeps_its_place_and_default(release):
    released, today = json.loads((release / "public.json").read_text()), public_surface(QUICK)
    assert [path for path in released if path not in today] == []
    assert {path: was for path, was in released.items() if was not in (today[path], "required")} == {}
    added = [path for path, now in today.items() if path not in released and now.endswith("required")]
    # A new parameter that must be given would break every call of a released function.
    assert [path for path in added if path.replace(" --", "(").partition("(")[0] in released] == []
