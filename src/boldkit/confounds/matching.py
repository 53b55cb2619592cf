"""Strata of samples whose confounds say the same of the target.

Removing a confound never removes all that a flexible model could find of it, and the removal's own errors go
with it too. Compared only within these strata, samples give it nothing to score with.
"""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from boldkit.confounds.adjustment import Confounds
from boldkit.confounds.design import measured_columns
from boldkit.errors import InputError
from boldkit.sampling import Samples
from boldkit.sampling.targets import are_classes, as_columns
from boldkit.scoring.folds import combined
from boldkit.scoring.tables import Scored
from boldkit.text import some

_CALIPER = 1.5
"""Over the root of the number of groups, so that what a stratum leaves shrinks as fast as the interval."""
_FEWEST_MATCHED = 6


def matched_strata(samples: Samples, confounds: Confounds) -> np.ndarray:
    """(samples,) numbers: by the propensity score, the target that the confounds alone would predict."""
    targets, groups = samples.targets, samples.dependence.units(samples.y)
    # Half a standard deviation is on the scale of a probability.
    wanted = as_columns(targets) / (1 if are_classes(targets) else 2 * targets.std())
    terms = _terms(samples, confounds)
    scores = Ridge(alpha=0.1).fit(terms, wanted).predict(terms).reshape(len(terms), -1)
    sums = np.zeros((groups.max() + 1, scores.shape[1]))
    np.add.at(sums, groups, scores)
    of_groups = (sums / np.bincount(groups)[:, None]).round(9)
    return _divided(of_groups, _CALIPER / np.sqrt(len(of_groups)))[groups]


def check_matched(samples: Samples, confounds: Confounds, scored: Scored, model: str) -> None:
    """Refuse confounds that leave next to nobody with a like other to be told apart from."""
    cells, targets = np.asarray(scored.cells_of(model, 0)[0]), scored.observed
    kinds = np.bincount(cells[np.unique(combined(cells, targets), return_index=True)[1]])
    if (count := int(np.sum(kinds[cells] > 1))) < min(_FEWEST_MATCHED, len(cells) / 2):
        names, target = (
            some(map(samples.study.heading, confounds.columns)),
            samples.study.heading(samples.target),
        )
        raise InputError(
            f"Only {count} samples are tested beside another of like {names} and a different {target}, so a "
            "score could not tell the one from the other. Adjust for less, give fewer --folds, or add people."
        )


def _terms(samples: Samples, confounds: Confounds) -> np.ndarray:
    """Each measure as a curve, and the other columns' levels, alone and in combination."""
    table = samples.study.labels.reindex(columns=confounds.columns)
    measures = measured_columns(samples.study, confounds.covariates)
    knots, terms = int(np.clip(len(set(samples.groups)) // 40, 3, 8)), [np.zeros((len(table), 1))]
    for column in measures:
        values = table.pop(column).astype(float)
        ranks = values.fillna(values.median()).rank(pct=True).to_numpy()[:, None]
        terms.append(SplineTransformer(n_knots=knots, degree=2).fit_transform(ranks))
    if table.shape[1]:
        levels = table.fillna("").to_numpy(str)
        together = combined(*levels.T)
        # Combinations that few people have would only repeat those people's targets.
        is_common = np.bincount(together)[together] >= _FEWEST_MATCHED
        levels = np.column_stack([levels, np.where(is_common, together, -1)])
        terms.append(OneHotEncoder(sparse_output=False).fit_transform(levels))
    return np.hstack(terms)


def _divided(scores: np.ndarray, caliper: float) -> np.ndarray:
    """Halves the widest range of scores again and again, until none is wider than the caliper."""
    strata, waiting = np.zeros(len(scores), dtype=int), [np.arange(len(scores))]
    while waiting:
        rows = waiting.pop()
        widest = scores[rows, np.ptp(scores[rows], axis=0).argmax()]
        if np.ptp(widest) <= caliper:
            strata[rows] = strata.max() + 1
        else:
            is_low = widest <= (widest.min() + widest.max()) / 2
            waiting += [rows[is_low], rows[~is_low]]
    return strata - 1
