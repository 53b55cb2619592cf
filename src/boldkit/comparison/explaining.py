"""Explaining a model in cross-validation.

Each fold gives an importance map, and outputs for altered test scans. The outputs are pooled over the folds
to test what the model relies on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.comparison.protocol import Protocol
from boldkit.explaining.reliance import MIN_SAMPLES, reliance_rows
from boldkit.explaining.stored import read_images, write_images
from boldkit.files import read_json, write_array, write_json
from boldkit.geometry import Attribution

RECORD = "explanation.json"
_TABLES = ("regions", "edges")


@dataclass(frozen=True)
class FoldExplanation:
    attribution: Attribution
    outputs: dict[str, np.ndarray]
    """From `rescored`."""

    def write(self, folder: Path) -> None:
        found = self.attribution
        write_images(folder, found)
        record: dict[str, Any] = {"classes": list(found.signed)}
        for name in _TABLES:
            if (table := getattr(found, name)) is not None:
                record[name] = table.filter(["region", "other", "importance"]).to_dict("list")
                signed = [getattr(pattern, name) for pattern in found.signed.values()]
                write_array(
                    folder / f"{name}.npy", np.array([t["importance"] for t in signed if t is not None])
                )
        outputs = {name: values.tolist() for name, values in self.outputs.items()}
        write_json(folder / RECORD, record | {"outputs": outputs})

    @classmethod
    def read(cls, folder: Path) -> "FoldExplanation":
        record = read_json(folder / RECORD)
        found = read_images(folder, record["classes"])
        signed = dict(found.signed)
        for name in (name for name in _TABLES if name in record):
            table = pd.DataFrame(record[name])
            found = replace(found, **{name: table})
            for label, values in zip(signed, np.load(folder / f"{name}.npy"), strict=False):
                signed[label] = replace(signed[label], **{name: table.assign(importance=values)})
        outputs = {name: np.array(values) for name, values in record["outputs"].items()}
        return cls(replace(found, signed=signed), outputs)


def reliance_over_folds(
    protocol: Protocol, model: str, folds: Sequence[FoldExplanation]
) -> list[dict[str, Any]]:
    """From the folds of the first repeat, under the alterations that apply to all of them."""
    tests = [split.test for split in protocol.splits if split.repeat == 1]
    names = [name for name in folds[0].outputs if all(name in fold.outputs for fold in folds)]
    if len(names) < 2 or np.median([len(test) for test in tests]) < MIN_SAMPLES:
        return []
    outputs = {name: np.zeros((1, *protocol.output_shape)) for name in names}
    for name, pooled in outputs.items():
        pooled[0, np.concatenate(tests)] = np.concatenate([fold.outputs[name] for fold in folds])
    strata = dict.fromkeys(names, protocol.strata[model]) if model in protocol.strata else {}
    scored = protocol.samples.scored(outputs, None, protocol.tested, folds=protocol.folds[:1], strata=strata)
    return reliance_rows(scored, protocol.seed)
