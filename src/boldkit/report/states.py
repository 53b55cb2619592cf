"""The report of `boldkit states`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from boldkit.explaining.state_findings import StateMaps, around_events
from boldkit.report.brain import Slices, connectomes, fits_template, map_pictures
from boldkit.report.methods import applied
from boldkit.report.page import COLOURS, Picture, Section, figure_style, write_page
from boldkit.report.wording import listed, number, p_value, stated_p
from boldkit.scoring.state_tests import PERMUTATIONS
from boldkit.study import Study
from boldkit.text import counted

_MOST_STATES, _MOST_SCANS, _MOST_PANELS, _ROWS_SHOWN = 12, 60, 9, 10
Events = tuple[str, list[str], Sequence[np.ndarray]]
"""The column, its values, and each scan's frames' places among them."""


@figure_style()
def write_states_report(
    folder: Path,
    name: str,
    study: Study,
    results: Any,
    maps: StateMaps,
    target: str | None,
    events: Events,
    seen: int,
) -> None:
    visited = results.occupancy.query("visits > 0").groupby("state")["dwell"].mean()
    table = (
        results.occupancy.groupby("state")[["occupancy", "visits"]]
        .mean()
        .join(visited.rename("dwell (s)"))
        .reset_index()
    )
    column, levels, conditions = events
    heading = study.heading(column)
    lead = [
        f"{name} finds {len(table)} states in {counted(len(study), 'scan')}.",
        *_timing(results.timing, heading),
    ]
    lead += [f"The model was trained on {seen} of these scans."] * bool(seen)
    courses = [_over_time(results.probabilities, heading, levels, conditions)]
    if 0 < len(levels) <= _MOST_PANELS:
        means = {level: around_events(study, column, level, results.probabilities) for level in levels}
        courses.insert(0, _around_events(means))
    sections = [
        Section("States", ["Means over scans. Dwell is the length of a visit."], _looks(maps), [table]),
        Section("Over time", pictures=[*courses, _transitions(results.transitions)]),
    ]
    if target:
        clear = [_named(row) for row in results.differences.query("p_adjusted <= 0.05").itertuples()]
        lead.append(
            f"With {target} differ {listed(clear[:4])}{f', and {len(clear) - 4} more' * (len(clear) > 4)}."
            if clear
            else f"No statistic of the states clearly differs with {target}."
        )
        sections.append(_differences(results.differences, target))
    sections.append(Section("Methods", [_methods(name, study, len(table), target)]))
    write_page(folder / "report.html", "Brain states", lead, sections, "svg")


def _methods(name: str, study: Study, count: int, target: str | None) -> str:
    tested = (
        f" {target} was tested by {PERMUTATIONS:,} shuffles of whole people and families, corrected by the "
        f"largest statistic."
    )
    return (
        f"{applied(name, study)} Each frame was given the likeliest of its {count} states. Occupancy is a "
        f"state's share of a scan's frames, and dwell the mean length of a visit. Agreement between people, "
        f"and with events, was tested by shifting each scan in time, or where people shared the events by "
        f"rearranging all scans alike in blocks.{tested * bool(target)}"
    )


def _transitions(table: pd.DataFrame) -> Picture:
    matrix = table.pivot_table("probability", "state", "next_state", dropna=False).fillna(0).to_numpy()
    figure, states = Figure(figsize=(4.6, 3.8), layout="constrained"), range(len(matrix))
    axes = figure.add_subplot(xlabel="next state", ylabel="state")
    # Staying is by far the likeliest step, and would leave the others no colour.
    steps = np.where(np.eye(len(matrix)), np.nan, matrix)
    figure.colorbar(axes.imshow(steps, "Blues", vmin=0), label="probability of a change")
    if len(matrix) <= _MOST_STATES:
        axes.set(xticks=states, yticks=states)
        for (row, column), share in np.ndenumerate(matrix):
            ink = "white" if row != column and share > 0.6 * np.nanmax(steps) else "black"
            axes.text(column, row, f"{share:.2f}", ha="center", va="center", color=ink, size=7)
    return Picture.of(
        figure, "From one frame's state to the next's, as a mean over scans.", "state-transitions"
    )


def _timing(tests: pd.DataFrame, column: str) -> list[str]:
    sentences = []
    for test, value, expected, p, timing in tests.itertuples(index=False):
        if test == "events":
            bits = f"{number(value)} bits with it, against {number(expected)}"
            claim = f"follow {column}: with a {timing} they share {bits}"
        else:
            claim = f"agree between people: two share one {value:.1%} of the time, against {expected:.1%}"
        claim = claim if p <= 0.05 else f"do not clearly {claim}"
        sentences.append(f"The states {claim} when the scans are moved in time ({stated_p(p)}).")
    return sentences


def _looks(maps: StateMaps) -> list[Picture]:
    titles = [f"state {state}" for state in range(len(maps.means))][:_MOST_STATES]
    excess = maps.connectivity - maps.connectivity.mean(axis=0)
    if maps.activity[0].image is not None:
        images = {title: activity.image for title, activity in zip(titles, maps.activity, strict=False)}
        slices = Slices.through(images.values(), maps.activity[0].image)
        pictures = map_pictures(
            images, slices, "state-activity", "Mean activity, above (red) or below the scan's mean."
        )
    else:
        figure = Figure(figsize=(8, 0.3 * len(maps.means) + 1), layout="constrained")
        axes, limit = figure.add_subplot(xlabel="region", ylabel="state"), np.abs(maps.means).max()
        figure.colorbar(axes.imshow(maps.means, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto"), label="z")
        pictures = [
            Picture.of(
                figure, "Mean activity. To see it on the brain, fit the model with --atlas.", "state-activity"
            )
        ]
    if "x" in maps.nodes and fits_template(maps.activity[0].image):
        later, earlier = np.tril_indices(len(maps.nodes), -1)
        names = maps.nodes["region"].to_numpy()
        ends = pd.DataFrame({"region": names[earlier], "other": names[later]})
        edges = {
            title: ends.assign(importance=matrix[later, earlier])
            for title, matrix in zip(titles, excess, strict=False)
        }
        return [
            *pictures,
            connectomes(
                edges,
                maps.nodes,
                "state-connectivity",
                "The correlations that lie furthest above (red) or below (blue) the states' mean.",
            ),
        ]
    figure = Figure(figsize=(8, 2.1 * -(-len(titles) // 4)), layout="constrained")
    for place, (title, matrix) in enumerate(zip(titles, maps.connectivity, strict=False), start=1):
        axes = figure.add_subplot(-(-len(titles) // 4), 4, place, title=title, xticks=[], yticks=[])
        axes.imshow(matrix, "RdBu_r", vmin=-1, vmax=1)
    return [
        *pictures,
        Picture.of(
            figure, "Correlations within each state, from −1 (blue) to 1 (red).", "state-connectivity"
        ),
    ]


def _around_events(means: dict[str, pd.DataFrame]) -> Picture:
    rows, columns = -(-len(means) // 3), min(len(means), 3)
    figure, first = Figure(figsize=(9, 2.6 * rows), layout="constrained"), None
    for place, (level, table) in enumerate(means.items(), start=1):
        axes = figure.add_subplot(
            rows, columns, place, title=level[:30], xlabel="seconds since onset", sharey=first
        )
        axes.axvline(0, color="0.6", linestyle="--")
        for state, course in enumerate(table.to_numpy().T):
            axes.plot(table.index, course, color=COLOURS[state % len(COLOURS)], label=str(state))
        if first is None:
            first = axes
            axes.set(ylabel="probability")
            figure.legend(title="state", loc="outside right upper", fontsize=7)
    return Picture.of(
        figure,
        "The states around the events of all scans, on average. Times include no lag.",
        "states-around-events",
    )


def _over_time(
    probabilities: Sequence[np.ndarray], heading: str, levels: list[str], conditions: Sequence[np.ndarray]
) -> Picture:
    """Of the scans that share the commonest timing of events, so that they can be averaged."""
    timings = pd.Series([sequence.tobytes() for sequence in conditions])
    alike = np.flatnonzero(timings == timings.mode()[0]).tolist()
    shares, condition = np.array([probabilities[place] for place in alike]), conditions[alike[0]]
    colours = [COLOURS[state % len(COLOURS)] for state in range(shares.shape[2])]
    figure = Figure(figsize=(9, 5), layout="constrained")
    above, each, mean = figure.subplots(
        3, sharex=True, height_ratios=[min(len(levels), 6) * 0.22 + 0.01, 2, 2]
    )
    for place in range(1, len(levels) + 1):
        above.fill_between(
            np.arange(len(condition)), place - 0.4, place + 0.4, condition == place, color="0.35", step="mid"
        )
    above.set_yticks(
        *((range(1, len(levels) + 1), [level[:20] for level in levels]) if len(levels) <= 6 else ([],))
    )
    above.set(title=heading, visible=bool(levels))
    paths = shares[:_MOST_SCANS].argmax(axis=2)
    each.imshow(
        paths,
        ListedColormap(colours),
        vmin=-0.5,
        vmax=len(colours) - 0.5,
        aspect="auto",
        interpolation="nearest",
    )
    each.set(ylabel="scans", yticks=[])
    mean.stackplot(
        np.arange(shares.shape[1]), shares.mean(axis=0).T, colors=colours, labels=range(len(colours))
    )
    mean.set(xlabel="frame", ylabel="share of scans", ylim=(0, 1))
    mean.legend(title="state", loc="upper left", bbox_to_anchor=(1, 1.05), fontsize=7)
    return Picture.of(
        figure,
        f"The states of the {counted(len(alike), 'scan')} with the commonest length and events.",
        "states-over-time",
    )


def _differences(table: pd.DataFrame, target: str) -> Section:
    rows = [
        {
            "statistic": _named(row),
            f"highest where {target} is": row.highest_in,
            "variance explained": f"{row.explained:.1%}",
            "p": p_value(row.p),
            "adjusted p": p_value(row.p_adjusted),
        }
        for row in table[:_ROWS_SHOWN].itertuples()
    ]
    note = (
        f"{target} was shuffled {PERMUTATIONS} times between people, with families kept whole. The adjusted "
        f"p allows for all {len(table)} statistics, by the largest share of variance among them. "
        "differences.tsv has them all."
    )
    return Section(f"By {target}", [note], tables=[pd.DataFrame(rows)])


def _named(row: Any) -> str:
    if row.statistic == "transition":
        return f"the step from state {row.state} to {row.next_state}"
    return f"the {row.statistic} of state {row.state}"
