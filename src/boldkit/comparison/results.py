"""The tables of a comparison, from its jobs' outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.comparison.jobs import Outcome
from boldkit.comparison.protocol import Protocol
from boldkit.evaluation.subgroups import MAX_SUBGROUPS, within
from boldkit.explaining.stored import read_attribution, write_attribution
from boldkit.files import read_output, write_table
from boldkit.geometry import Attribution
from boldkit.scoring.tables import SCORE_COLUMNS

_TEXT = ("model", "other", "participant_id", "scan", "site", "column", "subgroup", "left_out", "reason")
_SINCE_FORMAT_2 = ("subgroups", "confounds", "added_value")


@dataclass(frozen=True, repr=False)
class Tables:
    scores: pd.DataFrame
    differences: pd.DataFrame
    predictions: pd.DataFrame
    folds: pd.DataFrame
    cohort: pd.DataFrame
    sites: pd.DataFrame
    subgroups: pd.DataFrame
    confounds: pd.DataFrame
    added_value: pd.DataFrame
    failures: pd.DataFrame
    reliance: pd.DataFrame
    people: pd.DataFrame
    maps: dict[str, Attribution]

    def write(self, folder: Path) -> None:
        for name, attribution in self.maps.items():
            write_attribution(folder / "maps" / name, attribution)
        for name in [*["people"] * (not self.people.empty), *reversed(TABLES)]:
            write_table(folder / f"{name}.tsv", getattr(self, name))


TABLES = [field.name for field in fields(Tables) if field.name not in ("maps", "people")]
"""Those that every comparison writes."""


def gather(protocol: Protocol, outcomes: Mapping[str, Sequence[Outcome]]) -> dict[str, np.ndarray]:
    """For each model, (repeats, samples[, classes]) outputs, from an outcome for each split."""
    outputs = {model: np.zeros((protocol.repeats, *protocol.output_shape)) for model in outcomes}
    for model, parts in outcomes.items():
        for split, outcome in zip(protocol.splits, parts, strict=True):
            outputs[model][split.repeat - 1, split.test] = outcome.outputs
    return outputs


def fold_table(protocol: Protocol) -> pd.DataFrame:
    keys = protocol.study.keys.assign(group=protocol.samples.groups + 1)
    if protocol.leave_out:
        keys["left_out"] = protocol.study.labels[protocol.leave_out]
    parts = [keys.iloc[split.test].assign(repeat=split.repeat, fold=split.fold) for split in protocol.splits]
    return pd.concat(parts, ignore_index=True)


def prediction_table(protocol: Protocol, outputs: Mapping[str, np.ndarray]) -> pd.DataFrame:
    rows = np.concatenate([split.test for split in protocol.splits])
    folds = fold_table(protocol)
    keys = folds[["participant_id", "scan", "onset"]].assign(observed=protocol.samples.y[rows])
    parts = []
    for model, values in outputs.items():
        found = values[folds["repeat"] - 1, rows]
        columns = {"predicted": found}
        if protocol.samples.classes:
            columns = {"predicted": np.array(protocol.samples.classes)[found.argmax(axis=1)]}
            columns |= {
                f"p_{name}": column for name, column in zip(protocol.samples.classes, found.T, strict=True)
            }
        parts.append(keys.assign(**columns, model=model, repeat=folds["repeat"], fold=folds["fold"]))
    return pd.concat(parts, ignore_index=True) if parts else keys[:0]


def site_table(protocol: Protocol, outputs: Mapping[str, np.ndarray], positive: int | None) -> pd.DataFrame:
    """The same predictions, scored within each site."""
    empty = pd.DataFrame(columns=["site", *SCORE_COLUMNS])
    if protocol.site_column is None:
        return empty
    sites = protocol.study.labels[protocol.site_column].iloc[protocol.tested]
    if not 2 <= sites.nunique() <= MAX_SUBGROUPS:
        return empty
    scores = within(sites, partial(protocol.scored, outputs, positive), protocol.seed)
    return scores.rename(columns={"subgroup": "site"})[empty.columns]


def read_tables(folder: Path, classes: Sequence[str] | None, is_within: bool) -> dict[str, Any]:
    """The fields of `Tables`, from what its `write` left."""
    text = [*_TEXT, *(["observed", "predicted"] if classes else [])]
    tables: dict[str, Any] = {name: pd.DataFrame() for name in (*_SINCE_FORMAT_2, "people")}
    stored = [name for name in TABLES if name not in tables or (folder / f"{name}.tsv").exists()]
    tables |= {name: read_output(folder / f"{name}.tsv", text) for name in stored + ["people"] * is_within}
    maps = [path.parent for path in sorted(folder.glob("maps/*/regions.tsv"))]
    return tables | {"maps": {path.name: read_attribution(path) for path in maps}}
