"""How a scan is prepared. It names no file, so that a bundle can repeat it anywhere."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

import numpy as np

from boldkit.errors import InputError
from boldkit.parameters import Natural, Positive, check_parameters
from boldkit.readers.records import repetition_time

_SCRUBBING = {"fd_threshold": 0.5, "dvars_threshold": 1.5}


@dataclass(frozen=True)
class Preparation:
    """The steps that each scan goes through alone: resampling, smoothing, and cleaning in time."""

    voxel_size: Positive | None = None
    smoothing: Positive | None = None
    drop_frames: Natural | None = None
    detrend: bool = True
    confounds: Literal["simple", "scrubbing", "compcor", "motion", "all", "none"] | None = None
    fd_threshold: Positive | None = None
    dvars_threshold: Positive | None = None
    high_pass: Positive | None = None
    low_pass: Positive | None = None
    resample_tr: Positive | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], like: Mapping[str, Any] | None = None) -> "Preparation":
        """What was `given` over the defaults in `like`. 0 or "none" turns a step off."""
        values = {**(like or {}), **given}
        if unknown := sorted(set(values) - set(PREPARATION_KEYS)):
            raise InputError(
                f"There is no option named {unknown[0]}. Check its spelling, or upgrade boldkit."
            )
        values = {
            key: value.item() if isinstance(value, np.generic) else value for key, value in values.items()
        }
        values = {key: value for key, value in values.items() if key == "detrend" or value not in (0, "none")}
        check_parameters(cls(**values))
        values = {key: value for key, value in values.items() if value is not None}
        if values.get("confounds") == "scrubbing":
            values = {**_SCRUBBING, **values}
        elif any(key in given for key in _SCRUBBING):
            raise InputError("--fd-threshold and --dvars-threshold need --confounds scrubbing. Add it.")
        else:
            values = {key: value for key, value in values.items() if key not in _SCRUBBING}
        if values.get("high_pass", 0) >= values.get("low_pass", np.inf):
            raise InputError("--high-pass must be below --low-pass: the band between them is what is kept.")
        if "resample_tr" in values:
            repetition_time(values["resample_tr"], "--resample-tr")
        exact = ("drop_frames", "detrend", "confounds")
        values = {key: value if key in exact else float(value) for key, value in values.items()}
        return cls(**values)

    @property
    def filters(self) -> bool:
        return bool(self.high_pass or self.low_pass)

    @property
    def needs_tr(self) -> bool:
        return self.filters or bool(self.resample_tr)

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


PREPARATION_KEYS = tuple(item.name for item in fields(Preparation))


def differences(first: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    """As in "voxel_size 4.0 against none". Empty where two preparations are the same."""
    return ", ".join(
        f"{key} {first.get(key, 'none')} against {other.get(key, 'none')}"
        for key in PREPARATION_KEYS
        if first.get(key) != other.get(key)
    )
