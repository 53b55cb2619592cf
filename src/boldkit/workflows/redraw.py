"""Drawing a finished folder's report again."""

from pathlib import Path

from boldkit.core.bundle import DESCRIPTION, load
from boldkit.core.hub import is_on_hub
from boldkit.errors import InputError
from boldkit.files import PathLike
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
    if (folder / DESCRIPTION).exists():
        return write_bundle_report(load(folder), folder)
    if (folder / EVALUATION).exists():
        return write_evaluation_report(folder, figures)
    if not (folder / "scores.tsv").exists():
        raise InputError(f"{folder} has no {DESCRIPTION} and no scores.tsv. Give a bundle or a comparison.")
    return write_comparison_report(folder, figures)
