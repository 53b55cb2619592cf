"""Warning when a new cohort differs from the training set in scan length, class shares or mean target."""

from typing import Any

import numpy as np
import pandas as pd

from boldkit.errors import warn
from boldkit.sampling.samples import Samples

_LENGTH_FACTOR = 1.5
_SHARE_GAP = 0.15
_SHIFT_IN_DEVIATIONS = 0.5


def profile_of(samples: Samples) -> dict[str, Any]:
    profile: dict[str, Any] = {"frames": float(np.median([scan.n_frames for scan in samples.study]))}
    if samples.task == "classification":
        return profile | {"shares": pd.Series(samples.y).value_counts(normalize=True).sort_index().to_dict()}
    return profile | {"mean": float(samples.y.mean()), "deviation": float(samples.y.std())}


def warn_of_shifts(before: dict[str, Any], samples: Samples) -> None:
    now, target = profile_of(samples), samples.study.heading(samples.target)
    if not 1 / _LENGTH_FACTOR <= now["frames"] / before["frames"] <= _LENGTH_FACTOR:
        warn(f"A typical sample has {now['frames']:g} frames here, and had {before['frames']:g} in training.")
    if "shares" in before:
        gaps = {name: abs(now["shares"].get(name, 0) - share) for name, share in before["shares"].items()}
        name = max(gaps, key=gaps.__getitem__)
        if gaps[name] > _SHARE_GAP:
            warn(
                f"'{name}' is {now['shares'].get(name, 0):.0%} of the samples here, and was "
                f"{before['shares'][name]:.0%} in training. Accuracy and precision change with that share."
            )
    elif abs(now["mean"] - before["mean"]) > _SHIFT_IN_DEVIATIONS * before["deviation"]:
        warn(
            f"The mean of {target} is {now['mean']:.4g} here, and was {before['mean']:.4g} in training. "
            "Predictions lean towards the latter, which lowers R² more than r."
        )
