"""The page of a sweep over the number of states."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from boldkit import __version__
from boldkit.report.page import Picture, Section, figure_style, write_page
from boldkit.report.wording import listed

_AXES = {
    "state_log_likelihood": "held-out log likelihood, less the best",
    "state_repeatability": "repeatability (ARI)",
}


@figure_style()
def write_sweep_report(folder: Path, counts: pd.DataFrame) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, (metric, label) in zip(figure.subplots(1, 2), _AXES.items(), strict=True):
        for model, rows in counts.groupby("model"):
            values = rows[metric] - rows[metric].max() * (metric == "state_log_likelihood")
            axes.plot(rows["n_states"], values, "o-", label=model)
        axes.set(xlabel="states", ylabel=label, xticks=counts["n_states"].unique())
    axes.legend()
    lead = [
        f"For {row.model}, held-out people favour {row.n_states} states."
        for row in counts.query("chosen").itertuples()
    ]
    note = (
        "Repeatability is the adjusted Rand index between two models, of half the training people "
        "each, on the held-out frames. On real scans the likelihood often rises with every state: "
        "then choose by repeatability."
    )
    section = Section(
        "The number of states", [note], [Picture.of(figure, "Means over the repeats.")], [counts]
    )
    methods = (
        f"With boldkit {__version__}, {listed(list(counts['model'].unique()))} with each number of states "
        f"was fitted to training people, and scored by its log likelihood of held-out ones. sweep's tables "
        f"have each split."
    )
    write_page(folder / "report.html", "How many states?", lead, [section, Section("Methods", [methods])])
