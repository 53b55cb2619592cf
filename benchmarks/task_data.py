"""Simulated task studies of region series, and trial estimates by least squares separate."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, stats

import boldkit

TR, REGIONS, CLASSES = 2.0, 60, 3


@dataclass(frozen=True)
class Run:
    person: int
    events: pd.DataFrame
    series: np.ndarray


def responses(events: pd.DataFrame, n_frames: int, peak: float) -> np.ndarray:
    """(frames, events), by convolution on a fine grid: not by the code that is measured."""
    fine, seconds = np.arange(0, n_frames * TR, 0.1), np.arange(0, 32, 0.1)
    kernel = stats.gamma.pdf(seconds, peak + 1) - stats.gamma.pdf(seconds, 16) / 6
    since = fine[:, None] - events["onset"].to_numpy()
    drive = (since >= 0) & (since < events["duration"].to_numpy())
    return signal.fftconvolve(drive, kernel[:, None] / kernel.sum(), axes=0)[: len(fine) : round(10 * TR)]


def simulate(
    seed: int,
    peak: float = 5.0,
    effect: float = 1.0,
    own: float = 0.0,
    shape: tuple[int, int, int] = (8, 3, 60),
    gaps: tuple[float, float] = (3.0, 4.0),
) -> list[Run]:
    """`shape` is people, runs and trials. `own` is the share of a pattern's variance that is one person's."""
    rng, (people, runs, trials), made = np.random.default_rng(seed), shape, []
    shared, common = rng.normal(size=(CLASSES, REGIONS)), rng.normal(1, 1, REGIONS)
    mixing = (
        np.eye(REGIONS) + rng.normal(size=(REGIONS, 4)) @ rng.normal(size=(4, REGIONS)) / REGIONS**0.5 / 2
    )
    for person in range(people):
        patterns = np.sqrt(1 - own) * shared + np.sqrt(own) * rng.normal(size=shared.shape)
        for _ in range(runs):
            kinds, onsets = (
                rng.permutation(trials) % CLASSES,
                4 + np.cumsum(rng.uniform(*gaps, trials)).round(1),
            )
            events = pd.DataFrame(
                {"onset": onsets, "duration": 1.0, "trial_type": np.array(list("abc"))[kinds]}
            )
            n_frames = int(onsets[-1] / TR) + 10
            sizes = 2 * common + 1.5 * effect * patterns[kinds] + 2 * rng.normal(size=(trials, REGIONS))
            noise = signal.lfilter([1], [1, -0.4], rng.normal(size=(n_frames, REGIONS)), axis=0) @ mixing
            made.append(Run(person, events, 100 + responses(events, n_frames, peak) @ sizes + noise))
    return made


def write(runs: list[Run], folder: Path) -> boldkit.Study:
    rows, numbers = [], pd.Series(range(len(runs))).groupby([run.person for run in runs]).cumcount() + 1
    folder.mkdir(parents=True, exist_ok=True)
    for run, number in zip(runs, numbers, strict=True):
        name = f"sub-{run.person:02}_run-{number}"
        np.save(folder / f"{name}.npy", run.series)
        run.events.to_csv(folder / f"{name}_events.tsv", sep="\t", index=False, na_rep="n/a")
        rows.append((name[:6], number, f"{name}.npy", f"{name}_events.tsv", TR))
    table = pd.DataFrame(rows, columns=["participant_id", "run", "path", "events", "tr"])
    table.to_csv(folder / "scans.tsv", sep="\t", index=False)
    return boldkit.load_study(folder / "scans.tsv")


def least_squares_separate(run: Run, peak: float) -> np.ndarray:
    """(trials, regions): each from a model of that trial, all the others, a constant and a trend."""
    design = responses(run.events, len(run.series), peak)
    drift, total = np.vander(np.linspace(-1, 1, len(design)), 2), design.sum(axis=1)
    filters = [np.linalg.pinv(np.column_stack([trial, total - trial, drift]))[0] for trial in design.T]
    return np.array(filters) @ stats.zscore(run.series)
