"""A whole comparison on a small simulated study."""

from pathlib import Path

from boldkit.comparison.results import Comparison
from boldkit.comparison.summary import SUMMARY, read_summary
from boldkit.files import PathLike, write_json
from boldkit.report.comparison import write_comparison_report
from boldkit.simulate import simulate_study
from boldkit.workflows.compare import compare


def demo(out: PathLike, overwrite: bool = False) -> Comparison:
    """Patients differ from controls only in how two brain networks are coupled, which no control can see."""
    manifest = Path(out, "study", "manifest.tsv")
    if not manifest.exists():
        manifest = simulate_study(
            manifest.parent, n_people=48, n_frames=100, voxel_size=10.0, effect="coupling"
        )
    models = ["tff", "dmfa-svm", "tangent"]
    results = compare(
        manifest, "group", models, out, folds=3, explain=True, device="cpu", overwrite=overwrite
    )
    write_json(Path(out, SUMMARY), read_summary(out) | {"simulated": True})
    write_comparison_report(out)
    return results
