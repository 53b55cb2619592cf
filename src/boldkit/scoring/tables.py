"""From a table of predictions to tables of scores and paired differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd

from boldkit.scoring.intervals import difference_interval, score_interval, verdict, weightings
from boldkit.scoring.metrics import classification_metrics, regression_metrics


@dataclass(frozen=True)
class Scored:
    """What is scored, people or events, with every model's predictions in every repeat."""

    observed: np.ndarray
    """(units,) class numbers or values."""
    groups: np.ndarray
    outputs: dict[str, np.ndarray]
    """For each model, (repeats, units, classes) probabilities or (repeats, units) values."""
    positive: int | None = None
    """The positive class's number, or None for a regression."""

    @classmethod
    def of(
        cls,
        observed: np.ndarray,
        groups: np.ndarray,
        units: np.ndarray,
        outputs: dict[str, np.ndarray],
        positive: int | None,
    ) -> "Scored":
        """From arrays with one entry for each sample, by averaging the outputs within each of `units`."""
        _, first, unit_of, sizes = np.unique(
            units, return_index=True, return_inverse=True, return_counts=True
        )
        averaged = {}
        for model, values in outputs.items():
            sums = np.zeros((len(values), len(first), *values.shape[2:]))
            np.add.at(sums.swapaxes(0, 1), unit_of, values.swapaxes(0, 1))
            averaged[model] = sums / sizes.reshape(-1, *[1] * (values.ndim - 2))
        return cls(observed[first], groups[first], averaged, positive)

    def metrics(self, model: str, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each repeat's folds are pooled and scored, and the repeats' scores are averaged."""
        repeats = [
            regression_metrics(self.observed, outputs, weights)
            if self.positive is None
            else classification_metrics(
                self.observed, outputs.argmax(axis=1), outputs, weights, self.positive
            )
            for outputs in self.outputs[model]
        ]
        return {metric: np.mean([repeat[metric] for repeat in repeats], axis=0) for metric in repeats[0]}


SCORE_COLUMNS = ["model", "metric", "value", "low", "high", "n"]
DIFFERENCE_COLUMNS = ["model", "other", "metric", "difference", "low", "high", "verdict"]


def score_tables(scored: Scored, seed: int, paired: bool = True) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scores, and differences for each ordered pair. All models meet the same resamples."""
    blocks: dict[str, list[dict[str, np.ndarray]]] = {model: [] for model in scored.outputs}
    for weights in weightings(scored.groups, seed):
        for model, done in blocks.items():
            done.append(scored.metrics(model, weights))
    values = {model: _joined(done) for model, done in blocks.items()}
    n, n_groups = len(scored.observed), len(set(scored.groups))
    scores = [
        (model, metric, *score_interval(resampled, metric, n_groups, n), n)
        for model, metrics in values.items()
        for metric, resampled in metrics.items()
    ]
    differences = []
    for model, other in permutations(values, 2) if paired else ():
        for metric in values[model]:
            value, low, high = difference_interval(
                values[model][metric] - values[other][metric], metric, n_groups
            )
            differences.append((model, other, metric, value, low, high, verdict(low, high, metric)))
    return pd.DataFrame(scores, columns=SCORE_COLUMNS), pd.DataFrame(differences, columns=DIFFERENCE_COLUMNS)


def _joined(blocks: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {metric: np.concatenate([block[metric] for block in blocks]) for metric in blocks[0]}
