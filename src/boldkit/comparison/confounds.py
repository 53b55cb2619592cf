"""Confounds in a comparison: which to remove, what is left of them, and what the brain adds to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from boldkit.comparison.protocol import Protocol
from boldkit.confounds.design import measured_columns
from boldkit.scoring.confounding import partial_confounder_test
from boldkit.scoring.tables import score_tables

TEST_COLUMNS = ["model", "column", "n", "explained", "expected", "p"]
ADDED_COLUMNS = ["model", "metric", "covariates", "together", "difference", "low", "high", "verdict", "p"]
_FEWEST, _MOST = 10, 5_000


def confound_tests(
    protocol: Protocol, outputs: Mapping[str, np.ndarray], columns: Sequence[str]
) -> pd.DataFrame:
    """On the first repeat's predictions. A column that the folds are made of is not tested."""
    rows, labels = [], protocol.study.labels
    for column in columns if outputs else ():
        tested = protocol.tested[labels[column].iloc[protocol.tested].notna()]
        text = labels[column].iloc[tested]
        if text.nunique() < 2 or (protocol.holds_out_groups and column == protocol.site_column):
            continue
        confound = (
            pd.to_numeric(text).to_numpy(float)
            if measured_columns(protocol.study, [column])
            else pd.factorize(text)[0]
        )
        units = _exchangeable(protocol, tested, confound)
        targets, confound = (
            _averaged(values, units) for values in (protocol.samples.targets[tested], confound)
        )
        if len(targets) < _FEWEST:
            continue
        kept = np.random.default_rng(protocol.seed).permutation(len(targets))[:_MOST]
        confound = confound[kept] if confound.dtype.kind == "f" else pd.factorize(confound[kept])[0]
        # A person's many events share much besides the confound, so they trade it only among themselves.
        groups = _averaged(protocol.samples.groups[tested], units)[kept]
        blocks = groups if len(groups) > 2 * len(set(groups)) else 0
        for model, values in outputs.items():
            predictions = pd.DataFrame(values[0, tested]).groupby(units).mean().to_numpy()[kept]
            found = partial_confounder_test(predictions, confound, targets[kept], protocol.seed, blocks)
            rows.append((model, column, len(kept), *found))
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def _exchangeable(protocol: Protocol, rows: np.ndarray, confound: np.ndarray) -> np.ndarray:
    """The largest units that share their confound: groups, else people, else scans, else what is scored."""
    samples = protocol.samples
    for units in (samples.groups, samples.dependence.people, samples.dependence.runs):
        if pd.Series(confound).groupby(units[rows]).nunique().max() == 1:
            return np.asarray(units[rows])
    return np.asarray(samples.dependence.units(samples.y)[rows])


def _averaged(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Classes stay classes where each unit has one."""
    by_unit = pd.Series(values).groupby(units)
    return np.asarray(by_unit.first() if by_unit.nunique().max() == 1 else by_unit.mean())


def added_value(
    protocol: Protocol,
    outputs: Mapping[str, np.ndarray],
    models: Sequence[str],
    positive: int | None,
    matched: pd.DataFrame,
) -> pd.DataFrame:
    """Each adjusted model together with the covariates control, against that control alone.

    Adjusted outputs hold only what the covariates do not, so the two add up, and nothing has to be fitted.
    A flexible model may still know the covariates better than that linear control does. So a gain counts only
    where the `matched` differences, among samples of like covariates, put the model ahead of a constant.
    """
    if not (models and {"covariates", "constant"} <= set(outputs)):
        return pd.DataFrame(columns=ADDED_COLUMNS)
    alone, together = outputs["covariates"], {}
    for model in models:
        if protocol.samples.classes:
            product = alone * outputs[model] + 1e-300
            together[model] = product / product.sum(axis=2, keepdims=True)
        else:
            together[model] = alone + outputs[model] - outputs["constant"]
    scored = replace(protocol, matched={}).scored(together | {"covariates": alone}, positive)
    scores, differences = score_tables(scored, protocol.seed)
    values = scores.set_index(["model", "metric"])["value"]
    table = differences[differences["other"] == "covariates"].join(
        values.rename("together"), on=["model", "metric"]
    )
    against_constant = matched[matched["other"] == "constant"].set_index(["model", "metric"])
    against_constant = against_constant.loc[pd.MultiIndex.from_frame(table[["model", "metric"]])].set_index(
        table.index
    )
    is_doubted = (table["verdict"] == "better") & (against_constant["verdict"] != "better")
    table.loc[is_doubted, "verdict"] = "cannot tell apart"
    table.loc[is_doubted, "p"] = np.maximum(
        table["p"], against_constant["p"].where(against_constant["verdict"] != "worse", 1.0)
    )
    table["covariates"] = table["metric"].map(values["covariates"])
    return table[ADDED_COLUMNS].reset_index(drop=True)
