"""From runs and their events to a file for each trial's estimated response, with a manifest."""

import re
import shutil
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.errors import InputError, warn
from boldkit.files import PathLike, absolute, write_bytes, write_table, write_text
from boldkit.geometry.map_files import write_map
from boldkit.geometry.spaces import own_space
from boldkit.identifiers import bare
from boldkit.loading import Data, load_study
from boldkit.models.identity import study_identity
from boldkit.outputs import output_folder
from boldkit.progress import track
from boldkit.readers.manifest import COMPANION_COLUMNS
from boldkit.readers.region_labels import are_unnamed
from boldkit.readers.roles import ROLES, Role, find_role
from boldkit.sampling.cutting import cut_samples
from boldkit.sampling.dependence import people_of
from boldkit.sampling.response import USUAL_PEAK, TrialModel
from boldkit.sampling.trials import USUAL_TIMING, trial_patterns
from boldkit.study import Scan, Study
from boldkit.study.grid import Grid

MANIFEST = "manifest.tsv"
_EARLIEST_PEAK, _LATEST_PEAK = 1.0, 15.0
_LONGEST_NAME = 150
_GZIP = 16 + zlib.MAX_WBITS


def trials(
    data: Data,
    out: PathLike,
    *,
    peak: float | None = None,
    lag: float | None = None,
    overwrite: bool = False,
    **study_options: Any,
) -> Path:
    """Write each trial's estimated response in its run's format and units, and return the manifest's path.

    No label has a say in the estimates, so they may be cross-validated by run. The folder is DATA.

    Args:
        data: As for `load_study`.
        out: The folder to write.
        peak: Seconds after a brief event at which the modelled response peaks: by default 5.
        lag: In place of a model, take the mean of each event's frames, shifted by these seconds.
        overwrite: Whether to replace the output of an earlier run.
        **study_options: For `load_study`. Events that `select` leaves are modelled, but not written.
    """
    _check(data, out, peak, lag)
    peak = float(peak or USUAL_PEAK)
    with output_folder(out, MANIFEST, overwrite, names=()) as output:
        study = load_study(data, out=output.scratch / "study", **study_options)
        runs = _trials_by_run(study, lag)
        output.spare(study.sources, [MANIFEST])
        if output.claim([study_identity(study), [scan.start_time for scan in study], peak, lag]):
            stage, labels, rows = output.work / "runs", _run_labels(study), []
            for name, run_trials in track(runs.items(), "Estimating", len(runs)):
                paths = _written(stage / name, run_trials, peak)
                rows += [
                    _row(trial, path, labels[trial.name])
                    for trial, path in zip(run_trials, paths, strict=True)
                ]
            write_table(stage / MANIFEST, pd.DataFrame(rows))
            # Once files start to leave it, the stage is no record of finished runs any more.
            shutil.rmtree(moving := output.work / "moving", ignore_errors=True)
            output.move_in(stage.rename(moving), outdated=output.files)
    return Path(out, MANIFEST)


def _check(data: Data, out: PathLike, peak: float | None, lag: float | None) -> None:
    if peak is not None and lag is not None:
        raise InputError("--peak times a modelled response, and with --lag none is modelled. Give only one.")
    if peak is not None and not _EARLIEST_PEAK <= peak <= _LATEST_PEAK:
        raise InputError(
            f"--peak is {peak}, but must be from {_EARLIEST_PEAK:g} to {_LATEST_PEAK:g} seconds."
        )
    if not np.isfinite(lag or 0):
        raise InputError(f"--lag is {lag}, but must be a number of seconds.")
    if isinstance(data, str | Path) and absolute(Path(out)) in (
        given := absolute(data),
        given.is_file() and given.parent,
    ):
        raise InputError(
            f"{out} is the folder of the input, which is never written to. Choose another --out."
        )


def _trials_by_run(study: Study, lag: float | None) -> dict[str, list[Scan]]:
    """Each run's trials, under a name that can be a folder's on any system."""
    if not any(scan.events for scan in study):
        raise InputError(
            "The scans have no events, and so no trials. Put each run's events.tsv beside it, or name it in "
            "the manifest's events column."
        )
    _, found, lost = cut_samples(study, "events.onset", lag)
    if not found:
        raise InputError(f"No trial can be estimated: {lost[0].scan} {lost[0].reason}.")
    if lost:
        warn(f"Left out {len(lost)} scans or events, such as {lost[0].scan}, which {lost[0].reason}.")
    runs: dict[str, list[Scan]] = {}
    for (_, name), run_trials in groupby(found, lambda trial: (trial.folder, trial.name)):
        name = re.sub(r"[^\w-]", "_", name)[:_LONGEST_NAME].lstrip("-") or "run"
        while name.lower() in map(str.lower, runs):
            name += "_"
        runs[name] = list(run_trials)
    return runs


def _estimates(run_trials: Sequence[Scan], peak: float) -> np.ndarray:
    """(trials, locations) in the run's own units."""
    run, timing = run_trials[0].whole(), run_trials[0].timing
    if timing and not timing.is_modelled:
        return np.asarray(trial_patterns(run_trials, Scan.normalised) * run.std)
    filters = TrialModel(run).filters(peak, USUAL_TIMING.penalty or 0)
    return np.asarray(filters[[trial.event_number for trial in run_trials]] @ run.normalised() * run.std)


def _written(folder: Path, run_trials: Sequence[Scan], peak: float) -> list[str]:
    """The paths of a run's maps, which are written unless an interrupted command has done so."""
    listed = folder.parent.with_name("finished") / folder.name
    if not (listed.exists() and folder.exists()):
        listed.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        stems = (folder / f"{folder.name}_trial-{trial.event_number + 1:03}" for trial in run_trials)
        names = [
            _write(stem, run_trials[0], row)
            for stem, row in zip(stems, _estimates(run_trials, peak), strict=True)
        ]
        write_text(listed, "\n".join(names))
    return [f"{folder.name}/{name}" for name in listed.read_text(encoding="utf-8").split("\n")]


def _write(stem: Path, run: Scan, values: np.ndarray) -> str:
    if isinstance(run.grid, Grid):
        # Noise has no repeats for gzip to look for, and the zeros around it need only run lengths.
        packer = zlib.compressobj(wbits=_GZIP, strategy=zlib.Z_RLE)
        packed = packer.compress(own_space(run).image(values).to_bytes()) + packer.flush()
        write_bytes(path := stem.with_name(f"{stem.name}.nii.gz"), packed)
        return path.name
    if run.grid:
        return write_map(stem, own_space(run).image(values))
    cells = pd.Series(values).astype(str)
    lines = [cells] if are_unnamed(run.regions) else [run.regions, cells]
    write_text(path := stem.with_name(f"{stem.name}.tsv"), "".join("\t".join(line) + "\n" for line in lines))
    return path.name


def _run_labels(study: Study) -> dict[str, dict[str, str | None]]:
    """By name, each run's labels, such that they tell it from its person's others, and name its family."""
    rows = [dict(scan.labels) for scan in study]
    keys = [
        (person, *(bare(row.get(key) or "") for key in ("session", "task", "run")))
        for person, row in zip(people_of(study), rows, strict=True)
    ]
    counts = Counter(keys)
    for scan, row, key in zip(study, rows, keys, strict=True):
        row["run"] = row["run"] if row.get("run") and counts[key] == 1 else scan.name
    for role in ROLES:
        with suppress(InputError):  # a role that is in doubt here will be so among the maps
            column = study.role(role)
            if column and column != _evident(role, study):
                for row in rows:
                    row.setdefault(role, row.get(column))
    return {scan.name: row for scan, row in zip(study, rows, strict=True)}


def _evident(role: Role, study: Study) -> str | None:
    with suppress(InputError):
        return find_role(role, study.participant_ids.tolist(), [scan.labels for scan in study])
    return None


def _row(trial: Scan, path: str, of_run: dict[str, str | None]) -> dict[str, Any]:
    event = trial.events[trial.event_number]
    first = {"participant_id": trial.participant_id, "path": path, "run": of_run["run"]}
    row: dict[str, Any] = first | {"onset": event.onset, "duration": event.duration}
    for name, value in event.labels.items():
        # A column that would mean something else in a manifest keeps the name that a target has for it.
        is_taken = name in (*first, "tr", "session", "task", *COMPANION_COLUMNS) or name in of_run
        row.setdefault(f"events.{name}" if is_taken else name, value)
    return row | {name: value for name, value in of_run.items() if name not in row}
