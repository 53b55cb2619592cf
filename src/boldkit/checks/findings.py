"""`check`: the scans of DATA, every problem, who would be left out, and the disk that preparing takes."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.checks.roles import roles_of
from boldkit.errors import InputError
from boldkit.readers.images import Volumes
from boldkit.readers.names import counted, heading, some
from boldkit.readers.records import Exclusion, Problem, columns_of
from boldkit.readers.sources import open_source
from boldkit.sampling import Samples, doubts, find_samples, losses
from boldkit.study.agreement import report_copies
from boldkit.study.codes import codes_message, suspect_codes
from boldkit.study.copies import scratch_folder
from boldkit.study.grid import Grid
from boldkit.study.inspection import Inspected
from boldkit.study.loading import Data, store_and_compare
from boldkit.study.masking import brain_of
from boldkit.study.prepared import is_prepared
from boldkit.study.request import Request
from boldkit.study.scan import Scan
from boldkit.study.spellings import mixed_spellings
from boldkit.study.store import Store
from boldkit.study.study import Study
from boldkit.study.survey import Survey, summaries

# A study up to this size is prepared on trial, which takes seconds and finds what headers do not show.
_TRIAL_SCANS = 1000
_TRIAL_VALUES = 1e9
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Planned(Scan):
    """A scan that is not stored, but whose frames are known: enough to cut samples from."""

    numbers: np.ndarray
    seconds: np.ndarray | None

    @property
    def times(self) -> np.ndarray:
        return (
            super().times if self.seconds is None else self.start_time + self.seconds[self.start : self.stop]
        )

    @property
    def frame_numbers(self) -> np.ndarray:
        return self.numbers[self.start : self.stop]


def check(
    data: Data,
    *,
    target: str | None = None,
    task: str | None = None,
    lag: float = 0.0,
    classes: Sequence[str] | None = None,
    **options: Any,
) -> Findings:
    """List the scans of DATA and all that is wrong with them.

    Args:
        data: A folder of scans, a manifest, or a prepared study.
        target, task, lag, classes: As for `samples`, to check the labels too.
        **options: As for `load_study`.
    """
    findings = Findings(Path(data if isinstance(data, str | os.PathLike) else "DATA"))
    try:
        request = Request.of(data, **options)
        survey = request.survey()
    except InputError as error:
        findings.problems.append(Problem(str(findings.data), "error", str(error)))
        return findings
    findings.layout, findings.disk_bytes = survey.listing.layout, _look_at_values(survey, request)
    _check_spellings(survey, heading(target or ""))
    study = Study(survey.usable_scans() if is_prepared(request.data) else _planned(survey), survey.excluded)
    findings.roles = roles_of(survey, study)
    labelled: Samples | None = None
    if target and len(study):
        try:
            labelled = find_samples(study, target, task=task, lag=lag, classes=classes)
        except InputError as error:
            survey.listing.report("error", str(error))
    if labelled:
        counts = Counter(labelled.y.tolist() if labelled.task == "classification" else [])
        findings.samples = {"target": labelled.target, "task": labelled.task, "n": len(labelled.y)}
        findings.samples["classes"] = dict(sorted(counts.items()))
        _report_left_out(survey, labelled.study.excluded[len(study.excluded) :])
        study = labelled.study
        for doubt in doubts(labelled):
            survey.listing.report("warning", doubt)
    usable = {scan.name for scan in study}
    findings.scans = [_entry(found, found.record.name in usable) for found in survey.found]
    findings.problems, findings.excluded = survey.problems, list(study.excluded)
    findings.losses = losses((exclusion for exclusion in study.excluded if exclusion.scan != "n/a"), labelled)
    with suppress(InputError):
        survey.stop_at_errors(request.skip_bad)
        findings.ok = True
    return findings


def _look_at_values(survey: Survey, request: Request) -> int:
    """Check the values as far as that is quick, and return the bytes that the prepared study takes."""
    whole = [found for found in survey.found if not found.record.errors]
    if is_prepared(request.data):
        report_copies((record, scan.fingerprint) for record, scan in survey.scans.items())
        return _size(survey)
    if len(whole) <= _TRIAL_SCANS and sum(found.n_values for found in whole) <= _TRIAL_VALUES:
        with scratch_folder() as folder:
            store_and_compare(survey, Store(folder, durable=False), request)
            return _size(survey)
    survey.listing.report(
        "info",
        "In a study this large, only names, tables, headers and file lengths are checked. Preparing it reads "
        "every value, and may find damaged data, unregistered brains or more duplicates.",
    )
    report_copies((found.record, found.copy_key) for found in whole)
    share = _brain_share(whole[:: math.ceil(len(whole) / 3)])
    return int(sum(_width(found, share) * (2 * len(found.frame_numbers) + 20) for found in whole))


def _size(survey: Survey) -> int:
    return sum(file.stat().st_size for scan in survey.usable_scans() for file in scan.folder.iterdir())


def _width(found: Inspected, brain_share: float) -> float:
    if isinstance(found.grid, Grid):
        return brain_share * math.prod(found.grid.shape)
    return found.n_values / (found.n_frames or 1)


def _brain_share(examples: list[Inspected]) -> float:
    shares = []
    for found in examples:
        with suppress(InputError):
            if isinstance(source := open_source(found.record.source, found.record.name), Volumes):
                shares.append(brain_of(source, found.record.mask).mean())
    return float(np.mean(shares or 1))


def _planned(survey: Survey) -> list[Scan]:
    return [
        _Planned(
            folder=Path(),
            participant_id=found.record.participant_id,
            name=found.record.name,
            fingerprint="",
            origin="",
            stop=len(found.frame_numbers),
            numbers=found.frame_numbers,
            seconds=found.seconds,
            headings=found.record.headings,
            tr=survey.preparation.resample_tr or found.record.tr,
            start_time=found.record.start_time,
            labels=found.record.labels,
            timing_error=found.record.timing_error,
            roles=found.record.roles,
            real_codes=found.record.real_codes,
            events=found.events,
        )
        for found in survey.found
        if not found.record.errors
    ]


def _check_spellings(survey: Survey, target: str) -> None:
    rows = [record.labels for record in survey.listing.records]
    real = frozenset().union(*{record.real_codes for record in survey.listing.records})
    for column in columns_of(rows):
        values = {value for row in rows if (value := row.get(column))}
        if len(values) <= 20 and (mixed := mixed_spellings(values)):
            survey.listing.report("warning", f"The column {column} has mixed spellings: {mixed}.")
        if column != target and (codes := suspect_codes(column, values, real)):
            survey.listing.report("info", codes_message(column, codes))


def _report_left_out(survey: Survey, excluded: Sequence[Exclusion]) -> None:
    records = {record.name: record for record in survey.listing.records}
    for exclusion in excluded:
        kind = "left out: " + exclusion.reason.rpartition(" s ")[2]
        records[exclusion.scan].report("info", f"Left out: it {exclusion.reason}.", kind)


def _entry(found: Inspected, usable: bool) -> dict[str, Any]:
    record = found.record
    return {
        "participant_id": record.participant_id,
        "scan": record.name,
        "path": record.path,
        "frames": found.n_frames,
        "tr": record.tr,
        "usable": usable,
        "labels": record.labels,
        "event_columns": columns_of(event.labels for event in found.events),
    }
