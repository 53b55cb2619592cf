"""Reading the summary of a comparison or an evaluation, so that all parts of a report conclude alike."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scipy.stats import norm

from boldkit.report.wording import with_interval

_LEVEL = 0.05


@dataclass(frozen=True)
class Findings:
    """Wraps a summary, and answers a report's questions, such as whether a model beats chance."""

    summary: dict[str, Any]

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    @property
    def deciding(self) -> tuple[str, str]:
        """The usual metric, and one that asks only for the right order.

        Unlike MAE, R² cannot be won by guessing the median of a skewed target.
        """
        return ("balanced_accuracy", "auc") if self["classes"] else ("r2", "r")

    @cached_property
    def metric(self) -> str:
        """The one that the report goes by: the usual one, unless only the other is clearly above chance."""
        models = [name for name in self.asked_for if self["models"][name]["seconds"]]
        clear = (
            candidate
            for candidate in self.deciding
            if any(self.beats_chance(name, candidate) for name in models)
        )
        return next(clear, self.deciding[0])

    @cached_property
    def asked_for(self) -> list[str]:
        """The models, without the controls and the parts of those that borrow."""
        parts = {
            name: (model.get("loan") or {}).get("part", "both") for name, model in self["models"].items()
        }
        return [
            name for name, part in parts.items() if part == "both" and not self["models"][name]["control"]
        ]

    @property
    def target(self) -> str:
        return self.heading(self["target"])

    def heading(self, column: str) -> str:
        """As the user's table spells it."""
        return str(self["headings"].get(column, column))

    @property
    def chance(self) -> float:
        return self.chance_of(self.metric)

    def chance_of(self, metric: str) -> float:
        if metric == "balanced_accuracy":
            return 1 / (self.summary.get("classes_present") or len(self["classes"]))
        return 0.5 if metric == "auc" else 0.0

    @cached_property
    def scores(self) -> dict[tuple[str, str], dict[str, Any]]:
        return {(row["model"], row["metric"]): row for row in self["scores"]}

    @cached_property
    def differences(self) -> dict[tuple[str, str], dict[str, Any]]:
        return {
            (row["model"], row["other"]): row for row in self["differences"] if row["metric"] == self.metric
        }

    @property
    def has_calibration(self) -> bool:
        return any("calibration" in self["models"][name] for name in self.ranked(control=False))

    def ranked(self, control: bool) -> list[str]:
        """The models, or the controls, that finished, best first."""
        names = [
            name for name, model in self["models"].items() if model["control"] == control and model["seconds"]
        ]
        return sorted(names, key=lambda name: -(self.scores[name, self.metric]["value"] or 0))

    def beats_chance(self, name: str, metric: str | None = None) -> bool:
        """By its interval, unless a permutation test says otherwise.

        Either deciding metric will do: a 95% interval lies above chance by luck only 2.5% of the time.
        """
        if metric is None:
            return any(self.beats_chance(name, candidate) for candidate in self.deciding)
        row = self.scores[name, metric]
        level = max(_LEVEL, 1 / (1 + self["permutations"]["count"])) if row.get("p") else 1
        tries = 1 if self["models"][name]["control"] else self.n_models
        is_clear = _is_above(row["value"], row["low"], self.chance_of(metric), tries)
        return is_clear and (row.get("p") or 0) <= level

    def beats(self, name: str, other: str) -> bool:
        return bool(self.differences[name, other]["verdict"] == "better")

    def beats_rival(self, name: str, other: str) -> bool:
        """Allowing for all the pairs of models, any of which might have come out ahead."""
        row, pairs = self.differences[name, other], self.n_models * (self.n_models - 1)
        return self.beats(name, other) and _is_above(row["difference"], row["low"], 0, pairs)

    @cached_property
    def n_models(self) -> int:
        """Those that differ only in their share of the training set count once."""
        return len({self["models"][name].get("family") for name in self.asked_for})

    def stated(self, name: str, metric: str | None = None) -> str:
        row = self.scores[name, metric or self.metric]
        return with_interval(row["value"], row["low"], row["high"])


def _is_above(value: float, low: float | None, level: float, tries: int) -> bool:
    """By the lower bound, moved as far down as Bonferroni asks for where over two `tries` could succeed."""
    widening = norm.isf(_LEVEL / max(tries, 2)) / norm.isf(_LEVEL / 2)
    return low is not None and bool(value - widening * (value - low) > level)
