"""A record of the scans and people that a model was trained on, kept as salted hashes.

It lets an evaluation detect overlap with the training set, though the bundle lists no IDs.
"""

import re
import secrets
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boldkit.files import digest
from boldkit.identifiers import identity
from boldkit.sampling.course import Course
from boldkit.sampling.dependence import people_of
from boldkit.sampling.kinds import run_of_map
from boldkit.storable import storable
from boldkit.study import Scan, Study

_NOBODY = re.compile(r"scan-\d+")
"""The name of a scan that came without one."""
_ANY_COHORT = "*"


@storable
@dataclass(frozen=True)
class Provenance:
    salt: str
    scans: list[str]
    people: list[str]
    """Hashes that hold an ID with its folder: all that bundles of formats 1 and 2 know of people."""
    n_dropped: int = 0
    """People who are not in `people`."""
    names: list[str] = field(default_factory=list)
    """Hashes of the IDs of people and families. They could be guessed, so an export drops them."""
    knows_names: bool = False
    course: Course | None = None

    @classmethod
    def of(cls, study: Study, y: Any = None) -> "Provenance":
        salt, family = secrets.token_hex(8), study.role("family")
        scans = list({(scan.folder, scan.participant_id, scan.cohort): scan for scan in study}.values())
        names = {
            digest([salt, role, name, cohort])
            for scan in scans
            for role, name in _names(scan, family).items()
            for cohort in (scan.cohort, _ANY_COHORT)
        }
        fingerprints = sorted({_scan_key(salt, scan) for scan in scans})
        return cls(
            salt, fingerprints, [], len(set(people_of(scans))), sorted(names), True, Course.of(study, y)
        )

    @property
    def n_people(self) -> int:
        return len(self.people) + self.n_dropped

    def without_people(self) -> "Provenance":
        course = self.course and self.course.without_people()
        return replace(self, people=[], n_dropped=self.n_people, names=[], knows_names=False, course=course)

    def has_scans(self, study: Study) -> np.ndarray:
        """For each scan, whether it was trained on."""
        known = set(self.scans)
        return np.array([_scan_key(self.salt, scan) in known for scan in study], dtype=bool)

    def has_names(self, study: Study, role: str) -> np.ndarray:
        """For each scan, whether training had its "person", "family" or "run", and not in another cohort."""
        known, family = {*self.names, *self.people}, study.role("family")

        def is_known(scan: Scan) -> bool:
            if (name := _names(scan, family).get(role)) is None:
                return False
            cohorts = (cohort, "") if (cohort := scan.cohort) else (_ANY_COHORT,)
            keys = [[role, name, cohort_name] for cohort_name in cohorts]
            keys += [[scan.origin, alias] for alias in (name, scan.participant_id) if role == "person"]
            return any(digest([self.salt, *key]) in known for key in keys)

        firsts = {(scan.folder, scan.participant_id, scan.cohort): scan for scan in study}
        found = {key: is_known(scan) for key, scan in firsts.items()}
        return np.array([found[scan.folder, scan.participant_id, scan.cohort] for scan in study])


def _scan_key(salt: str, scan: Scan) -> str:
    return digest([salt, scan.fingerprint])


def _names(scan: Scan, family: str | None) -> dict[str, str]:
    is_unnamed = scan.participant_id == scan.name and _NOBODY.fullmatch(scan.name)
    names = {"person": None if is_unnamed else scan.participant_id, "family": scan.labels.get(family or "")}
    found = {role: identity(name) for role, name in names.items() if name}
    # Maps of one run's trials have different fingerprints, and share its noise.
    return found | ({"run": f"{identity(scan.participant_id)}\t{run}"} if (run := run_of_map(scan)) else {})
