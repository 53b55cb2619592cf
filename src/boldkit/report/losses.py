"""Loss curves, for any model with a `history_` of {stage: one row for each epoch}."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boldkit.core.summary import History
from boldkit.report.page import Picture, Section, figure_style


@figure_style()
def loss_section(stages: dict[str, History]) -> Section:
    panels = []
    for stage, history in stages.items():
        curves = pd.DataFrame(history).set_index("epoch")
        totals = [name for name in curves if name.endswith("loss")]
        panels.append((stage, curves[totals]))
        # Terms can differ by orders of magnitude, and would look flat on one axis.
        if (terms := curves.drop(columns=totals)).shape[1] > 1:
            panels.append((f"{stage}: change in each term", terms - terms.iloc[0]))
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.3 * columns + 0.5, 2.6 * rows), layout="constrained")
    for place, (title, curves) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, place, title=title, xlabel="epoch")
        for name, values in curves.items():
            axes.plot(values, marker=".", markersize=3, label=name.replace("_", " "))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.legend(fontsize=7)
    caption = "The loss by epoch. Validation uses training scans that were set apart."
    return Section("Training", pictures=[Picture.of(figure, caption)])
