"""The report of one fitted model, drawn from its bundle alone."""

from pathlib import Path
from typing import Any

import pandas as pd

from boldkit.catalog import MODELS, name_of
from boldkit.report.losses import loss_section
from boldkit.report.page import Section, write_page


def write_bundle_report(model: Any, folder: Path) -> Path:
    name = name_of(model)
    sections = []
    if stages := {stage: rows for stage, rows in getattr(model, "history_", {}).items() if rows}:
        sections.append(loss_section(stages))
    if MODELS[name].module == "tff":
        from boldkit.report.tff import tff_sections

        sections += tff_sections(model)
    elif MODELS[name].module == "factors":
        from boldkit.report.factors import factor_sections

        sections += factor_sections(model)
    settings = {"preset": model.preset, "seed": model.random_state, **getattr(model, "settings_", {})}
    sections.append(
        Section(
            "Settings", tables=[_listing("setting", settings), _listing("preparation", model.preparation_)]
        )
    )
    write_page(folder / "report.html", f"A fitted {name} model", _lead(model, name), sections)
    return folder / "report.html"


def _lead(model: Any, name: str) -> list[str]:
    record = model.trained_on_[0]
    scans = "1 scan" if len(record.scans) == 1 else f"{len(record.scans)} scans"
    people = "one person" if len(record.people) == 1 else f"{len(record.people)} people"
    if not hasattr(model, "predict"):
        return [f"This {name} model was fitted without labels to {scans} of {people}."]
    target = (getattr(model, "target_", None) or {}).get("column", "its target")
    classes = f" ({', '.join(map(str, model.classes_))})" if hasattr(model, "classes_") else ""
    return [
        f"This {name} model learned to predict {target}{classes} from {scans} of {people}.",
        "Nothing on this page is a test score. For one, run boldkit compare, or predict unseen scans.",
    ]


def _listing(heading: str, values: dict[str, Any]) -> pd.DataFrame:
    rows = [(name, str(value)) for name, value in values.items() if value is not None]
    return pd.DataFrame(rows, columns=[heading, "value"])
