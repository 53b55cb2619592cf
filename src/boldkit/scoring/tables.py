"""From a table of predictions to tables of scores and paired differences."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from zlib import crc32

import numpy as np
import pandas as pd

from boldkit.scoring.folds import combined
from boldkit.scoring.intervals import (
    Factor,
    difference_test,
    holm,
    prior_weights,
    score_interval,
    verdict,
    weightings,
)
from boldkit.scoring.metrics import Within, classification_metrics, regression_metrics

SMALLEST_FOLD = 4
_SMALL_STEP = 0.05


@dataclass(frozen=True)
class Scored:
    """Every model's held-out predictions in every repeat, with the observed targets to score them against.

    In the shapes below, "units" are what is scored: people, scans or events. A person's scans with one target
    value make one unit, and each event or activation map is its own.
    """

    observed: np.ndarray
    """(units,) class numbers or values."""
    groups: np.ndarray
    outputs: dict[str, np.ndarray]
    """For each model, (repeats, units, classes) probabilities or (repeats, units) values."""
    positive: int | None = None
    """The positive class's number, or None for a regression."""
    folds: np.ndarray | None = None
    """(repeats, units) numbers of the folds that tested them."""
    left_out: bool = False
    """Whether each fold is a group, such as a site, that no training set held part of."""
    overlapping: bool = True
    """False for a finished model on another cohort, where nobody is both trained and tested on."""
    segments: np.ndarray | None = None
    """(units,) parts of a stimulus that people share, which are resampled as well as the groups."""
    strata: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each model that is said to be free of confounds, (units,) numbers for those with like ones."""
    people: np.ndarray | None = None
    """(units,) numbers, where several people each have many values of the target."""
    knows_people: bool = False
    """Whether they were also trained on, so that a model could score by recognising who leans which way."""
    is_by_person: bool = False
    """Whether each person had a model of their own, so that a score is the mean of theirs."""

    def averaged(self, units: np.ndarray) -> "Scored":
        """Average the samples' outputs within each unit: the person, scan or event that is scored.

        `units` gives each sample the number of its unit.
        """
        _, first, unit_of, sizes = np.unique(
            units, return_index=True, return_inverse=True, return_counts=True
        )
        outputs = {}
        for model, values in self.outputs.items():
            sums = np.zeros((len(values), len(first), *values.shape[2:]))
            np.add.at(sums.swapaxes(0, 1), unit_of, values.swapaxes(0, 1))
            outputs[model] = sums / sizes.reshape(-1, *[1] * (values.ndim - 2))
        return replace(self.at(first), outputs=outputs)

    def at(self, rows: np.ndarray) -> "Scored":
        return replace(
            self,
            observed=self.observed[rows],
            groups=self.groups[rows],
            outputs={model: values[:, rows] for model, values in self.outputs.items()},
            folds=None if self.folds is None else self.folds[:, rows],
            segments=None if self.segments is None else self.segments[rows],
            people=None if self.people is None else self.people[rows],
            strata={model: strata[rows] for model, strata in self.strata.items()},
        )

    @cached_property
    def factors(self) -> list[np.ndarray]:
        """What is resampled: the group of each scored person, scan or event, and its segment if any."""
        return [combined(levels) for levels in (self.groups, self.segments) if levels is not None]

    def metrics(
        self,
        model: str,
        weights: np.ndarray,
        imagined: np.ndarray | None = None,
        group_of: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """For each metric, its (repeats, weightings) values.

        `weights` are of the scored people, scans or events, or with `group_of` of their groups.
        """
        if self.is_by_person:
            return self._mean_over_people(model, weights if group_of is None else weights[:, group_of])
        repeats = []
        for repeat, outputs in enumerate(self.outputs[model]):
            within = self.cells_of(model, repeat)
            if self.positive is None:
                of_units = weights if group_of is None else weights[:, group_of]
                repeats.append(regression_metrics(self.observed, outputs, of_units, *within))
                if self.people is not None:
                    cells = combined(self.people, *(cells for cells in within[:1] if cells is not None))
                    repeats[-1]["r_within"] = regression_metrics(
                        self.observed, outputs, of_units, cells, within[1]
                    )["r"]
            else:
                given = self.observed, outputs.argmax(axis=1), outputs, weights, self.positive
                repeats.append(classification_metrics(*given, *within, imagined, group_of))
        return {metric: np.array([repeat[metric] for repeat in repeats]) for metric in repeats[0]}

    def _mean_over_people(self, model: str, weights: np.ndarray) -> dict[str, np.ndarray]:
        sums: dict[str, np.ndarray] = {}
        for rows, person in self._each_person:
            share = weights[:, rows].mean(axis=1)
            person_weights = np.ones((1, len(rows))) if self.segments is None else weights[:, rows]
            for metric, values in person.metrics(model, person_weights).items():
                sums[metric] = sums.get(metric, 0) + share * np.stack(
                    [np.nan_to_num(values), np.isfinite(values)]
                )
        return {metric: total / np.where(count > 0, count, np.nan) for metric, (total, count) in sums.items()}

    @cached_property
    def _each_person(self) -> list[tuple[np.ndarray, "Scored"]]:
        rows_of = pd.Series(self.observed).groupby(self.people).indices.values()
        return [(rows, replace(self.at(rows), is_by_person=False)) for rows in rows_of]

    def cells_of(self, model: str, repeat: int) -> tuple[np.ndarray | None, Within]:
        """The cell of each scored person, scan or event, and what kind of cells they are.

        The model's score compares those in a cell with one another.
        """
        cells, is_apart = self.folds_of(repeat), self.left_out
        if self.knows_people and self.people is not None:
            both = self.people if cells is None else combined(self.people, cells)
            cells, is_apart = both if can_score_within(both, self.observed) else self.people, True
        if model in self.strata:
            return combined(self.strata[model], *([] if cells is None else [cells])), "matched"
        return cells, "left out" if is_apart and cells is not None else "folds"

    def folds_of(self, repeat: int) -> np.ndarray | None:
        """The fold of each scored person, scan or event, to compare within.

        None where the folds are too small or too uniform for that.
        """
        return self._usable_folds[repeat] if self._usable_folds else None

    @cached_property
    def _usable_folds(self) -> list[np.ndarray | None]:
        rows = np.zeros((0, 0)) if self.folds is None else self.folds
        return [folds if can_score_within(folds, self.observed) else None for folds in rows]


def can_score_within(folds: np.ndarray, observed: np.ndarray) -> bool:
    _, first, fold_of, sizes = np.unique(folds, return_index=True, return_inverse=True, return_counts=True)
    return bool(np.median(sizes) >= SMALLEST_FOLD and (observed != observed[first][fold_of]).any())


SCORE_COLUMNS = ["model", "metric", "value", "low", "high", "n", "sd"]
DIFFERENCE_COLUMNS = ["model", "other", "metric", "difference", "low", "high", "verdict", "p", "p_adjusted"]


def score_tables(
    scored: Scored, seed: int, paired: bool = True, prior: bool = True
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scores averaged over repeats, and each ordered pair's differences. All meet the same resamples.

    Without the `prior`, identical predictions differ by exactly nothing.
    """
    values: dict[str, dict[str, np.ndarray]] = {}
    # People's own models share no training samples, and so no luck but that of a stimulus.
    overlaps = (scored.overlapping and not scored.is_by_person, scored.overlapping)
    factors = [
        Factor(int(levels.max()) + 1, overlap)
        for levels, overlap in zip(scored.factors, overlaps, strict=False)
    ]
    n, scores = len(scored.observed), []
    for model, metrics in _resampled(scored, seed, prior).items():
        values[model] = {}
        for metric, by_repeat in metrics.items():
            values[model][metric] = by_repeat.mean(axis=0)
            interval = score_interval(values[model][metric], metric, factors)
            spread = by_repeat[:, 0].std(ddof=1) if len(by_repeat) > 1 else np.nan
            scores.append((model, metric, *interval, n, spread))
    differences = []
    for model, other in permutations(values, 2) if paired else ():
        for metric in values[model]:
            gaps = values[model][metric] - values[other][metric]
            value, low, high, p = difference_test(gaps, metric, factors)
            differences.append((model, other, metric, value, low, high, verdict(low, high, metric), p, p))
    table = pd.DataFrame(differences, columns=DIFFERENCE_COLUMNS)
    return pd.DataFrame(scores, columns=SCORE_COLUMNS), _adjusted(table)


def _resampled(scored: Scored, seed: int, prior: bool) -> dict[str, dict[str, np.ndarray]]:
    """For each model and metric, its (repeats, weightings) values."""
    # Dropping samples at random breaks up small cells, and the scores then vary far more than they would
    # between studies. So such designs only step a little towards each resample, and extrapolate.
    step = _SMALL_STEP if scored.strata or scored.segments is not None else 1.0
    # Each model has doubts of its own, or two that agree on a few patients would seem sure to agree on all.
    priors = {
        model: step * prior_weights(outputs.shape[2], [seed, crc32(model.encode())])
        for model, outputs in scored.outputs.items()
        if prior and outputs.ndim == 3 and np.ptp(outputs, axis=1).any()
    }
    blocks: dict[str, list[dict[str, np.ndarray]]] = {model: [] for model in scored.outputs}
    group_of, done = combined(*scored.factors), 0
    first = np.unique(group_of, return_index=True)[1]
    for weights in weightings([levels[first] for levels in scored.factors], len(group_of), seed, step):
        for model, model_blocks in blocks.items():
            imagined = priors[model][:, done : done + len(weights)] if model in priors else None
            model_blocks.append(scored.metrics(model, weights, imagined, group_of))
        done += len(weights)
    found = {
        model: {metric: np.hstack([block[metric] for block in model_blocks]) for metric in model_blocks[0]}
        for model, model_blocks in blocks.items()
    }
    for model, metrics in found.items() if step < 1 else ():
        cells, within = scored.cells_of(model, 0)
        kept = 1.0 if cells is None else min(_kept_share(scored, cells, levels) for levels in scored.factors)
        for metric, values in metrics.items():
            scale = step * np.sqrt(kept if within == "matched" or metric in ("auc", "r", "r_within") else 1)
            metrics[metric] = values[:, :1] + (values - values[:, :1]) / scale
    return found


def _kept_share(scored: Scored, cells: np.ndarray, levels: np.ndarray) -> float:
    """Of a score's variance, what resampling shows once each cell's mean has taken a degree of freedom."""
    targets = pd.DataFrame(scored.observed, dtype=float)
    targets = targets if scored.positive is None else pd.get_dummies(scored.observed, dtype=float)
    centred = targets - targets.groupby(cells).transform("mean")
    between = centred.groupby([cells, levels]).transform("mean")
    counts = pd.Series(levels).groupby(cells).transform("nunique")
    return 1 - float(
        (np.square(between).sum(axis=1) / counts).sum() / (np.square(centred.to_numpy()).sum() or 1)
    )


def _adjusted(differences: pd.DataFrame) -> pd.DataFrame:
    """Within each metric, for the number of pairs. A pair stands twice, and counts once."""
    once = differences[differences["model"] < differences["other"]]
    adjusted = once.groupby("metric")["p"].transform(lambda p: holm(p.to_numpy()))
    of_pair = dict(zip(zip(once["model"], once["other"], once["metric"], strict=True), adjusted, strict=True))
    rows = differences[["model", "other", "metric"]].itertuples(index=False)
    return differences.assign(p_adjusted=[of_pair[*sorted(row[:2]), row[2]] for row in rows])
