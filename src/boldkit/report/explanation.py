"""Maps and the reliance test, in the report of a comparison and in that of `boldkit explain`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from boldkit.explaining.reliance import AT_CHANCE, RELIES, SMALLEST_DROP
from boldkit.geometry import Attribution
from boldkit.report.brain import brain_pictures
from boldkit.report.page import Picture, Section, figure_style, write_page
from boldkit.report.wording import METRIC_NAMES, listed, number, place, unbroken, with_interval

Row = Mapping[str, Any]

_ALTERATIONS = {
    "swapped": "mean image swapped with another person's",
    "frozen": "frozen to the mean image",
    "shuffled": "frames shuffled",
}
_SIDES = (("back", "front"), ("left", "right"), ("left", "right"))
MAP_CAVEAT = "A map shows what a model uses. It is no test of where the brain differs, and has no threshold."


def write_explanation_report(
    path: Path, name: str, lead: str, found: Attribution, outline: Row, reliance: Sequence[Row]
) -> None:
    sections = [
        Section(
            "Where it looks",
            [MAP_CAVEAT],
            [*map_pictures(name, outline), *brain_pictures(name, found)],
            map_tables(outline),
        ),
        *([reliance_section(reliance)] if reliance else []),
    ]
    sentences = [lead, f"{name} looks most at {strongest(outline)}.", *reliance_sentences(reliance)]
    write_page(path, f"What drives {name}", sentences, sections, "svg")


def strongest(outline: Row) -> str:
    if outline["peak"] is None:
        return f"region {outline['regions'][0]['region']}"
    return place(outline["peak"])


@figure_style()
def map_pictures(name: str, outline: Row, note: str = "") -> list[Picture]:
    views = outline["views"]
    if not views:
        return []
    planes = [np.ma.masked_less(view["rows"], 0) for view in views]
    shapes = [
        plane.shape[1] / plane.shape[0] / view["aspect"] for plane, view in zip(planes, views, strict=True)
    ]
    figure = Figure(figsize=(min(2 * sum(shapes), 7.4) + 1, 2.3), layout="constrained")
    panels = figure.subplots(1, len(views), width_ratios=shapes, squeeze=False)[0]
    for axes, plane, view in zip(panels, planes, views, strict=True):
        drawn = axes.imshow(plane, origin="lower", cmap="magma", vmin=0, vmax=1, aspect=view["aspect"])
        axes.set_axis_off()
        sides = _SIDES[view["axis"]] if "axis" in view else (view["title"], "")
        for edge, side, align in zip((0, 1), sides, ("left", "right"), strict=True):
            axes.text(
                edge, -0.02, side, transform=axes.transAxes, ha=align, va="top", size=7, color="#55616f"
            )
    figure.colorbar(drawn, ax=panels, shrink=0.7, label="share of the peak")
    figure.suptitle(name, x=0, ha="left", weight="bold")
    through = ", at its largest along each line of sight" if len(views) > 1 and "axis" in views[0] else ""
    return [Picture.of(figure, f"Importance for {name}{through}. {note}".strip())]


def map_tables(outline: Row) -> list[pd.DataFrame]:
    return [pd.DataFrame(outline[part]) for part in ("regions", "edges") if outline[part]]


def reliance_sentences(rows: Sequence[Row]) -> list[str]:
    """One for each set of models that rely on the same things. A model at chance has nothing to lose."""
    alike: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for model in dict.fromkeys(row["model"] for row in rows if row["verdict"] != AT_CHANCE):
        model_rows = [row for row in rows if row["model"] == model]
        used = tuple(row["removed"] for row in model_rows if row["verdict"] == RELIES)
        alike.setdefault(
            (used, tuple(row["removed"] for row in model_rows if row["removed"] not in used)), []
        ).append(model)
    sentences = []
    for (used, unused), models in alike.items():
        if used:
            rest = f", and not clearly on {listed(unused, 'or')}" if unused else ""
            sentences.append(
                f"{listed(models)} {'rely' if models[1:] else 'relies'} on {listed(used)}{rest}."
            )
        else:
            sentences.append(f"Taking away {listed(unused, 'or')} did not clearly hurt {listed(models)}.")
    return sentences


def reliance_section(rows: Sequence[Row], with_scores: bool = True) -> Section:
    """A comparison's page leaves out the scores, which it gives over all repeats and not only the first."""
    metric = METRIC_NAMES[rows[0]["metric"]]
    table = pd.DataFrame(
        {
            "model": row["model"],
            "taken away": row["removed"],
            "scans": _ALTERATIONS[row["alteration"]],
            metric: f"{number(row['intact'])}\u00a0→\u00a0{number(row['altered'])}",
            "drop": unbroken(with_interval(row["drop"], row["low"], row["high"])),
            "verdict": row["verdict"],
        }
        for row in rows
    )
    table = table if with_scores else table.drop(columns=metric)
    note = (
        "The trained model was scored again on altered scans, with its outputs centred within each test set. "
        f"It relies on what was taken away if the 95% interval of its drop in {metric} lies above zero, "
        f"and the drop is at least {SMALLEST_DROP:.0%} of its margin over chance. "
        "With few people, or two things that each suffice, a reliance can go unseen."
    )
    return Section("What did it use?", [note], tables=[table])
