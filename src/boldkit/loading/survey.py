"""One pass over DATA that finds every problem, and prepares the scans that have none."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from boldkit.errors import InputError, warn
from boldkit.progress import track
from boldkit.readers.records import Exclusion, Listing, Problem, Record, summaries
from boldkit.study.codes import Declared
from boldkit.study.grid import grid_from
from boldkit.study.inspection import Inspected, inspect
from boldkit.study.preparation import Preparation
from boldkit.study.scan import Scan
from boldkit.study.store import Store
from boldkit.study.study import Study
from boldkit.text import columns_of, counted

T = TypeVar("T")

_MOST_ERRORS = 200
_HEADERS_WORTH_A_PROCESS = 500


@dataclass
class Survey:
    """All that is known of DATA so far: its scans, their problems, and those that are prepared.

    Problems are collected and not raised, so that the user hears of every broken file at once.
    """

    listing: Listing
    preparation: Preparation
    found: list[Inspected] = field(default_factory=list)
    scans: dict[Record, Scan] = field(default_factory=dict)
    """Of the records that are stored."""

    @property
    def problems(self) -> list[Problem]:
        return self.listing.problems + [p for record in self.listing.records for p in record.problems]

    @property
    def excluded(self) -> list[Exclusion]:
        return self.listing.excluded + [
            Exclusion(record.participant_id, record.name, " ".join(record.errors), record.labels)
            for record in self.listing.records
            if record.errors
        ]

    def read_headers(self, default_tr: float | None, jobs: int) -> None:
        records = self.listing.records
        jobs = min(jobs, len(records) // _HEADERS_WORTH_A_PROCESS) or 1
        self.found = _each(inspect, records, (self.preparation, default_tr), jobs, "Checking")
        self.listing.records = [scan.record for scan in self.found]

    def declare(self, declared: Declared) -> None:
        labels = [record.labels for record in self.listing.records]
        if declared.missing or declared.real:
            declared.require_columns(
                columns_of([*labels, *(e.labels for scan in self.found for e in scan.events)])
            )
            for found in self.found:
                record, found.events = found.record, declared.in_events(found.events)
                record.labels = declared.in_labels(record.labels)
                record.real_codes |= declared.real
                if record in self.scans:
                    self.scans[record] = replace(
                        self.scans[record],
                        labels=record.labels,
                        events=found.events,
                        real_codes=record.real_codes,
                    )

    def store(self, store: Store, jobs: int, n_regions: int | None = None) -> None:
        """`n_regions` is the atlas's or the model's, and vouches for series with as many columns."""
        whole = [scan for scan in self.found if not scan.record.errors]
        is_one_shape = self.listing.layout != "list" and len({scan.n_frames for scan in whole}) == 1
        for found, result in zip(
            whole, _each(_add, whole, (store, self.preparation), jobs, "Preparing"), strict=True
        ):
            if isinstance(result, InputError):
                found.record.report("error", str(result))
            else:
                self.scans[found.record] = scan_of(found, *result)
                _report_values(found.record, result[1])
                if result[1].get("seems_turned") and len(found.regions) != n_regions:
                    found.record.report(
                        "error" if is_one_shape and result[1].get("is_turned") else "warning",
                        f"{found.record.path} changes slowly along its rows, and seems to be transposed. "
                        "Save it as frames × regions, or if it is, give it headings or its --atlas.",
                        "transposed",
                    )

    def stop_at_errors(self, skip_bad: bool) -> None:
        """Name every broken file at once, unless leaving them out is allowed and enough."""
        general = [problem.message for problem in self.listing.problems if problem.severity == "error"]
        broken = [record for record in self.listing.records if record.errors]
        can_skip = not general and len(broken) < len(self.listing.records)
        if can_skip and (skip_bad or not broken):
            return
        messages = list(dict.fromkeys(general + [message for record in broken for message in record.errors]))
        text = messages[0]
        if len(messages) > 1:
            text = f"{len(messages)} problems in {self.listing.path}:" + "".join(
                f"\n  {message}" for message in messages[:_MOST_ERRORS]
            )
        if len(messages) > _MOST_ERRORS:
            text += f"\n  and {len(messages) - _MOST_ERRORS} more, which `boldkit check --json` lists."
        if can_skip and self.listing.layout != "list":
            text += f"\n--skip-bad goes on without the {counted(len(broken), 'broken scan')}."
        raise InputError(text)

    def study(self) -> Study:
        """The scans without errors, after a warning for each kind of problem."""
        for text in summaries(problem for problem in self.problems if problem.severity == "warning"):
            warn(text)
        if broken := [record for record in self.listing.records if record.errors]:
            reasons = "".join(f"\n  {record.name}: {record.errors[0]}" for record in broken[:_MOST_ERRORS])
            warn(f"Left out {counted(len(broken), 'broken scan')}:{reasons}")
        scans = (Path(path) for found in self.found for path, *_ in found.stamps)
        return Study(self.usable_scans(), self.excluded, [self.listing.path, *self.tables, *scans])

    @property
    def tables(self) -> list[Path]:
        """The files besides the scans that labels and times come from."""
        records = self.listing.records
        per_scan = (
            file
            for record in records
            for file in (record.events, record.confounds, record.outliers, record.motion, *record.sidecars)
        )
        files = dict.fromkeys([self.listing.path, *self.listing.tables, *filter(None, per_scan)])
        return [
            inner
            for file in files
            for inner in (sorted(file.glob("*.txt")) if file.name == "EVs" else [file])
        ]

    def usable_scans(self) -> list[Scan]:
        return [
            self.scans[record]
            for record in self.listing.records
            if record in self.scans and not record.errors
        ]


def scan_of(found: Inspected, folder: Path, facts: dict[str, Any]) -> Scan:
    record, grid = found.record, facts.get("grid")
    return Scan(
        folder=folder,
        participant_id=record.participant_id,
        name=record.name,
        fingerprint=facts["fingerprint"],
        origin=record.origin or facts["fingerprint"],
        stop=facts["n_frames"],
        tr=facts["preparation"].get("resample_tr", record.tr),
        start_time=record.start_time,
        is_uneven="seconds.npy" in facts["files"],
        grid=grid_from(grid, record.mesh, folder) if grid else None,
        regions=found.regions or tuple(facts.get("regions", ())),
        is_connectome="connectome.npy" in facts["files"],
        own_space=record.own_space if grid else "",
        timing_error=record.timing_error,
        labels=record.labels,
        headings=record.headings,
        roles=record.roles,
        real_codes=record.real_codes,
        events=found.events,
        preparation=facts["preparation"],
    )


def _add(
    found: Inspected, store: Store, preparation: Preparation
) -> tuple[Path, dict[str, Any]] | InputError:
    try:
        return store.add(found, preparation)
    except InputError as error:
        return error


def _each(function: Callable[..., T], items: Sequence[Any], shared: tuple, jobs: int, title: str) -> list[T]:
    results: Iterable[T] = (function(item, *shared) for item in items)
    if jobs > 1 and len(items) > 1:
        from joblib import Parallel, delayed

        workers = Parallel(min(jobs, len(items)), backend="loky", return_as="generator", max_nbytes=None)
        results = workers(delayed(function)(item, *shared) for item in items)
    return list(track(results, title, len(items)))


def _report_values(record: Record, facts: dict[str, Any]) -> None:
    noun = "region" if "grid" not in facts else "location" if "vertices" in facts["grid"] else "voxel"
    if facts["n_constant"] and facts["n_frames"] > 1:
        record.report(
            "warning",
            f"It has {counted(facts['n_constant'], f'constant {noun}')} of {facts['n_voxels']:,}, "
            "whose z-scores are 0.",
            "constant",
        )
    if facts.get("n_blank"):
        message = f"It has {counted(facts['n_blank'], 'frame')} with no signal, left out as gaps."
        record.report("info", message, "blank")
    if facts["n_not_finite"]:
        message = f"It has {counted(facts['n_not_finite'], noun)} with NaN or infinity, left out of its mask."
        record.report("warning", message, "not finite")
