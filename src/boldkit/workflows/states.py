"""From a model with brain states and scans to each frame's state, and what follows from those."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.core.estimator import Estimator
from boldkit.core.registry import name_of
from boldkit.core.states import StateModel, States
from boldkit.errors import InputError, warn
from boldkit.explaining.state_findings import (
    DIFFERENCE_COLUMNS,
    Conditions,
    difference_table,
    state_maps,
    time_tests,
)
from boldkit.files import PathLike, write_array, write_table
from boldkit.geometry.map_files import ENDINGS, write_map
from boldkit.geometry.spaces import stacked
from boldkit.loading import Data
from boldkit.models.identity import model_identity, study_identity
from boldkit.outputs import Output, output_folder
from boldkit.readers.selection import find_column
from boldkit.report.states import write_states_report
from boldkit.sampling import Samples, find_samples, labelled
from boldkit.study import Study
from boldkit.text import columns_of, heading, number
from boldkit.workflows.apply import opened, scans_for

_MARKER = "states.tsv"
_MOST_NUMBERED_GROUPS = 4
_WRITTEN = [
    "report.html",
    "connectivity.npy",
    *(f"{name}.tsv" for name in ("occupancy", "transitions", "differences", "timing", "nodes", "activity")),
    *(f"activity{ending}" for ending in ENDINGS),
]


@dataclass(frozen=True)
class StateResults(States):
    differences: pd.DataFrame
    timing: pd.DataFrame


def states(
    bundle: Estimator | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    target: str | None = None,
    groups: str | None = None,
    events: str | None = None,
    lag: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **study_options: Any,
) -> StateResults:
    """Each frame's brain state. Returns `frames`, `occupancy`, `transitions`, `differences` and `timing`.

    Args:
        bundle: A fitted `hmm`, or `dmfa` with `n_states`, or its folder.
        data: As for `load_study`.
        out: A folder for the tables, the states' maps and a report.
        target: A column of the people's labels, by which to test the states' statistics.
        groups: The column whose groups that test shuffles whole: by default family, or else person.
        events, lag: The events' column to hold the states against, by default trial_type, and its lag in
            seconds. Without a lag the response is modelled, and its delay chosen as it is for each shift.
        seed: For the permutations.
        overwrite: Whether to replace the output of an earlier run.
        **study_options: For `load_study`. The scans are prepared as the training scans were.
    """
    model: Any = opened(bundle, None, None)
    if not isinstance(model, StateModel):
        raise InputError(f"{name_of(model)} has no brain states. Fit hmm, or dmfa with --set n_states=6.")
    if seed < 0 or not np.isfinite(lag or 0):
        raise InputError(
            f"--seed is {seed} and --lag is {lag}. Give a seed of 0 or more, and a number of seconds."
        )
    if out is not None:
        Output(Path(out), _MARKER).reserve([_MARKER, *_WRITTEN])
    study = scans_for(model, data, study_options)
    people = None if target is None else _people(study, target, groups)
    known = columns_of(event.labels for scan in study for event in scan.events)
    others = [name for name in known if name not in ("onset", "duration")]
    column = find_column(events, known) if events else next(iter({"trial_type"} & set(known) or others), "")
    found, conditions = model.states(study), Conditions.of(study, column, lag)
    visits = found.occupancy.groupby("state")["visits"].sum()
    if unvisited := visits.index[visits == 0].tolist():
        warn(f"These states are never visited in these scans, and have an occupancy of 0: {unvisited}.")
    differences = (
        pd.DataFrame(columns=DIFFERENCE_COLUMNS) if people is None else difference_table(found, people, seed)
    )
    results = StateResults(
        **vars(found), differences=differences, timing=time_tests(study, found, conditions, seed)
    )
    if out is not None:
        with output_folder(out, _MARKER, overwrite) as output:
            output.spare(study.sources, _WRITTEN)
            if output.claim(
                [model_identity(model), study_identity(study), target, groups, column, lag, seed]
            ):
                with output.staged() as stage:
                    shown = column, conditions.levels, conditions.frames[conditions.closest(found)]
                    _write(stage, model, study, results, target, shown)
    return results


def _people(study: Study, target: str, groups: str | None) -> Samples:
    column = f"participants.{target.removeprefix('participants.')}"
    study = Study(replace(scan, events=()) for scan in study)
    samples = find_samples(study, column)
    # Ages in whole years look like numbered classes, and here no --task tells them apart.
    is_quantity = len(set(samples.y)) > _MOST_NUMBERED_GROUPS or heading(samples.target) == "age"
    are_numbers = all(number(str(value)) is not None for value in samples.y)
    is_group = samples.target in (study.role("site"), "participant_id")
    samples = labelled(
        study, column, task="regression" if is_quantity and are_numbers and not is_group else None
    )
    if not samples.dependence.is_trait:
        raise InputError(
            f"{target} differs between a person's scans, and groups are of people. Choose another."
        )
    return samples.grouped(groups)


def _write(
    folder: Path, model: StateModel, study: Study, results: StateResults, target: str | None, events: Any
) -> None:
    maps = state_maps(model.space_, study, results.probabilities)
    tables = {name: getattr(results, name) for name in ("occupancy", "transitions", "differences", "timing")}
    for name, table in (tables | {"states": results.frames, "nodes": maps.nodes}).items():
        write_table(folder / f"{name}.tsv", table)
    write_array(folder / "connectivity.npy", maps.connectivity.astype(np.float32))
    if maps.activity[0].image is not None:
        write_map(folder / "activity", stacked([activity.image for activity in maps.activity]))
    if maps.activity[0].regions is not None:
        write_map(folder / "activity", model.space_.image(maps.means).rename_axis("state").reset_index())
    seen = int(model.trained_on_[0].has_scans(study).sum())
    write_states_report(folder, name_of(model), study, results, maps, target, events, seen)
