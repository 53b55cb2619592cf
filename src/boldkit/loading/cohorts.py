"""Several DATA as one study. Each person keeps their cohort, which is also a site."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.errors import InputError, warn
from boldkit.identifiers import identity
from boldkit.readers.discovery import is_manifest
from boldkit.readers.roles import ROLES
from boldkit.study.preparation import differences
from boldkit.study.scan import COHORT, Scan
from boldkit.study.study import Study
from boldkit.text import some

_SAYS_NOTHING = {"manifest", "scans", "derivatives", "fmriprep", "data"}


class Cohorts(tuple[Any, ...]):
    """Several DATA, as opposed to a list of scans."""


def cohorts_in(data: Any) -> dict[str, Any] | None:
    """Each DATA by a name for its cohort, or None if this is one DATA."""
    if not isinstance(data, list | tuple) or not data:
        return None
    if not isinstance(data, Cohorts) and not all(map(_is_data, data)):
        return None
    names = [_name(item) or f"cohort-{place}" for place, item in enumerate(data, start=1)]
    if len(set(map(identity, names))) < len(names):
        names = [f"{name}-{place}" for place, name in enumerate(names, start=1)]
    return dict(zip(names, data, strict=True))


def shared_people(first: Study, second: Study) -> list[str]:
    """The IDs of `first` that `second` has too, unless a cohort column tells them apart."""
    cohorts: dict[str, set[str]] = {}
    for scan in second:
        cohorts.setdefault(identity(scan.participant_id), set()).add(scan.cohort)

    def is_shared(scan: Scan) -> bool:
        theirs = cohorts.get(identity(scan.participant_id), set())
        return bool(theirs & {scan.cohort, ""} if scan.cohort else theirs)

    return sorted({scan.participant_id for scan in first if is_shared(scan)})


def check_apart(first: Study, second: Study, both: str) -> None:
    if shared := shared_people(first, second):
        raise InputError(
            f"{both} both have {some(shared, 3)}. If equal IDs are other people, give --other-people, or a "
            "cohort column in both. If they are the same people, list them in one DATA alone."
        )


def pooled(studies: Mapping[str, Study], other_people: bool) -> Study:
    for (name, study), (other_name, other) in combinations(studies.items(), 2):
        if not other_people:
            check_apart(study, other, f"{name} and {other_name}")
        _check_alike(name, study, other_name, other)
    roles = {role: next(filter(None, (s.role(role) for s in studies.values())), None) for role in ROLES}
    names = Counter(name for study in studies.values() for name in {scan.name for scan in study})
    scans = []
    for name, study in studies.items():
        for scan in study:
            labels = {**scan.labels, COHORT: scan.labels.get(COHORT) or name}
            for role, column in roles.items():
                value = scan.labels.get(study.role(role) or "")
                if role == "site" or (value and other_people):  # whose numbers start anew in each cohort
                    value = f"{labels[COHORT]} {value}" if value else labels[COHORT]
                labels |= {column: value} if column and column != COHORT else {}
            # A folder's name must not make two people of one, when a later command checks for seen people.
            identifies = other_people or scan.labels.get(COHORT)
            own: dict[Any, str | None] = {
                **roles,
                "site": roles["site"] or COHORT,
                COHORT: COHORT if identifies else None,
            }
            unique = f"{name}/{scan.name}" if names[scan.name] > 1 else scan.name
            scans.append(replace(scan, name=unique, labels=labels, roles=own))
    excluded = [lost for study in studies.values() for lost in study.excluded]
    return Study(scans, excluded, (path for study in studies.values() for path in study.sources))


def _check_alike(name: str, study: Study, other_name: str, other: Study) -> None:
    if unlike := differences(study[0].preparation, other[0].preparation):
        raise InputError(f"{name} and {other_name} are not prepared alike ({unlike}). Give their sources.")
    ours, theirs = ({scan.tr for scan in part if scan.tr} for part in (study, other))
    if ours and theirs and not np.isclose([[tr] for tr in ours], list(theirs), rtol=0.05).any():
        warn(
            f"{name} has a TR of {min(ours):g} s, and {other_name} of {min(theirs):g} s. Frames are taken as "
            "they are. --resample-tr evens that out."
        )


def _is_data(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return Path(item).is_dir() or (Path(item).is_file() and is_manifest(Path(item)))
    return isinstance(item, Study) or (isinstance(item, pd.DataFrame) and "path" in item)


def _name(item: Any) -> str:
    if not isinstance(item, str | os.PathLike):
        return ""
    path = Path(item).absolute()
    parts: Sequence[str] = [path.stem if path.is_file() else path.name, *reversed(path.parent.parts[1:])]
    return next((part for part in parts if part.lower() not in _SAYS_NOTHING), "")
