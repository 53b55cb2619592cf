"""What earlier releases stored still opens, and gives the same results.

`python -m tests.test_stored` writes this release's specimens, from simulated scans. Once released, they stay.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import boldkit
from boldkit.workflows.redraw import redraw_report
from tests.quick_settings import QUICK
from tests.test_contract import outputs

STORED = Path(__file__).with_name("stored")
MODELS = {"tff": "group", "dmfa": None, "tangent": "age", "voxel-linear": "group", "stgcn": "group"}


def on_cpu(bundle):
    model = boldkit.load(bundle)
    return model.set_params(device="cpu", precision="fp32") if hasattr(model, "precision") else model


@pytest.mark.parametrize(
    "bundle", sorted(STORED.glob("*/bundles/*")), ids=lambda path: "-".join(path.parts[-3::2])
)
def test_a_stored_bundle_gives_its_stored_outputs_for_a_stored_study(bundle):
    expected = np.load(bundle / "expected.npy")
    found = outputs(on_cpu(bundle), boldkit.load_study(bundle.parents[1] / "study"))
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("release", sorted(STORED.glob("*")), ids=lambda path: path.name)
def test_a_stored_comparison_is_drawn_again(release, tmp_path):
    assert "tangent" in redraw_report(shutil.copytree(release / "comparison", tmp_path / "copy")).read_text()


def write_specimens(folder, scratch):
    manifest = boldkit.simulate_study(scratch / "data", n_people=12, n_frames=16, voxel_size=32)
    study = boldkit.prepare(manifest, scratch / "study", participant_label=["sub-001"])
    shutil.copytree(scratch / "study", folder / "study", ignore=shutil.ignore_patterns(".*"))
    index = folder / "study" / "study.json"
    index.write_text(index.read_text().replace(str(scratch.resolve()), "simulated"))
    for name, target in MODELS.items():
        bundle = folder / "bundles" / name
        boldkit.fit(name, manifest, scratch / name, target=target, parameters=QUICK[name])
        shutil.copytree(
            scratch / name, bundle, ignore=shutil.ignore_patterns(".*", "*.html", "*.tsv", "*.gz")
        )
        np.save(bundle / "expected.npy", outputs(on_cpu(bundle), study))
    settings = {"tangent": QUICK["tangent"]}
    boldkit.compare(
        manifest, "group", ["tangent"], scratch / "comparison", folds=2, jobs=1, settings=settings
    )
    shutil.copytree(
        scratch / "comparison", folder / "comparison", ignore=shutil.ignore_patterns(".*", "*.html")
    )


if __name__ == "__main__":
    shutil.rmtree(STORED / boldkit.__version__, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_specimens(STORED / boldkit.__version__, Path(scratch))
