"""The HTML report of `boldkit forecast`."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from scipy import stats

from boldkit.factors.forecast import Forecast
from boldkit.report.methods import applied
from boldkit.report.page import Picture, Section, figure_style, write_page
from boldkit.study import Study
from boldkit.text import counted

_LINEAR = ("dmfa-linear", "autoregression")
_WORTH_TELLING = 0.005
_NOTES = [
    "dmfa-linear is DMFA's linear start, with one regime. autoregression is a tuned vector autoregression "
    "that knows nothing of the factors. drift is each location's mean and trend so far, which all three "
    "build on: beyond_drift is the share that they explain of what it leaves.",
    "dmfa-smoothed is the authors' figure, which has seen the frames that it predicts, so it is no forecast. "
    "NRMSE is a percentage of the signal, most of which is static anatomy.",
]


def verdict(forecast: Forecast) -> list[str]:
    tested = forecast.scores[~forecast.scores["scan"].isin(forecast.no_test)]
    if tested.empty:
        return ["There is no verdict, which needs scans that are new to the model and not band-passed."]
    people = tested.pivot_table("beyond_drift", "participant_id", "predictor")
    if "dmfa" not in people:
        return ["These scans are too short for a share of their variance to be explained."]
    means, n_scans = people.mean(), len(tested) // len(forecast.summary)
    sentences = [
        f"One frame ahead, DMFA explains {means['dmfa']:.1%} of what drift leaves, in "
        f"{counted(n_scans, 'scan')}."
    ]
    for name in filter(people.__contains__, _LINEAR):
        gains = people["dmfa"] - people[name]
        margin = stats.t.ppf(0.975, len(gains) - 1) * gains.sem() if len(gains) > 1 else 0
        relation = "ahead of" if gains.mean() > 0 else "behind"
        relation = "level with" if abs(gains.mean()) <= max(margin, _WORTH_TELLING) else relation
        spread = f" ± {100 * margin:.1f} (95%, over people)" * (len(gains) > 1)
        sentences.append(
            f"It is {relation} {name}, at {means[name]:.1%}: a difference in points of "
            f"{100 * gains.mean():.1f}{spread}."
        )
    return sentences


@figure_style()
def write_forecast_report(forecast: Forecast, folder: Path, cautions: Sequence[str], study: Study) -> None:
    figure = Figure(figsize=(9.5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="frame", ylabel="RMSE")
    for name, rows in forecast.table.groupby("predictor", sort=False):
        axes.plot(rows.groupby("frame")["rmse"].mean(), linewidth=1, label=name, zorder=2 + (name == "dmfa"))
    axes.legend(fontsize=8, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    picture = Picture.of(figure, "Error by frame in the scans' own units, averaged over scans.")
    section = Section("Scores", _NOTES, [picture], [forecast.summary])
    methods = Section(
        "Methods",
        [f"{applied('dmfa', study)} Each frame was forecast from earlier ones alone, before cleaning."],
    )
    write_page(folder / "report.html", "Forecasts", [*cautions, *verdict(forecast)], [section, methods])
