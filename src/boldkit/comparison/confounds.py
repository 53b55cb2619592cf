"""Confounds in a comparison: which to remove, what is left of them, and what the brain adds to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from boldkit.comparison.protocol import Protocol, with_known
from boldkit.comparison.results import scored_part
from boldkit.core.adjustment import Confounds
from boldkit.core.design import check_confound, is_measure, named_columns
from boldkit.errors import InputError, warn
from boldkit.sampling import Labelled
from boldkit.scoring.confounding import conditional_orders, dependence
from boldkit.scoring.tables import score_tables
from boldkit.study.spellings import suspect_message

TEST_COLUMNS = ["model", "column", "n", "explained", "expected", "p"]
ADDED_COLUMNS = ["model", "metric", "covariates", "together", "difference", "low", "high", "verdict", "p"]
_FEWEST, _MOST = 10, 5_000


def checked_confounds(
    samples: Labelled, adjust: Sequence[str] | str | None, harmonize: str | None
) -> tuple[Labelled, Confounds]:
    """The columns by their keys, and the samples that have a value in each."""
    named = [("--adjust", name) for name in named_columns(adjust)]
    if len(sites := named_columns(harmonize)) > 1:
        raise InputError(
            f"--harmonize takes one column, and is given {len(sites)}. Give the others to --adjust."
        )
    columns = {}
    for flag, name in [*named, *(("--harmonize", name) for name in sites)]:
        column = samples.study.column(name)
        columns[column] = flag
        targets = samples.y if samples.task == "regression" else np.unique(samples.y, return_inverse=True)[1]
        if column == samples.target:
            raise InputError(
                f"{flag} names {samples.study.heading(column)}, which is the target. Leave it out."
            )
        if flag == "--harmonize" or not is_measure(samples.study.labels[column]):
            samples = replace(samples, study=samples.study.in_one_spelling(column))
        check_confound(samples.study, column, targets, flag, flag == "--harmonize")
        if doubt := suspect_message(samples.study.heading(column), samples.study.labels[column].dropna()):
            warn(doubt)
        before, samples = len(samples.y), with_known(samples, column)
        if lost := before - len(samples.y):
            warn(
                f"Left out {lost} of {before} samples, for which {samples.study.heading(column)} is missing."
            )
    covariates = tuple(column for column, flag in columns.items() if flag == "--adjust")
    return samples, Confounds(covariates, next((one for one in columns if one not in covariates), None))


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
        confound = pd.to_numeric(text).to_numpy(float) if is_measure(text) else pd.factorize(text)[0]
        units = _exchangeable(protocol, tested, confound)
        targets, confound = (_averaged(values, units) for values in (protocol.targets[tested], confound))
        if len(targets) < _FEWEST:
            continue
        kept = np.random.default_rng(protocol.seed).permutation(len(targets))[:_MOST]
        confound = confound[kept] if confound.dtype.kind == "f" else pd.factorize(confound[kept])[0]
        # A person's many events share much besides the confound, so they trade it only among themselves.
        groups = _averaged(protocol.groups[tested], units)[kept]
        blocks = groups if len(groups) > 2 * len(set(groups)) else 0
        orders = conditional_orders(targets[kept], confound, protocol.seed, blocks)
        for model, values in outputs.items():
            predictions = pd.DataFrame(values[0, tested]).groupby(units).mean().to_numpy()[kept]
            rows.append((model, column, len(kept), *dependence(predictions, confound, orders)))
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def _exchangeable(protocol: Protocol, rows: np.ndarray, confound: np.ndarray) -> np.ndarray:
    """The largest units that share their confound: groups, else people, else scans, else what is scored."""
    keys = protocol.study.keys
    scans = keys.groupby(["participant_id", "scan"]).ngroup().to_numpy()
    for units in (protocol.groups, keys["participant_id"].to_numpy(), scans):
        if pd.Series(confound).groupby(units[rows]).nunique().max() == 1:
            return np.asarray(units[rows])
    return np.asarray(protocol.units[rows])


def _averaged(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Classes stay classes where each unit has one."""
    by_unit = pd.Series(values).groupby(units)
    return np.asarray(by_unit.first() if by_unit.nunique().max() == 1 else by_unit.mean())


def added_value(
    protocol: Protocol, outputs: Mapping[str, np.ndarray], models: Sequence[str], positive: int | None
) -> pd.DataFrame:
    """Each adjusted model together with the covariates control, against that control alone.

    Adjusted outputs hold only what the covariates do not, so the two add up, and nothing has to be fitted.
    """
    if not (models and {"covariates", "constant"} <= set(outputs)):
        return pd.DataFrame(columns=ADDED_COLUMNS)
    alone, together = outputs["covariates"], {}
    for model in models:
        if protocol.classes:
            product = alone * outputs[model] + 1e-300
            together[model] = product / product.sum(axis=2, keepdims=True)
        else:
            together[model] = alone + outputs[model] - outputs["constant"]
    scored = scored_part(protocol, together | {"covariates": alone}, positive)
    scores, differences = score_tables(scored, protocol.seed)
    values = scores.set_index(["model", "metric"])["value"]
    table = differences[differences["other"] == "covariates"].join(
        values.rename("together"), on=["model", "metric"]
    )
    return table.assign(covariates=table["metric"].map(values["covariates"]))[ADDED_COLUMNS].reset_index(
        drop=True
    )
