"""A whole comparison on a small simulated study."""

from pathlib import Path

from boldkit.comparison.summary import SUMMARY, read_summary
from boldkit.files import PathLike, read_json, write_json
from boldkit.progress import console
from boldkit.report.results import Comparison
from boldkit.report.wording import listed, place
from boldkit.simulate import simulate_study
from boldkit.workflows.compare import compare
from boldkit.workflows.redraw import redraw_report


def demo(out: PathLike, overwrite: bool = False) -> Comparison:
    """Patients differ from controls only in how two regions are coupled, which no control can see."""
    console.print("The study is of 48 simulated people. In the patients, two regions are coupled.")
    manifest = simulate_study(
        Path(out, "study"), n_people=48, n_frames=100, voxel_size=10.0, effect="coupling"
    )
    models = ["tff", "dmfa-svm", "tangent"]
    results = compare(
        manifest, "group", models, out, folds=3, explain=True, device="cpu", overwrite=overwrite
    )
    places = listed([place(centre) for centre in read_json(manifest.with_name("truth.json"))["centers_mm"]])
    truth = f"The simulated truth: patients differ only in how the regions at {places} are coupled."
    write_json(Path(out, SUMMARY), read_summary(out) | {"simulated": truth})
    redraw_report(out)
    return results
