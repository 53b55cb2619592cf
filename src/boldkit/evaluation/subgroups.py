"""Scores by subgroup, such as by site or age band, from predictions that were already made."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from boldkit.confounds.design import measured_columns, named_columns
from boldkit.errors import InputError
from boldkit.scoring.tables import SCORE_COLUMNS, Scored, score_tables
from boldkit.study import Study

MAX_SUBGROUPS = 100
_MOST_NUMBERS_AS_NAMES, _BANDS = 6, 3


def subgroup_columns(study: Study, named: Sequence[str] | str | None, usual: Sequence[str] = ()) -> list[str]:
    """Those that the user named, after the `usual` ones that suit."""
    columns = list(map(study.column, named_columns(named)))
    for column in columns:
        study.check_codes(column)
        if not 2 <= (count := _levels(study, column).nunique()) <= MAX_SUBGROUPS:
            raise InputError(
                f"{study.heading(column)} has {count} different values, and --subgroups takes 2 to "
                f"{MAX_SUBGROUPS}. Choose another column."
            )
    suited = [column for column in usual if 2 <= _levels(study, column).nunique() <= MAX_SUBGROUPS]
    return list(dict.fromkeys([*suited, *columns]))


def subgroup_table(
    study: Study,
    columns: Sequence[str],
    rows: np.ndarray,
    scored_at: Callable[[np.ndarray], Scored],
    seed: int,
) -> pd.DataFrame:
    """Of the samples at `rows`. One that has no value in a column is in none of its subgroups."""
    names = ["column", "subgroup", *SCORE_COLUMNS]
    parts = [
        within(_levels(study, column).iloc[rows], scored_at, seed).assign(column=column)[names]
        for column in columns
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=names)


def within(levels: pd.Series, scored_at: Callable[[np.ndarray], Scored], seed: int) -> pd.DataFrame:
    """`levels` is indexed by the samples' positions."""
    parts = [
        score_tables(scored_at(np.asarray(rows)), seed, paired=False)[0].assign(subgroup=str(level))
        for level, rows in levels.groupby(levels, observed=True).groups.items()
    ]
    return pd.concat(parts, ignore_index=True)


def _levels(study: Study, column: str) -> pd.Series:
    """A measure such as age is cut into bands of equal size."""
    text = study.labels[column]
    numbers = pd.to_numeric(text, errors="coerce")
    if not measured_columns(study, [column]) or numbers.nunique() <= _MOST_NUMBERS_AS_NAMES:
        return text
    bands = pd.cut(numbers.rank(pct=True), np.linspace(0, 1, _BANDS + 1), labels=False)
    ranges = numbers.groupby(bands).agg(lambda band: f"{band.min():g} to {band.max():g}")
    return bands.map(ranges).astype(pd.CategoricalDtype(ranges.tolist()))
