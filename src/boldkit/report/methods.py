"""The sentences that the methods paragraphs of all reports share."""

from collections.abc import Mapping
from typing import Any

from boldkit import __version__
from boldkit.core.registry import model_names, spec_of
from boldkit.report.wording import listed, people
from boldkit.sampling.kinds import timeless
from boldkit.study import Study
from boldkit.text import counted

_STEPS = {
    "drop_frames": "the first {} frames were dropped",
    "smoothing": "images were smoothed by {:g} mm FWHM",
    "voxel_size": "images were resampled to {:g} mm",
    "detrend": "linear trends were removed",
    "confounds": "the confounds of the strategy “{}” were regressed out",
    "high_pass": "frequencies below {:g} Hz were removed",
    "low_pass": "frequencies above {:g} Hz were removed",
    "resample_tr": "frames were resampled to {:g} s apart",
}


def prepared(given: Mapping[str, Any], samples: str = "") -> str:
    if samples:
        spatial = [_STEPS[key].format(given[key]) for key in ("smoothing", "voxel_size") if given.get(key)]
        return f"The samples were {samples}, and {listed([*spatial, 'no step in time applied'])}."
    steps = [
        wording.format(given[key])
        for key, wording in _STEPS.items()
        if given.get(key) not in (None, False, "none")
    ]
    if given.get("fd_threshold") and given.get("confounds") == "scrubbing":
        steps.append(
            f"frames with a framewise displacement over {given['fd_threshold']:g} mm or a standardised "
            f"DVARS over {given['dvars_threshold']:g} were dropped"
        )
    return f"In each scan on its own, {listed([*steps, 'every location was z-scored'])}."


def described(name: str) -> str:
    return f"{name}, {spec_of(name).summary}," if name in model_names() else name


def applied(name: str, study: Study) -> str:
    """That a fitted model met these samples."""
    scans, count = len({scan.name for scan in study}), len(set(study.participant_ids))
    return (
        f"We applied {described(name)} to {counted(scans, 'scan')} of {people(count)} with boldkit "
        f"{__version__}. " + prepared(study[0].preparation, timeless(study))
    )
