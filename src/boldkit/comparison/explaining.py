"""A model's map and its reliance test: made on one test set, and gathered over a comparison's folds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.comparison.protocol import Protocol
from boldkit.errors import BoldkitWarning, InputError, TrainingError
from boldkit.explaining.altered import altered_outputs
from boldkit.explaining.maps import projections
from boldkit.explaining.reliance import MIN_SAMPLES, centred, reliance_rows
from boldkit.explaining.stored import read_images, write_images
from boldkit.files import read_json, write_array, write_json
from boldkit.geometry import Attribution, Space
from boldkit.study import Study

RECORD = "explanation.json"
_TABLES = ("regions", "edges")
_ROWS_SHOWN = 5


def outputs_of(model: Any, study: Study) -> np.ndarray:
    """(samples, classes) probabilities, or (samples,) values."""
    outputs = np.asarray(model.outputs(study), dtype=float)
    if not np.isfinite(outputs).all():
        raise TrainingError("Some predictions are not finite. Lower the learning rate with --set.")
    return outputs


def rescored(model: Any, study: Study, intact: np.ndarray, scratch: Path) -> dict[str, np.ndarray]:
    """Centred outputs for the scans as they are, and under each alteration."""

    def predict(scans: Study) -> np.ndarray:
        try:
            return outputs_of(model, scans)
        except InputError:
            if any(scan.std.any() for scan in scans):
                raise
            return np.ones((len(scans), *intact.shape[1:]))  # it refuses still scans, so tells none apart

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BoldkitWarning)  # such as that every region is constant
        altered = altered_outputs(predict, model.timed(study), model.random_state, scratch)
    return {name: centred(outputs) for name, outputs in {"intact": intact, **altered}.items()}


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
                signed = [getattr(one, name) for one in found.signed.values()]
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
    for name, own in outputs.items():
        own[0, np.concatenate(tests)] = np.concatenate([fold.outputs[name] for fold in folds])
    strata = dict.fromkeys(names, protocol.strata[model]) if model in protocol.strata else {}
    scored = protocol.samples.scored(outputs, None, protocol.tested, folds=protocol.folds[:1], strata=strata)
    return reliance_rows(scored, protocol.seed)


def outline(attribution: Attribution, space: Space | None) -> dict[str, Any]:
    """As much of a `located` map as a report shows."""
    shown: dict[str, Any] = {"views": [], "peak": None}
    if space is not None and attribution.image is not None:
        peak = space.sampled(attribution.image).argmax()
        shown = {
            "views": projections(attribution.image, space),
            "peak": None if space.coordinates is None else space.coordinates[peak].tolist(),
        }
    tables = {name: getattr(attribution, name) for name in _TABLES}
    return shown | {
        name: [] if table is None else records(table[:_ROWS_SHOWN]) for name, table in tables.items()
    }


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Its rows, as JSON can hold them."""
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))
