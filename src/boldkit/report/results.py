"""A comparison as a Python object, which draws itself."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from boldkit.comparison.results import Tables, read_tables
from boldkit.comparison.summary import read_summary
from boldkit.errors import InputError
from boldkit.files import PathLike
from boldkit.report import comparison_figures as figures
from boldkit.report.comparison import headline_html
from boldkit.report.findings import Findings
from boldkit.report.page import Picture
from boldkit.report.within import each_person


@dataclass(frozen=True, repr=False)
class Comparison(Tables):
    """What `compare` returns. Each table is also written to the output folder, as a TSV file of its name.

    Args:
        scores, sites, subgroups: Each model's metrics with their intervals: in all, by site, and by subgroup.
        differences: The same for each pair of models.
        confounds, added_value: The partial confounder tests, and what adjusted models add to the covariates.
        people: With `within`, each person's metrics.
        predictions: For every model, repeat and sample.
        folds, cohort: Who was tested in which fold, and who was left out.
        failures: The jobs that failed. A model that lacks a fold's predictions is in no other table.
        reliance, maps: With `explain`, what each model relies on, and its mean map over the folds.
        summary: All that the report is drawn from.
    """

    summary: dict[str, Any]

    def plot(self, kind: str = "scores") -> Figure:
        """One of the report's figures.

        Args:
            kind: "scores", "predictions" (confusion matrices, or predicted against true), "roc",
                "calibration", "sites" or "people".
        """
        findings = Findings(self.summary)
        offered: dict[str, Callable[[Findings], Picture]] = {
            "scores": figures.forest,
            "predictions": figures.confusions if findings["classes"] else figures.predicted_against_true,
        }
        offered |= {"roc": figures.roc} if findings["classes"] else {}
        offered |= {"calibration": figures.calibration} if findings.has_calibration else {}
        offered |= {"sites": figures.by_site} if findings["sites"] else {}
        offered |= {"people": each_person} if findings["people"] else {}
        if not findings["scores"]:
            raise InputError("No model finished, so there is nothing to plot. See `failures`.")
        if kind not in offered:
            raise InputError(f"This comparison has no plot '{kind}'. Choose from {', '.join(offered)}.")
        return offered[kind](findings).figure

    def __repr__(self) -> str:
        return f"Comparison(\n{self.scores.to_string(index=False, float_format='{:.3f}'.format)}\n)"

    def _repr_html_(self) -> str:
        return headline_html(Findings(self.summary))


def load_comparison(folder: PathLike) -> Comparison:
    """Open a finished comparison again, without its scans.

    Args:
        folder: What `compare` was given as `out`.
    """
    summary = read_summary(folder)
    return Comparison(
        **read_tables(Path(folder), summary["classes"], bool(summary["people"])), summary=summary
    )
