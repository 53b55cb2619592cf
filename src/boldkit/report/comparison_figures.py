"""The figures of a comparison."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boldkit.report.findings import Findings
from boldkit.report.page import COLOURS, Picture, figure_style
from boldkit.report.wording import METRIC_NAMES
from boldkit.scoring.curves import ROC_POINTS

_GREY = "#77828f"
_MAX_LABELLED_CLASSES = 12


@figure_style()
def forest(findings: Findings) -> Picture:
    names = _names(findings)
    first, second = findings.deciding if findings["classes"] else (findings.metric, "mae")
    figure = Figure(figsize=(8.4, 0.9 + 0.34 * len(names)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, metric, chance in zip(
        panels,
        (first, second),
        (findings.chance_of(first), findings.chance_of(second) if findings["classes"] else None),
        strict=True,
    ):
        for place, name in enumerate(names):
            _point(axes, findings.scores[name, metric], place, findings, name)
        if chance is not None:
            axes.axvline(chance, color=_GREY, linestyle="--", linewidth=0.8, zorder=0)
        if controls := findings.ranked(control=True):
            axes.axhspan(len(names) - len(controls) - 0.5, len(names), color="#f1f3f6", zorder=-1)
        axes.set(xlabel=METRIC_NAMES[metric] + (" (lower is better)" if metric == "mae" else ""))
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    return Picture.of(
        figure, "Scores with 95% intervals. Controls are grey, and the dashed line is chance.", "scores"
    )


@figure_style()
def roc(findings: Findings) -> Picture:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.6)
    dashes = iter(["--", ":", "-."] * len(findings["models"]))
    for name in _names(findings, constant=False):
        model = findings["models"][name]
        style = next(dashes) if model["control"] else "-"
        axes.plot([0, *ROC_POINTS], [0, *model["roc"]], style, color=_colour(findings, name), label=name)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(1.03, 0))
    whose = f"for {findings['positive']}" if len(findings["classes"]) == 2 else "averaged over the classes"
    return Picture.of(figure, f"ROC curves {whose}.", "roc-curves")


@figure_style()
def calibration(findings: Findings) -> Picture:
    two = len(findings["classes"]) == 2
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    axes.set_xlabel(f"stated probability of {findings['positive'] if two else 'the predicted class'}")
    axes.set_ylabel("share that were" if two else "share that were right")
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.6)
    for name in findings.ranked(control=False):
        points = np.array(findings["models"][name]["calibration"]).T
        axes.plot(*points, marker="o", markersize=3, color=_colour(findings, name), label=name)
    axes.legend(loc="lower left", bbox_to_anchor=(1.03, 0))
    return Picture.of(
        figure,
        "Calibration, in bins of equal size. Models count the classes as equally common, so where they are "
        "not, a rare class lies below the diagonal.",
        "calibration",
    )


@figure_style()
def confusions(findings: Findings) -> Picture:
    classes = findings["classes"]
    labelled = len(classes) <= _MAX_LABELLED_CLASSES
    figure, panels = _panels(findings, 4 if len(classes) < 5 else 2)
    for name, axes in panels.items():
        counts = np.array(findings["models"][name]["confusion"])
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="predicted", ylabel="true")
        if labelled:
            short = [label if len(label) <= 16 else f"{label[:15]}…" for label in classes]
            axes.set_xticks(range(len(classes)), short, rotation=35, ha="right")
            axes.set_yticks(range(len(classes)), short)
            for (row, column), count in np.ndenumerate(counts):
                ink = "white" if shares[row, column] > 0.55 else "black"
                axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=ink, size=8)
        axes.label_outer()
    averaged = ", averaged over repeats" if findings["repeats"] > 1 else ""
    return Picture.of(
        figure,
        f"Counts of {findings['scored']}{averaged}. The shade is the share of each row.",
        "confusion-matrices",
    )


@figure_style()
def predicted_against_true(findings: Findings) -> Picture:
    figure, panels = _panels(findings, 3)
    for name, axes in panels.items():
        true, low, middle, high = np.array(findings["models"][name]["bins"]).T
        axes.plot(true, true, color=_GREY, linestyle="--", linewidth=0.8)
        if points := findings["models"][name].get("points"):
            axes.plot(
                *np.array(points).T,
                ".",
                markersize=4,
                color=_colour(findings, name),
                alpha=0.3,
                markeredgewidth=0,
            )
        axes.fill_between(true, low, high, color=_colour(findings, name), alpha=0.2, linewidth=0)
        axes.plot(true, middle, marker="o", markersize=3, color=_colour(findings, name))
        axes.set(xlabel=f"true {findings.target}", ylabel="predicted")
        axes.label_outer()
    return Picture.of(
        figure,
        "Predicted against true. The line and band are the median and quartiles, in bins of equal size.",
        "predicted-against-true",
    )


@figure_style()
def by_site(findings: Findings) -> Picture:
    metric = findings.metric if findings["classes"] else "mae"
    names = _names(findings, constant=not findings["classes"])
    rows = [row for row in findings["sites"] if row["metric"] == metric and row["model"] in names]
    sizes = {row["site"]: row["n"] for row in rows}
    places = {site: place for place, site in enumerate(sizes)}
    figure = Figure(figsize=(8.4, min(1 + len(sizes) * (0.16 + 0.09 * len(names)), 30)), layout="constrained")
    axes = figure.add_subplot(xlabel=METRIC_NAMES[metric], ylim=(len(sizes) - 0.5, -0.5))
    for row in rows:
        offset = 0.8 * ((names.index(row["model"]) + 0.5) / len(names) - 0.5)
        _point(axes, row, places[row["site"]] + offset, findings, row["model"], size=4)
    for place in range(1, len(sizes), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f1f3f6", zorder=-1)
    if findings["classes"]:
        axes.axvline(findings.chance, color=_GREY, linestyle="--", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(sizes)), [f"{site[:30]} ({size})" for site, size in sizes.items()])
    handles = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    axes.legend(handles.values(), handles, loc="upper left", bbox_to_anchor=(1.01, 1))
    single = " One that holds a single class has no score." if findings["classes"] else ""
    return Picture.of(
        figure,
        f"Scores within each {findings.heading(findings['site_column'])}, with its size.{single}",
        "scores-by-site",
    )


@figure_style()
def by_training_size(findings: Findings, families: Sequence[Sequence[str]]) -> Picture:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel=f"{findings['scored']} trained on", ylabel=METRIC_NAMES[findings.metric])
    for family in families:
        sizes = [findings["models"][name]["n_trained"] for name in family]
        rows = [findings.scores[name, findings.metric] for name in family]
        value, low, high = (np.array([row[key] for row in rows], float) for key in ("value", "low", "high"))
        colour = _colour(findings, family[-1])
        axes.plot(sizes, value, marker="o", markersize=4, color=colour, label=family[-1])
        axes.fill_between(sizes, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.axhline(findings.chance, color=_GREY, linestyle="--", linewidth=0.8, zorder=0)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    return Picture.of(
        figure,
        "Scores with 95% intervals. The test sets are the same at every size.",
        "scores-by-training-size",
    )


@figure_style()
def convergence(findings: Findings, names: Sequence[str]) -> Picture:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch of training on the labels", ylabel="validation loss")
    for name in names:
        low, middle, high = np.array(findings["models"][name]["convergence"]).T
        epochs, colour = np.arange(len(middle)) + 1, _colour(findings, name)
        axes.plot(epochs, middle, marker=".", color=colour, label=name)
        axes.fill_between(epochs, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    return Picture.of(
        figure,
        "The median and quartiles over folds, on training scans that were set apart. A fold that stopped "
        "early keeps its last loss.",
        "validation-loss",
    )


def _names(findings: Findings, constant: bool = True) -> list[str]:
    names = [*findings.ranked(control=False), *findings.ranked(control=True)]
    return [name for name in names if constant or findings["models"][name]["kind"] != "constant"] or names


def _colour(findings: Findings, name: str) -> str:
    place = list(findings["models"]).index(name)
    return _GREY if findings["models"][name]["control"] else COLOURS[place % len(COLOURS)]


def _point(
    axes: Axes, row: dict[str, Any], place: float, findings: Findings, name: str, size: int = 6
) -> None:
    if row["value"] is None:
        return
    colour = _colour(findings, name)
    marker = {"mean-image": "s", "covariates": "D", "constant": "x"}.get(
        findings["models"][name]["kind"], "o"
    )
    axes.plot(row["value"], place, marker, color=colour, markersize=size, label=name)
    if row["low"] is not None:
        axes.hlines(place, row["low"], row["high"], color=colour, linewidth=size / 3.5)


def _panels(findings: Findings, columns: int) -> tuple[Figure, dict[str, Axes]]:
    names: Sequence[str] = _names(findings, constant=False)
    side = 8.4 / columns
    columns = min(columns, len(names))
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(side * columns + 0.4, side * rows + 0.4), layout="constrained")
    panels: dict[str, Axes] = {}
    for place, name in enumerate(names, start=1):
        panels[name] = figure.add_subplot(
            rows, columns, place, title=name, sharey=next(iter(panels.values()), None)
        )
    return figure, panels
