"""The report of one fitted model, drawn from its bundle alone."""

from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from boldkit import __version__
from boldkit.core.estimator import Estimator
from boldkit.core.summary import FitSummary
from boldkit.core.supervised import Supervised
from boldkit.report.factors import factor_sections
from boldkit.report.losses import loss_section
from boldkit.report.methods import described, prepared
from boldkit.report.page import Section, fragment, write_page
from boldkit.report.reconstruction import reconstruction_section
from boldkit.report.wording import people
from boldkit.text import counted


def write_bundle_report(model: Estimator, folder: Path) -> Path:
    summary = model.summary()
    title = f"A fitted {summary.name} model"
    write_page(folder / "report.html", title, lead(model, summary), _sections(model, summary))
    return folder / "report.html"


def model_html(model: Estimator) -> str:
    """For a notebook."""
    if not model.is_fitted:
        return f"<pre>{escape(repr(model))}</pre><p>Not fitted.</p>"
    summary = model.summary()
    return fragment(lead(model, summary), _sections(model, summary))


def _sections(model: Estimator, summary: FitSummary) -> list[Section]:
    sections = [Section("What makes the predictions", summary.notes)] if summary.notes else []
    if stages := {stage: rows for stage, rows in summary.curves.items() if rows}:
        sections.append(loss_section(stages))
    if summary.slices:
        sections.append(reconstruction_section(summary.slices, summary.settings["reconstruct"]))
    if summary.factors:
        sections += factor_sections(summary.factors)
    if len(summary.search) > 1:
        note = "Each was scored on training people who were set apart, and the lowest loss was chosen."
        sections.append(Section("Settings tried", [note], tables=[pd.DataFrame(summary.search)]))
    settings = {"preset": model.preset, "seed": model.random_state, **summary.settings}
    tables = [_listing("setting", settings), _listing("preparation", model.preparation_)]
    methods = (
        f"We fitted {described(summary.name)} to {_trained_on(model)} with boldkit {__version__}, with the "
        "settings above. "
        f"{prepared(model.preparation_) if model.repetition_times_ else ''}"
    )
    return [*sections, Section("Settings", tables=tables), Section("Methods", [methods])]


def _trained_on(model: Estimator) -> str:
    record = model.trained_on_[0]
    return f"{counted(len(record.scans), 'scan')} of {people(record.n_people)}"


def lead(model: Estimator, summary: FitSummary) -> list[str]:
    whom = _trained_on(model)
    if not isinstance(model, Supervised):
        return [f"This {summary.name} model was fitted without labels to {whom}."]
    target = model.target_.get("heading", model.target_["column"]) if model.target_ else "its target"
    classes = f" ({', '.join(map(str, model.classes_))})" if model.task == "classification" else ""
    return [
        f"This {summary.name} model learned to predict {target}{classes} from {whom}.",
        "Nothing on this page is a test score. For one, run boldkit compare, or predict unseen scans.",
    ]


def _listing(heading: str, values: dict[str, Any]) -> pd.DataFrame:
    rows = [(name, str(value)) for name, value in values.items() if value is not None]
    return pd.DataFrame(rows, columns=[heading, "value"])
