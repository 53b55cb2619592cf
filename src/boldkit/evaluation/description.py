"""What was scored: the samples, who was left out, and the class that is to be detected."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.sampling import Samples
from boldkit.study import Study

_NEGATIVES = {"control", "controls", "ctrl", "hc", "healthy", "td", "tdc", "nc", "cn", "no", "false", "0"}


def names_controls(name: str) -> bool:
    return name.lower() in _NEGATIVES


def positive_class(classes: Sequence[str] | None, named: str | None) -> int | None:
    """The class whose detection is scored: the one named, else the one that is no control, else the last."""
    if classes is None:
        if named is not None:
            raise InputError("--positive names a class, and this is a regression. Drop it, or give --task.")
        return None
    if named is None:
        return 0 if len(classes) == 2 and names_controls(classes[1]) else len(classes) - 1
    if str(named) not in classes:
        raise InputError(f"--positive is '{named}', which is not a class. Choose from {', '.join(classes)}.")
    return classes.index(str(named))


def cohort_table(study: Study) -> pd.DataFrame:
    rows = [(lost.participant_id, lost.scan, lost.reason) for lost in study.excluded]
    return pd.DataFrame(rows, columns=["participant_id", "scan", "reason"])


def stimulus_of(samples: Samples) -> dict[str, Any] | None:
    """What a report says of a target's course that people share."""
    if (shared := samples.dependence.shared) is None:
        return None
    return {
        "named_by_target": shared.named_by_target,
        "share": shared.share,
        "column": None if shared.spans else samples.study.heading(shared.clock),
        "n_segments": int(shared.segments.max()) + 1,
    }


def what_is_scored(samples: Samples, rows: np.ndarray, count: int) -> str:
    if samples.kind in ("events", "activation maps"):
        return samples.kind
    return "people" if count == len(set(samples.dependence.people[rows])) else "scans"
