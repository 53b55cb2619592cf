"""What `check` found, as text and as JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boldkit.readers.records import Exclusion, Problem, summaries
from boldkit.text import columns_of, counted, some

_SHOWN_SCANS = 12


@dataclass
class Findings:
    """What `check` found. Print it, or take `as_dict()`."""

    data: Path
    layout: str = "unknown layout"
    scans: list[dict[str, Any]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """Those of `excluded` that have a scan, counted by site and class."""
    roles: dict[str, str] = field(default_factory=dict)
    """Which column or file gave the participant, the visit, the family, the site, the motion and so on."""
    samples: dict[str, Any] | None = None
    disk_bytes: int = 0
    ok: bool = False
    """Whether other commands would go on, given the same options."""

    def as_dict(self) -> dict[str, Any]:
        return {
            "layout": self.layout,
            "scans": self.scans,
            "problems": [
                {"path": p.path, "severity": p.severity, "message": p.message} for p in self.problems
            ],
            "excluded": [
                {"participant_id": e.participant_id, "scan": e.scan, "reason": e.reason}
                for e in self.excluded
            ],
            "losses": self.losses,
            "roles": self.roles,
            "samples": self.samples,
            "disk_bytes": self.disk_bytes,
        }

    def __str__(self) -> str:
        people = len({scan["participant_id"] for scan in self.scans})
        usable = sum(scan["usable"] for scan in self.scans)
        whose = f"{people:,} {'person' if people == 1 else 'people'}"
        lines = [
            f"{self.data} ({self.layout}): {counted(len(self.scans), 'scan')} of {whose}, {usable:,} usable"
        ]
        for scan in self.scans[:_SHOWN_SCANS]:
            tr = f"TR {scan['tr']:g} s" if scan["tr"] else "no TR"
            extent = f"{counted(scan['frames'], 'frame')}, {tr}" if scan["frames"] else "unreadable"
            verdict = "" if scan["usable"] else "  (left out)"
            lines.append(f"  {scan['participant_id']}  {scan['scan']}  {extent}{verdict}")
        if len(self.scans) > _SHOWN_SCANS:
            lines.append(f"  and {len(self.scans) - _SHOWN_SCANS:,} more, which --json lists")
        if columns := columns_of(scan["labels"] for scan in self.scans):
            lines.append(f"Labels: {some(columns, 20)}")
        if columns := list(dict.fromkeys(name for scan in self.scans for name in scan["event_columns"])):
            lines.append(f"Events: {some(columns, 20)}")
        lines += [f"{role.capitalize()}: {source}" for role, source in self.roles.items()]
        if samples := self.samples:
            counts = some((f"{name} {count}" for name, count in samples["classes"].items()), 20)
            line = f"Target: {samples['target']}, a {samples['task']} of {counted(samples['n'], 'sample')}"
            lines.append(f"{line} ({counts})" if counts else line)
        for severity in ("error", "warning", "info"):
            texts = summaries(problem for problem in self.problems if problem.severity == severity)
            lines += [f"{'Note' if severity == 'info' else severity.capitalize()}: {text}" for text in texts]
        if self.losses:
            lines += ["Left out:", *(f"  {loss}" for loss in self.losses)]
        if self.disk_bytes:
            size = (
                f"{self.disk_bytes / 1e9:,.1f} GB"
                if self.disk_bytes > 1e9
                else f"{self.disk_bytes / 1e6:.1f} MB"
            )
            lines.append(f"Prepared, it takes about {size} of disk.")
        return "\n".join(lines)
