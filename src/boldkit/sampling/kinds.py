"""What a sample is."""

from collections.abc import Sequence
from typing import Literal

from boldkit.errors import InputError
from boldkit.study import Scan

Kind = Literal["whole scans", "events", "3D images"]
"""Bundles store these words."""


def sample_kind(scans: Sequence[Scan]) -> Kind:
    if all(scan.onset is not None for scan in scans):
        return "events"
    return "3D images" if any(scan.n_frames == 1 for scan in scans) else "whole scans"


def check_kind(scans: Sequence[Scan], fitted_on: Kind) -> None:
    if (kind := sample_kind(scans)) != fitted_on:
        raise InputError(f"The model was fitted on {fitted_on}, and these are {kind}. Give it {fitted_on}.")
