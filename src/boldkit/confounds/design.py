"""Label columns, such as age and site, as the columns of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.sampling.targets import as_columns
from boldkit.storable import storable
from boldkit.study import Study
from boldkit.text import some

_ALL_OF_THE_TARGET = 0.999


@storable
@dataclass(frozen=True)
class Design:
    """Turns label columns into a design matrix: numbers are z-scored, and levels become indicators."""

    scales: dict[str, list[float]]
    """The mean and standard deviation of each column of numbers."""
    levels: dict[str, dict[str, float]]
    """The share of each value in the other columns."""

    @classmethod
    def learn(cls, table: pd.DataFrame, measures: Sequence[str]) -> "Design":
        scales, levels = {}, {}
        for column, text in table.items():
            if column in measures:
                numbers = pd.to_numeric(text.dropna())
                scales[column] = [float(numbers.mean()), float(numbers.std(ddof=0)) or 1.0]
            else:
                levels[column] = text.value_counts(normalize=True).sort_index().to_dict()
        return cls(scales, levels)

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """(samples, terms), centred. A missing value, like a level that training never met, is average."""
        terms = [np.zeros(len(table))]
        for column, (mean, spread) in self.scales.items():
            numbers = pd.to_numeric(table[column], errors="coerce").to_numpy(float)
            terms.append(np.nan_to_num((numbers - mean) / spread, posinf=0, neginf=0))
        for column, shares in self.levels.items():
            known = table[column].isin(list(shares))
            terms += [known * ((table[column] == level) - share) for level, share in shares.items()]
        return np.column_stack(terms)


def is_measure(text: pd.Series) -> bool:
    numbers = pd.to_numeric(text.dropna(), errors="coerce")
    return bool(len(numbers) and np.isfinite(numbers).all())


def measured_columns(study: Study, columns: Sequence[str]) -> list[str]:
    """Those that hold quantities. Sites are often numbered, and their numbers are only names."""
    labels, site = study.labels, study.role("site")
    return [
        column for column in columns if column != site and column in labels and is_measure(labels[column])
    ]


def named_columns(named: Sequence[str] | str | None) -> list[str]:
    items = named.split(",") if isinstance(named, str) else named or []
    return [str(item).strip() for item in items if str(item).strip()]


def check_confound(study: Study, column: str, targets: np.ndarray, flag: str, are_names: bool) -> None:
    """Refuse a column that cannot be removed from the scans, or would take the whole target with it."""
    study.check_codes(column)
    text, name = study.labels[column], study.heading(column)
    measures = [] if are_names else measured_columns(study, [column])
    known = text.notna().to_numpy()
    if text.nunique() < 2:
        state = f"is '{text[known].iloc[0]}' for everyone" if known.any() else "is missing for everyone"
        raise InputError(f"{flag} names {name}, which {state}. Leave it out.")
    is_number = pd.to_numeric(text, errors="coerce").notna()
    if not are_names and 0.5 < is_number[known].mean() < 1:
        words = some(map(repr, sorted(set(text[known & ~is_number]))), 3)
        raise InputError(
            f"{flag} names {name}, which holds {words} among its numbers. Write n/a or a number."
        )
    if not measures and text.nunique() > max(known.sum() / 2, 4):
        raise InputError(
            f"{flag} names {name}, which has {text.nunique()} different values for {known.sum()} samples. "
            "Give a column of groups, or to --adjust one of plain numbers."
        )
    table = text[known].to_frame()
    terms = Design.learn(table, measures).matrix(table)
    wanted = as_columns(targets)[known]
    wanted = wanted - wanted.mean(axis=0)
    left = wanted - terms @ np.linalg.lstsq(terms, wanted, rcond=None)[0]
    if np.square(left).sum() <= (1 - _ALL_OF_THE_TARGET) * np.square(wanted).sum():
        raise InputError(
            f"{flag} names {name}, which is the target or gives it away, so removing it would leave nothing "
            "to predict. Leave it out."
        )
