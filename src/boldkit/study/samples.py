"""From scans and a target column to samples and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.study.study import Exclusion, Study


@dataclass(frozen=True)
class Labelled:
    study: Study
    y: np.ndarray
    task: str
    target: str


def labelled(
    study: Study,
    target: str,
    *,
    task: str | None = None,
    lag: float = 0.0,
    classes: Sequence[str] | None = None,
) -> Labelled:
    samples = list(study)
    if any(target in event.labels for scan in study for event in scan.events):
        samples = []
        for scan in study:
            for event in scan.events:
                onset = event.onset + lag
                start, stop = np.searchsorted(scan.times + 1e-6, [onset, onset + event.duration]).tolist()
                labels = {**scan.labels, **event.labels}
                if stop > start:
                    samples.append(replace(scan, start=start, stop=stop, onset=event.onset, labels=labels))
    elif not any(target in scan.labels for scan in study):
        raise InputError(f"There is no column '{target}'.")
    excluded = [
        Exclusion(scan.participant_id, scan.name, f"no {target}")
        for scan in samples
        if scan.labels.get(target) is None
    ]
    samples = [s for s in samples if s.labels.get(target) and (not classes or s.labels[target] in classes)]
    y = np.array([scan.labels[target] for scan in samples], dtype=str)
    numbers = np.asarray(pd.to_numeric(y, errors="coerce"), dtype=float)
    task = task or ("regression" if np.isfinite(numbers).all() and len(set(y)) > 5 else "classification")
    if len(set(y)) < 2:
        raise InputError(f"'{target}' has a single class.")
    kept = Study(samples, [*study.excluded, *excluded])
    return Labelled(kept, numbers if task == "regression" else y, task, target)
