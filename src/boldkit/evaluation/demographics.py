"""The first table of a paper: who took part, by group and site."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from boldkit.confounds.design import is_measure
from boldkit.sampling import Samples
from boldkit.study.codes import suspect_codes
from boldkit.text import heading

_ABOUT_PEOPLE = re.compile(r"(.*_)?(age|sex|gender)(_.*)?")
_FEWEST_PEOPLE, _MOST_GROUPS, _MOST_SITES, _MOST_LEVELS = 3, 6, 30, 4


def demographics(samples: Samples, motion: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each group, in all and at each site. A row of under three people gives only their number."""
    study, site = samples.study, samples.site_column
    table = study.labels.groupby(samples.dependence.people).first()
    is_grouped = samples.dependence.is_trait and 0 < len(samples.classes or ()) <= _MOST_GROUPS
    by = [samples.target] * is_grouped
    names = [name for name in table if _ABOUT_PEOPLE.fullmatch(heading(name)) or name in motion]
    columns = {
        name: table[name].dropna() for name in names if name not in (*by, site) and table[name].notna().any()
    }
    levels = [by, *([[site, *by]] if site and 1 < table[site].nunique() <= _MOST_SITES else [])]
    rows = []
    for keys in levels:
        for values, people in table.groupby(keys) if keys else [((), table)]:
            named = dict(zip(keys, values, strict=True))
            row = {study.heading(key): named.get(key, "all") for key in levels[-1]} | {"people": len(people)}
            for name, column in columns.items():
                row[study.heading(name)] = _described(name, column, column[column.index.isin(people.index)])
            rows.append(row)
    return rows


def _described(name: str, everybody: pd.Series, values: pd.Series) -> str:
    if len(values) < _FEWEST_PEOPLE:
        return ""
    if is_measure(everybody) and ("age" in heading(name) or everybody.nunique() > _MOST_LEVELS):
        numbers = pd.to_numeric(values)
        numbers = numbers[~numbers.isin(suspect_codes(name, set(everybody)))]
        return f"{numbers.mean():.3g} ± {numbers.std():.2g}"
    counts = values.value_counts().sort_index()
    return ", ".join(f"{level}: {count}" for level, count in counts.items()) * (len(counts) <= _MOST_LEVELS)
