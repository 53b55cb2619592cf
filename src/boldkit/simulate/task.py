"""A simulated task study: rapid trials, each of whose conditions has a pattern over a few regions."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from boldkit.errors import InputError
from boldkit.files import PathLike, write_image, write_json, write_table, write_text
from boldkit.outputs import output_folder
from boldkit.parameters import Count, Natural, NonNegative, Positive, check_parameters
from boldkit.progress import track
from boldkit.simulate.cohort import MANIFEST, as_image, description, write_run, write_series
from boldkit.simulate.person import CENTRES_MM, NETWORK_OF, NETWORKS, TR, Brain, Person, Site

_TASK, _DURATION, _REST = "trials", 1.0, 16.0
_RESPONDING = np.flatnonzero(np.isin(np.array(list(NETWORKS))[NETWORK_OF], ["visual", "motor", "control"]))
_SIZE = 0.04
"""A pattern's standard deviation, as a share of the mean signal. A brief trial reaches a fifth of it."""


@dataclass(frozen=True)
class _Design:
    n_people: Count
    n_runs: Count
    n_conditions: Count
    n_trials: Count
    spacing: Positive
    peak: Positive
    own_share: NonNegative
    effect_size: NonNegative
    voxel_size: Positive
    series: bool
    seed: Natural


def simulate_task(
    out: PathLike,
    *,
    n_people: int = 8,
    n_runs: int = 4,
    n_conditions: int = 3,
    n_trials: int = 12,
    spacing: float = 4.0,
    peak: float = 5.0,
    own_share: float = 0.5,
    effect_size: float = 1.0,
    voxel_size: float = 8.0,
    series: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write a simulated study of trials, whose `trial_type` is the target, and return its manifest's path.

    Args:
        out: The folder to write.
        n_people, n_runs, n_conditions: The study's size.
        n_trials: Of each condition in each run. They last a second, and come in random order.
        spacing: Mean seconds from one onset to the next, which vary by a quarter either way.
        peak: Seconds after a trial's onset at which its response peaks.
        own_share: Of the variance of a condition's pattern, the share that is each person's own.
        effect_size: A multiple of the usual difference between conditions. At 0 they are alike.
        voxel_size: In millimetres.
        series: Whether to write the series of the 24 simulated regions, in place of images.
        seed: Seeds every random draw.
        overwrite: Whether to replace a study that was simulated with other settings.
    """
    sizes = n_people, n_runs, n_conditions, n_trials
    check_parameters(
        design := _Design(*sizes, spacing, peak, own_share, effect_size, voxel_size, series, seed)
    )
    if own_share > 1:
        raise InputError(f"--own-share is {own_share}, but must be from 0 to 1.")
    with output_folder(out, MANIFEST, overwrite) as output:
        brain = Brain(voxel_size)
        if output.claim({"design": "task", **asdict(design)}):
            output.reserve([MANIFEST, "dataset_description.json", "truth.json", ".bidsignore"])
            with output.staged() as stage:
                _write_study(stage, design, brain)
    return Path(out, MANIFEST)


def _write_study(folder: Path, design: _Design, brain: Brain) -> None:
    rng, shape = np.random.default_rng([design.seed, 0]), (design.n_conditions, len(_RESPONDING))
    site, shared, common = Site.draw(brain, rng), rng.normal(size=shape), rng.normal(1, 0.5, shape[1])
    conditions = np.array([f"condition{number + 1}" for number in range(design.n_conditions)])
    write, scans, truth = write_series if design.series else write_run, [], {}
    for number in track(range(design.n_people), "Simulating", design.n_people):
        rng, name = np.random.default_rng([design.seed, 1, number]), f"sub-{number + 1:03}"
        person = Person(brain, site, "none", 0.0, [0, 1], rng)
        mixed = np.sqrt(1 - design.own_share) * shared + np.sqrt(design.own_share) * rng.normal(size=shape)
        patterns = _SIZE * (common + design.effect_size * mixed)
        truth[name] = dict(zip(conditions.tolist(), patterns.round(5).tolist(), strict=True))
        for run in range(1, design.n_runs + 1):
            kinds = rng.permutation(design.n_conditions * design.n_trials) % design.n_conditions
            onsets = np.cumsum(design.spacing * rng.uniform(0.75, 1.25, len(kinds))).round(2)
            # Every run is as long as the longest could be, as in a real protocol.
            n_frames = int((1.25 * design.spacing * len(kinds) + _REST) / TR)
            activity = _responses(onsets, n_frames, design.peak) @ patterns[kinds]
            evoked = (
                activity.astype(np.float32) @ person.maps[_RESPONDING] * person.anatomy.astype(np.float32)
            )
            path = write(folder, name, run, brain, person.scan(n_frames) + evoked, _TASK)
            events = f"{name}/func/{name}_task-{_TASK}_run-{run}_events.tsv"
            table = pd.DataFrame({"onset": onsets, "duration": _DURATION, "trial_type": conditions[kinds]})
            write_table(folder / events, table)
            scans.append({"participant_id": name, "run": run, "path": path, "events": events, "tr": TR})
    centres = CENTRES_MM[_RESPONDING]
    write_image(folder / "truth.nii.gz", as_image(brain, brain.blobs(centres).sum(axis=0)))
    write_json(folder / "truth.json", asdict(design) | {"centers_mm": centres.tolist(), "patterns": truth})
    write_json(folder / "dataset_description.json", description())
    unnamed = [MANIFEST, "truth.*", *["*_timeseries.tsv"] * design.series]
    write_text(folder / ".bidsignore", "".join(f"{name}\n" for name in unnamed))
    write_table(folder / MANIFEST, pd.DataFrame(scans))


def _responses(onsets: np.ndarray, n_frames: int, peak: float) -> np.ndarray:
    """(frames, trials): a double gamma, integrated over each trial."""
    since = np.arange(n_frames)[:, None] * TR - onsets
    start, stop = (
        stats.gamma.cdf(seconds, peak + 1) - stats.gamma.cdf(seconds, 16) / 6
        for seconds in (since, since - _DURATION)
    )
    return np.asarray((start - stop) * 6 / 5)
