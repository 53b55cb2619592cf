"""Drawing a finished folder's report again."""

from pathlib import Path

from boldkit.core.bundle import DESCRIPTION, load
from boldkit.errors import InputError
from boldkit.files import PathLike
from boldkit.report.bundle import write_bundle_report


def redraw_report(folder: PathLike) -> Path:
    folder = Path(folder)
    if (folder / DESCRIPTION).exists():
        return write_bundle_report(load(folder), folder)
    if not (folder / "scores.tsv").exists():
        raise InputError(f"{folder} has no {DESCRIPTION} and no scores.tsv. Give a bundle or a comparison.")
    from boldkit.report.comparison import write_comparison_report

    write_comparison_report(folder)
    return folder / "report.html"
