"""`check`: the scans of DATA, every problem, who would be left out, and the disk that preparing takes."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boldkit.checks.agreement import report_copies
from boldkit.checks.findings import Findings
from boldkit.checks.roles import roles_of
from boldkit.checks.spellings import mixed_spellings
from boldkit.errors import InputError
from boldkit.loading.prepared import is_prepared
from boldkit.loading.request import Request
from boldkit.loading.studies import Data, store_and_compare
from boldkit.loading.survey import Survey
from boldkit.readers.images import Volumes
from boldkit.readers.records import Exclusion, Problem
from boldkit.readers.sources import open_source
from boldkit.sampling import Samples, find_samples, losses, target_warnings
from boldkit.study.codes import codes_message, suspect_codes
from boldkit.study.grid import Grid
from boldkit.study.inspection import Inspected
from boldkit.study.masking import brain_of
from boldkit.study.scan import Scan
from boldkit.study.store import Store, scratch_folder
from boldkit.study.study import Study
from boldkit.text import columns_of, heading

# A study up to this size is prepared on trial, which takes seconds and finds what headers do not show.
_TRIAL_SCANS = 1000
_TRIAL_VALUES = 1e9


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
    lag: float | None = None,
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
    findings.roles = roles_of(survey.listing, study)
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
        for warning in target_warnings(labelled):
            survey.listing.report("warning", warning)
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
    counts = (len(found.frame_numbers) for found in whole)
    sizes = (2 * count + 20 if count > 1 else 4 for count in counts)
    return int(sum(_width(found, share) * size for found, size in zip(whole, sizes, strict=True)))


def _size(survey: Survey) -> int:
    files = (file.stat() for scan in survey.usable_scans() for file in scan.folder.iterdir())
    return sum({file.st_ino: file.st_size for file in files}.values())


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
