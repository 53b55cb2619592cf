"""Whom a model was trained on, in a form that can be checked but not read."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boldkit.files import digest
from boldkit.readers.names import identity
from boldkit.storable import storable
from boldkit.study.scan import Scan


@storable
@dataclass(frozen=True)
class Provenance:
    salt: str
    scans: list[str]
    people: list[str]
    """Hashes of IDs, which could be guessed, and which an export therefore drops."""
    n_dropped: int = 0

    @classmethod
    def of(cls, scans: Sequence[Scan]) -> "Provenance":
        salt = secrets.token_hex(8)
        scans = list({(scan.folder, scan.origin, scan.participant_id): scan for scan in scans}.values())
        return cls(
            salt,
            sorted({_scan_key(salt, scan) for scan in scans}),
            sorted({_person_key(salt, scan) for scan in scans}),
        )

    @property
    def n_people(self) -> int:
        return len(self.people) + self.n_dropped

    def without_people(self) -> "Provenance":
        return replace(self, people=[], n_dropped=self.n_people)

    def has_scans(self, scans: Sequence[Scan]) -> np.ndarray:
        """For each scan, whether it was trained on."""
        known = set(self.scans)
        return np.array([_scan_key(self.salt, scan) in known for scan in scans], dtype=bool)

    def has_people(self, scans: Sequence[Scan]) -> np.ndarray:
        """For each scan, whether any scan of that person was trained on."""
        known = set(self.people)
        seen = {
            scan.participant_id
            for scan, same_scan in zip(scans, self.has_scans(scans), strict=True)
            if same_scan or known & {_person_key(self.salt, scan), _person_key(self.salt, scan, str)}
        }
        return np.array([scan.participant_id in seen for scan in scans], dtype=bool)


def _scan_key(salt: str, scan: Scan) -> str:
    return digest([salt, scan.fingerprint])


def _person_key(salt: str, scan: Scan, spelled: Callable[[str], str] = identity) -> str:
    """Bundles of format 1 hold the ID as it was written."""
    return digest([salt, scan.origin, spelled(scan.participant_id)])
