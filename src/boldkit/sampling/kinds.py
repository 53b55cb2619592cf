"""The kinds of sample: whole scans, events, 3D images and activation maps.

A fitted model records its kind, and refuses samples of a kind that it cannot read.
"""

from collections.abc import Sequence
from typing import Literal

from boldkit.errors import InputError
from boldkit.identifiers import bare
from boldkit.study import Scan
from boldkit.text import number

Kind = Literal["whole scans", "events", "3D images", "activation maps"]
"""Bundles store these words."""
WITHOUT_FRAMES: tuple[Kind, ...] = ("3D images", "activation maps")
_FEWEST_TO_TELL = 4
_FEWEST_MAPS = 0.1
"""A share, because in a small region most maps may be positive throughout."""


def sample_kind(scans: Sequence[Scan]) -> Kind:
    if all(scan.onset is not None for scan in scans):
        return "events"
    if not any(scan.n_frames == 1 for scan in scans):
        return "whole scans"
    are_maps = sum(scan.is_activation_map for scan in scans) >= _FEWEST_MAPS * len(scans)
    return "activation maps" if are_maps else "3D images"


def timeless(scans: Sequence[Scan]) -> str:
    """What the samples are, if they have no frames to clean."""
    kind = "connectomes" if scans[0].is_connectome else sample_kind(scans)
    return "" if kind in ("whole scans", "events") else kind


def check_kind(scans: Sequence[Scan], fitted_on: Kind) -> None:
    kind = sample_kind(scans)
    # A model of 3D images reads signed ones as it read those. A few maps may be positive throughout.
    may_differ = fitted_on == "3D images" or len(scans) < _FEWEST_TO_TELL
    if kind != fitted_on and not (may_differ and {kind, fitted_on} <= set(WITHOUT_FRAMES)):
        raise InputError(f"The model was fitted on {fitted_on}, and these are {kind}. Give it {fitted_on}.")


def onset_of(scan: Scan) -> float | None:
    """Of an event, or of the trial that an activation map estimates."""
    return number(scan.labels.get("onset")) if scan.onset is None and scan.n_frames == 1 else scan.onset


def are_timed(scans: Sequence[Scan]) -> bool:
    """Whether each has a place in the time of its run."""
    return all(onset_of(scan) is not None for scan in scans)


def run_of_map(scan: Scan) -> str | None:
    """Among its person's, the run that an activation map was estimated from, if its labels tell of one."""
    if scan.onset is not None or scan.n_frames > 1 or not any(map(scan.labels.get, ("run", "onset"))):
        return None
    return "\t".join(bare(scan.labels.get(key) or "") for key in ("session", "task", "run"))
