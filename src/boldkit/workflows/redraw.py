"""Drawing a finished folder's report again."""

from pathlib import Path

from boldkit.comparison.summary import SUMMARY
from boldkit.core.bundle import DESCRIPTION, load
from boldkit.core.hub import is_on_hub
from boldkit.errors import InputError
from boldkit.files import PathLike
from boldkit.outputs import amended
from boldkit.report.bundle import write_bundle_report
from boldkit.report.comparison import write_comparison_report
from boldkit.report.evaluation import EVALUATION, write_evaluation_report


def redraw_report(folder: PathLike, figures: str = "svg", out: PathLike | None = None) -> Path:
    """`out` is a folder for a bundle's report, if not the bundle's own."""
    folder = Path(folder)
    if figures not in ("svg", "pdf"):
        raise InputError(f"--figures is '{figures}'. Give svg or pdf.")
    if out is not None or is_on_hub(folder):
        if out is None:
            raise InputError(f"{folder.as_posix()} is on the hub. Name a folder for its report with --out.")
        model = load(folder)
        if Path(out, "report.html").exists():
            raise InputError(f"{out} already holds a report.html. Choose another --out.")
        return write_bundle_report(model, Path(out))
    marker = next((name for name in (DESCRIPTION, EVALUATION) if (folder / name).exists()), SUMMARY)
    if marker == SUMMARY and not (folder / "scores.tsv").exists():
        raise InputError(f"{folder} has no {DESCRIPTION} and no scores.tsv. Give a bundle or a comparison.")
    with amended(folder, marker) as (output, stage):
        if marker == DESCRIPTION:
            write_bundle_report(load(folder), stage)
        else:
            write = write_evaluation_report if marker == EVALUATION else write_comparison_report
            write(folder, figures, stage)
        # A figure that is still drawn stays in the other format too.
        drawn = {file.stem for file in stage.glob("figures/*")}
        earlier = [name for name in output.files if name.startswith("figures/")]
        output.move_in(stage, [name for name in earlier if Path(name).stem not in drawn], settings_hold=True)
    return folder / "report.html"
