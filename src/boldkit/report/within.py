"""What a report says and shows where each person had a model of their own."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from boldkit.report.findings import Findings
from boldkit.report.page import COLOURS, Picture, Section, figure_style
from boldkit.report.wording import METRIC_NAMES, people


def within_sentences(findings: Findings, model: str) -> list[str]:
    if not findings["within"] or findings["n_people"] < 2:
        return []
    sentence = (
        f"Each of the {findings['n_people']} people had a model of their own, and the score is their mean."
    )
    if not findings.beats_chance(model):
        return [sentence]
    count = sum(map(_is_clear(findings), _rows(findings, model)))
    return [
        f"{sentence} Such a group test shows an effect in some people, and not that it is typical. Taken "
        f"alone, it shows in {count} of them ({count / findings['n_people']:.0%}), where chance gives 2.5%."
    ]


def people_sections(findings: Findings) -> list[Section]:
    if not findings["within"] or not findings.ranked(control=False):
        return []
    note = f"people.tsv has every metric for {people(findings['n_people'])}."
    return [Section("Each person", [note], [each_person(findings)])]


@figure_style()
def each_person(findings: Findings) -> Picture:
    names = findings.ranked(control=False)
    figure = Figure(figsize=(8.4, 0.9 + 0.7 * len(names)), layout="constrained")
    axes = figure.add_subplot(xlabel=METRIC_NAMES[findings.metric], ylim=(len(names) - 0.5, -0.5))
    for place, name in enumerate(names):
        rows, colour = _rows(findings, name), COLOURS[list(findings["models"]).index(name) % len(COLOURS)]
        heights = place + 0.5 * (np.arange(len(rows)) * 0.618 % 1 - 0.5)
        faces = [colour if _is_clear(findings)(row) else "white" for row in rows]
        axes.scatter(np.array([row["value"] for row in rows], float), heights, 24, faces, edgecolors=colour)
        axes.vlines(
            findings.scores[name, findings.metric]["value"] or 0, place - 0.4, place + 0.4, color=colour
        )
    axes.axvline(findings.chance, color="grey", linestyle="--", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(names)), names)
    return Picture.of(
        figure,
        "A dot for each person, filled where their own 95% interval lies above chance. The solid line is the "
        "mean, and the dashed one chance.",
        "scores-by-person",
    )


def _rows(findings: Findings, model: str) -> list[dict[str, Any]]:
    return [row for row in findings["people"] if (row["model"], row["metric"]) == (model, findings.metric)]


def _is_clear(findings: Findings) -> Any:
    return lambda row: row["low"] is not None and row["low"] > findings.chance
