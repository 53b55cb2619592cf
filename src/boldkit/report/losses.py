"""Loss curves, for any model with a `history_` of {stage: one row for each epoch}."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boldkit.report.page import Picture, Section, figure_style
from boldkit.training import History


@figure_style()
def loss_section(stages: dict[str, History]) -> Section:
    columns = min(len(stages), 3)
    rows = -(-len(stages) // columns)
    figure = Figure(figsize=(3.3 * columns + 0.5, 2.6 * rows), layout="constrained")
    for place, (stage, history) in enumerate(stages.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=stage, xlabel="epoch")
        curves = pd.DataFrame(history).set_index("epoch")
        for name, values in curves.items():
            if name.endswith("loss"):
                axes.plot(values, marker=".", markersize=3, label=name.replace("_", " "))
            elif not values.equals(curves["loss"]):
                axes.plot(values, linewidth=0.8, linestyle="--", label=name.replace("_", " "))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.legend(fontsize=7)
    caption = "The loss by epoch, with its terms dashed. Validation uses training scans that were set apart."
    return Section("Training", pictures=[Picture.of(figure, caption)])
