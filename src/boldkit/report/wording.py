"""Formatting scores, their intervals and lists of names for the sentences and tables of reports."""

import math
from collections.abc import Sequence

_STACK = "a stack of linear models"
METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "precision": "precision",
    "recall": "sensitivity",
    "f1": "F1",
    "specificity": "specificity",
    "brier": "Brier score",
    "mae": "MAE",
    "mse": "MSE",
    "nmse": "NMSE",
    "r2": "R²",
    "r": "r",
    "r_within": "r within people",
}


def number(value: float | None, scale: float | None = None) -> str:
    """With two decimals, or as many as show two digits of a small `scale`, by default the value itself."""
    if value is None:
        return "n/a"
    scale = abs(value if scale is None else scale)
    decimals = 0 if scale >= 100 else 1 - math.floor(math.log10(scale)) if 1e-12 < scale < 0.05 else 2
    return f"{'−' if value < -1e-12 else ''}{abs(value):.{decimals}f}"


def with_interval(value: float | None, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return number(value)
    scale = max(abs(low), abs(high))
    return f"{number(value, scale)} ({number(low, scale)} to {number(high, scale)})"


def p_value(p: float | None) -> str:
    return "n/a" if p is None else f"{p:.2f}" if p >= 0.1 else f"{p:.3f}" if p >= 0.001 else "< 0.001"


def stated_p(p: float) -> str:
    return f"p {'' if p < 0.001 else '= '}{p_value(p)}".replace(" ", "\u00a0")


def place(point: Sequence[float]) -> str:
    return f"({', '.join(str(round(value)).replace('-', '−') for value in point)}) mm"


def unbroken(cell: str) -> str:
    """Intervals and model names must not break across lines in a table."""
    return cell.replace(" to ", "\u00a0to\u00a0").replace("-", "-\u2060")


def listed(names: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def people(count: int) -> str:
    return "one person" if count == 1 else f"{count} people"


def called(name: str) -> str:
    """A model within a sentence, where `best` would read as a verdict."""
    return _STACK if name == "best" else name


def sentence(text: str) -> str:
    """With a capital, unless it starts with a model's own name."""
    return text[0].upper() + text[1:] if text.startswith(_STACK) else text
