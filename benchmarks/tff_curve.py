"""python -m benchmarks.tff_curve DIR: draw docs/tff-curve.png, from what `tff_scores` wrote there."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.tff_scores import results

LINES = {
    "tff": ("tff", {"color": "#0072B2", "marker": "o"}),
    "tff-vanilla": ("tff-vanilla", {"color": "#56B4E9", "marker": "s"}),
    "bypassed": ("tff with no layers (linear)", {"color": "#D55E00", "marker": "^", "linestyle": "--"}),
    "best": ("best (linear)", {"color": "#E69F00", "marker": "v", "linestyle": "--"}),
    "tff-linear": ("tff-linear", {"color": "#777777", "marker": "x", "linestyle": ":"}),
}

rows = results(Path(sys.argv[1])).query("case.str.startswith('film-')")
figure = Figure(figsize=(6.5, 4), layout="constrained")
axes = figure.subplots()
for variant, (label, style) in LINES.items():
    scores = rows[rows["variant"] == variant].groupby("people")["score"].agg(["mean", "min", "max"])
    axes.plot(scores.index, scores["mean"], label=label, **style)
    axes.fill_between(scores.index, scores["min"], scores["max"], color=style["color"], alpha=0.15, lw=0)
sizes = sorted(set(rows["people"]))
axes.set(xscale="log", xlabel="Samples people", ylabel="Accuracy on held-out families (47 classes)")
axes.set_xticks(sizes, map(str, sizes))
axes.minorticks_off()
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="lower right")
figure.savefig("docs/tff-curve.png", dpi=100)
