"""Removing covariates and a site effect from any values that each sample has. No target plays a part.

Values are regressed on the covariates and the sites together. With a site, this is ComBat (Johnson et al.
2007): what is left is also divided by the site's spread, which empirical Bayes shrinks across the values.
The sites' means are not shrunk, since a model would still find the site in what that leaves.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from boldkit.confounds.design import Design, measured_columns
from boldkit.errors import InputError, warn
from boldkit.sampling.dependence import people_or_runs
from boldkit.storable import storable
from boldkit.study import Study
from boldkit.text import counted, some

SMALLEST_SITE = 3
"""People, or runs of one person. A smaller site's own mean would add more noise than it removes."""
_BLOCK = 4096


@storable
@dataclass(frozen=True)
class Confounds:
    """The label columns to remove: covariates, and at most one site."""

    covariates: tuple[str, ...] = ()
    site: str | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.covariates, *filter(None, [self.site])]))

    def table(self, study: Study) -> pd.DataFrame:
        labels = study.labels
        if absent := [column for column in self.covariates if column not in labels]:
            raise InputError(
                f"The model adjusts for {absent[0]}, which these scans lack. Give it in --labels."
            )
        return labels.reindex(columns=self.columns)


@storable
@dataclass(frozen=True, eq=False)
class Adjustment:
    """What training learned of the confounds' effect on each value, to subtract from any sample's."""

    confounds: Confounds
    design: Design
    centre: np.ndarray
    """(values,) pooled mean."""
    slopes: np.ndarray
    """(terms, values)."""
    spreads: dict[str, np.ndarray]
    """For each site, (values,) standard deviations in units of the pooled ones."""

    @classmethod
    def learn(
        cls, confounds: Confounds, study: Study, values: np.ndarray, seed: int, rescale: bool = True
    ) -> tuple["Adjustment", np.ndarray]:
        """The adjustment, and the (samples, values) to train on.

        Exact residuals would sum to zero over each site, so any one of them could be read off the others,
        and tuning by cross-validation would find a perfect model. So the training samples are adjusted with
        slopes that err as much as the true ones might: a wild bootstrap's draw, made anew for each value.
        """
        table, groups, site = confounds.table(study), people_or_runs(study), confounds.site
        if site:
            table[site] = large_sites(table[site], groups)
        design = Design.learn(table, measured_columns(study, [column for column in table if column != site]))
        terms, rng = design.matrix(table), np.random.default_rng(seed)
        inverse = np.linalg.pinv(terms, 1e-8)
        # A residual is smaller than its error, by what the fit took.
        spared = np.sqrt((1 - np.einsum("ij,ji->i", terms, inverse)).clip(0.25))[:, None]
        centre, adjusted = values.mean(axis=0, dtype=np.float64), np.empty_like(values)
        slopes = np.empty((terms.shape[1], values.shape[1]), np.float32)
        sites = {name: (table[site] == name).to_numpy() for name in design.levels[site]} if site else {}
        variances = np.ones((len(sites), values.shape[1]))
        for part in _blocks(values):
            slopes[:, part] = inverse @ (values[:, part] - centre[part])
            left = values[:, part] - centre[part] - terms @ slopes[:, part]
            pooled = np.square(left).mean(axis=0)
            for site_variances, rows in zip(variances, sites.values(), strict=True):
                count = len(set(groups[rows]))  # the site's own mean took one of these
                unbiased = np.square(left[rows]).mean(axis=0) * count / (count - 1)
                np.divide(unbiased, pooled, out=site_variances[part], where=pooled > 0)
            signs = rng.choice([-1.0, 1.0], (groups.max() + 1, left.shape[1]))[groups]
            adjusted[:, part] = left + terms @ (inverse @ (signs * left / spared))
        spreads = {
            name: np.sqrt(_shrunk(site_variances, len(set(groups[rows])) - 1)).astype(np.float32)
            for (name, rows), site_variances in zip(sites.items(), variances, strict=True)
            if rescale
        }
        for name, spread in spreads.items():
            adjusted[sites[name]] /= spread
        adjusted += centre.astype(values.dtype)
        return cls(confounds, design, centre.astype(np.float32), slopes, spreads), adjusted

    def apply(self, study: Study, values: np.ndarray, warns: bool = True) -> np.ndarray:
        """Row by row, so that no sample's result depends on its company."""
        table, site = self.confounds.table(study), self.confounds.site
        if warns:
            self._warn_of_unknowns(table, study)
        sites = table[site] if site else [""] * len(study)
        rows = zip(values, self.design.matrix(table), sites, strict=True)
        adjusted = [
            (row - self.centre - terms @ self.slopes) / self.spreads.get(name, 1) + self.centre
            for row, terms, name in rows
        ]
        return np.array(adjusted, values.dtype)

    def of_first(self, count: int) -> "Adjustment":
        """For that many of the values."""
        spreads = {name: spread[:count] for name, spread in self.spreads.items()}
        return replace(self, centre=self.centre[:count], slopes=self.slopes[:, :count], spreads=spreads)

    def _warn_of_unknowns(self, table: pd.DataFrame, study: Study) -> None:
        for column, text in table.items():
            if column in self.design.scales:
                unknown = text[pd.to_numeric(text, errors="coerce").isna()]
            else:
                unknown = text[~text.isin(list(self.design.levels[column]))]
            if len(unknown):
                warn(
                    f"For {counted(len(unknown), 'sample')}, {study.heading(column)} is missing or is one "
                    f"that training saw little or nothing of ({some(unknown.fillna('n/a').unique(), 3)}). "
                    "They get the pooled parameters."
                )


def large_sites(sites: pd.Series, groups: np.ndarray) -> pd.Series:
    """Each sample's site, or nothing where that is too small for parameters of its own."""
    return sites.where(pd.Series(groups).groupby(sites).transform("nunique") >= SMALLEST_SITE)


def _shrunk(variances: np.ndarray, freedom: int) -> np.ndarray:
    """The posterior means of one site's variances, under an inverse gamma prior with their moments."""
    mean, spread = variances.mean() or 1.0, variances.var()
    shape = 2 + mean**2 / max(spread, 1e-12)
    return np.asarray(((shape - 1) * mean + freedom * variances / 2) / (shape - 1 + freedom / 2))


def _blocks(values: np.ndarray) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, values.shape[1], _BLOCK))
