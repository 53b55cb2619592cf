"""From DATA, or a list of scans in any form, to a study."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import nibabel as nib
import numpy as np
import pandas as pd

from boldkit.checks.agreement import compare_brains, refuse_still, report_copies, report_versions
from boldkit.errors import InputError, warn
from boldkit.files import PathLike, absolute, digest
from boldkit.identifiers import identity
from boldkit.loading.cohorts import cohorts_in, pooled
from boldkit.loading.prepared import INDEX, SCANS, is_prepared, read_index, write_index
from boldkit.loading.request import Request
from boldkit.loading.survey import Survey
from boldkit.outputs import Output, output_folder
from boldkit.readers.companions import Companions
from boldkit.readers.discovery import name_apart
from boldkit.readers.folder import lone_record
from boldkit.readers.identities import named_roles
from boldkit.readers.records import Listing, Record
from boldkit.readers.roles import Columns
from boldkit.readers.selection import Select, as_select, listed, select_labelled
from boldkit.readers.sources import frame_files
from boldkit.study.codes import Declared
from boldkit.study.inspection import Inspected
from boldkit.study.preparation import Preparation, differences
from boldkit.study.scan import Scan
from boldkit.study.store import SCAN_FOLDER, Store
from boldkit.study.study import Study
from boldkit.text import columns_of, counted, some

Data: TypeAlias = PathLike | pd.DataFrame | Sequence[Any]
"""A path, a manifest in memory, or a list of scans. A `Study` is such a list."""


def load_study(data: Data, *, out: PathLike | None = None, **options: Any) -> Study:
    """Find, check and prepare the scans of DATA. A prepared study is opened where it lies.

    Args:
        data: A folder of scans, a manifest, or a prepared study. A manifest may be a DataFrame. A list of
            arrays, images or paths takes its `labels` row by row. Several DATA are pooled, as cohorts.
        out: Keeps the prepared scans, and reuses those that it holds. Without it they last until exit.
            A study that `prepare` made there with other settings is never replaced.
        **options: Which scans: `labels` (tables or their paths), `participant_label` (IDs), `select`
            (as in `{"task": "rest"}`; also of events, and in a loaded study), `space`, `skip_bad`.
            How they are read: `tr`, `mask`, `mesh`, `jobs`.
            How they are prepared: `voxel_size`, `smoothing`, `drop_frames`, `detrend`, `confounds`,
            `fd_threshold`, `dvars_threshold`, `high_pass`, `low_pass`, `resample_tr`, with defaults from
            `like`, a model's `preparation_`. `n_regions` shows which way round series without headings are.
            Which columns join the tables: `participant_column`, `session_column`. What labels mean, also in
            a loaded study: `family_column`, `site_column`, and `missing` and `real`, as in `{"age": -999}`.
            `other_people` says that equal IDs in pooled DATA are different people.
    """
    return load_if(lambda found: None, data, out, **options)


def load_if(
    check: Callable[[list[Inspected]], None], data: Data, out: PathLike | None, **options: Any
) -> Study:
    """`load_study`, with a `check` of the headers before any scan is prepared.

    The option `averaged_in` is an atlas whose regions' means are all that is kept of volumes.
    """
    other_people = options.pop("other_people", False)
    if cohorts := cohorts_in(data):
        return _load_cohorts(check, cohorts, out, other_people, options)
    regions = options.pop("averaged_in", None)
    if isinstance(data, list | tuple) and data and all(isinstance(item, Scan) for item in data):
        data = Study(data)
    if isinstance(data, Study):
        select = options.pop("select", None)
        return _redeclared(_selected(data, as_select(select)) if select else data, **options)
    request = Request.of(data, **options)
    survey = request.survey()
    survey.stop_at_errors(request.skip_bad)
    check([scan for scan in survey.found if not scan.record.errors])
    if is_prepared(request.data):
        report_copies((record, scan.fingerprint) for record, scan in survey.scans.items())
    elif out is None:
        _store(survey, replace(Store.temporary(), regions=regions), request)
    else:
        with _study_folder(out, request) as store:
            folder = store.folder.parent
            is_cache = not (folder / INDEX).exists() or read_index(folder).get("cache", False)
            if not is_cache:
                _check_same_study(folder, request, "replace it with `boldkit prepare` and --overwrite")
            _store(survey, replace(store, regions=regions), request)
            if regions is None:  # it is no study for other commands
                write_index(folder, survey, request.settings, is_cache)
    return survey.study()


def _load_cohorts(
    check: Callable[[list[Inspected]], None],
    cohorts: Mapping[str, Data],
    out: PathLike | None,
    other_people: bool,
    options: dict[str, Any],
) -> Study:
    if len(cohorts) == 1:
        return load_if(check, next(iter(cohorts.values())), out, **options)
    if other_people and options.get("labels") is not None:
        raise InputError(
            "--labels joins by ID, so other people of one ID would get the same labels. Give each DATA its "
            "own: in its manifest, or by `boldkit prepare`."
        )
    wanted = {identity(str(label)) for label in listed(options.pop("participant_label", None))}
    studies = {
        name: load_if(check, data, out and Path(out, str(place)), **options)
        for place, (name, data) in enumerate(cohorts.items(), start=1)
    }
    study = pooled(studies, other_people)
    if absent := wanted - set(map(identity, study.participant_ids)):
        raise InputError(f"No DATA has the participant {some(sorted(absent))}. Check --participant-label.")
    return study[[not wanted or identity(scan.participant_id) in wanted for scan in study]]


def _selected(study: Study, select: Select) -> Study:
    # One event's sample has that event's labels as its own.
    events_of = {scan: scan.events if scan.onset is None else () for scan in study}
    kept = select_labelled(events_of, select, "the study")
    scans = (replace(scan, events=kept[scan] or scan.events) for scan in study if scan in kept)
    return Study(scans, study.excluded, study.sources)


def _redeclared(
    study: Study,
    missing: Any = None,
    real: Any = None,
    family_column: str | None = None,
    site_column: str | None = None,
    **others: Any,
) -> Study:
    """A loaded study takes only a selection, and the options that say what its labels mean."""
    if given := [
        name for name, value in others.items() if value and name not in ("like", "jobs", "n_regions")
    ]:
        raise InputError(f"The study is already loaded, so {some(given)} cannot apply. Give its path.")
    declared = Declared.of(missing, real)
    named = Columns(family=family_column, site=site_column)
    if declared == Declared() and named == Columns():
        return study
    roles = named_roles(named, columns_of(scan.labels for scan in study))
    events = {id(scan.events): scan.events for scan in study}  # the events of a run share one list
    of_events = [event.labels for of_run in events.values() for event in of_run]
    declared.require_columns(columns_of([*(scan.labels for scan in study), *of_events]))
    events = {key: declared.in_events(of_run) for key, of_run in events.items()}
    scans = (
        replace(
            scan,
            labels=declared.in_labels(scan.labels),
            events=events[id(scan.events)],
            roles={**scan.roles, **roles},
            real_codes=scan.real_codes | declared.real,
        )
        for scan in study
    )
    return Study(scans, study.excluded, study.sources)


def prepare(data: Data, out: PathLike, *, overwrite: bool = False, **options: Any) -> Study:
    """Build a prepared study, or bring it up to date.

    Args:
        data: A folder of scans, or a manifest.
        out: The study's folder.
        overwrite: Whether to replace a study that was prepared with other settings.
        **options: As for `load_study`.
    """
    request = Request.of(data, **options)
    return prepare_surveyed(request, request.survey, out, overwrite)


def prepare_surveyed(
    request: Request, surveyed: Callable[[], Survey], out: PathLike, overwrite: bool
) -> Study:
    if is_prepared(request.data):
        raise InputError(
            f"{request.data} is already prepared. Use it as DATA, or prepare the original scans."
        )
    with _study_folder(out, request, flushed=True) as store:
        folder = store.folder.parent
        if not any(SCAN_FOLDER.fullmatch(scan.name) for scan in store.folder.glob("*")):
            Output(folder, INDEX).reserve([INDEX, "mesh.npy"])  # no study lies here, so they are not its own
        if not overwrite:
            _check_same_study(folder, request, "replace it with --overwrite")
        survey = surveyed()
        survey.stop_at_errors(request.skip_bad)
        _store(survey, store, request)
        write_index(folder, survey, request.settings, is_cache=False)
        store.keep_only({scan.folder for scan in survey.usable_scans()})
    return survey.study()


def _check_same_study(folder: Path, request: Request, remedy: str) -> None:
    before = read_index(folder).get("settings", {}) if (folder / INDEX).exists() else request.settings
    if changed := [name for name, value in request.settings.items() if before.get(name) != value]:
        raise InputError(
            f"{folder} holds a study prepared with other settings ({some(changed)}). "
            f"Choose another --out, or {remedy}."
        )


def as_study(
    X: Any, preparation: Mapping[str, Any] | None = None, repetition_times: Sequence[float] | None = None
) -> Study:
    """What an estimator was given, as a study in the same order.

    `preparation` and `repetition_times` are those of the training scans, where there are any.
    """
    if isinstance(X, str | os.PathLike | Study) or (isinstance(X, pd.DataFrame) and "path" in X):
        study = load_study(X, like=preparation)
    else:
        is_one = isinstance(X, Scan | nib.filebasedimages.FileBasedImage)
        if not is_one and (isinstance(X, pd.DataFrame) or not np.iterable(X)):
            raise InputError(
                f"X is a {type(X).__name__}. Give a study, a manifest, or a list of paths, images or series."
            )
        study = _from_items([X] if is_one else list(X), preparation)
    if not len(study):
        raise InputError("There are no scans. Give at least one.")
    _warn_if_unlike(study, preparation, repetition_times)
    return study


def store_and_compare(survey: Survey, store: Store, request: Request) -> None:
    """Prepare the scans, and make the checks that need their values."""
    survey.store(store, request.jobs, request.n_regions)
    report_copies((record, scan.fingerprint) for record, scan in survey.scans.items())
    refuse_still(list(survey.scans.items()))
    report_versions(list(survey.scans.items()))
    compare_brains(list(survey.scans.items()))


def _store(survey: Survey, store: Store, request: Request) -> None:
    store_and_compare(survey, store, request)
    survey.stop_at_errors(request.skip_bad)


@contextmanager
def _study_folder(out: PathLike, request: Request, flushed: bool = False) -> Iterator[Store]:
    folder = Path(out).expanduser().resolve()
    if folder == (request.data if request.data.is_dir() else request.data.parent):
        raise InputError(
            f"{out} is the folder of the input, which is never written to. Choose another --out."
        )
    with output_folder(folder, INDEX):
        store = Store(folder / SCANS, flushed=flushed)
        store.remove_partial_scans()
        try:
            yield store
        finally:
            with suppress(OSError):
                store.folder.rmdir()  # only if no scan was stored


def _from_items(items: list[Any], preparation: Mapping[str, Any] | None) -> Study:
    companions = Companions()
    new = {
        place: _record_of(item, place, companions)
        for place, item in enumerate(items)
        if not isinstance(item, Scan)
    }
    if not new:
        return Study(items)
    known = next((item.preparation for item in items if isinstance(item, Scan)), None)
    records = list(new.values())
    name_apart(records)
    for record in records:
        record.participant_id = record.participant_id or record.name
    survey = Survey(Listing(Path("X"), "list", records), Preparation.of({}, preparation or known))
    survey.read_headers(None, jobs=1)
    survey.stop_at_errors(skip_bad=False)
    survey.store(Store.temporary(), jobs=1)
    refuse_still(list(survey.scans.items()))
    survey.stop_at_errors(skip_bad=False)
    prepared = dict(zip(new, survey.study(), strict=True))
    return Study(prepared.get(place, item) for place, item in enumerate(items))


def _record_of(item: Any, place: int, companions: Companions) -> Record:
    """An item that names nobody gets no ID here, and becomes a person of its own."""
    if isinstance(item, str | os.PathLike):
        path = absolute(Path(item))
        record = replace(lone_record(path), source=frame_files(path))
        companions.complete(record)
        if record.participant_id == record.name and not record.name.startswith("sub-"):
            record.participant_id, record.origin = "", digest(path)
        return record
    item = np.asarray(item) if isinstance(item, list) else item
    return Record(source=item, participant_id="", name=f"scan-{place + 1}")


def _warn_if_unlike(
    study: Study, preparation: Mapping[str, Any] | None, repetition_times: Sequence[float] | None
) -> None:
    expected = study[0].preparation if preparation is None else preparation
    if unlike := [scan for scan in study if scan.preparation != expected]:
        others = "the first scan" if preparation is None else "the model's training scans"
        warn(
            f"The preparation of {_named(unlike)} is not that of {others} "
            f"({differences(unlike[0].preparation, expected)}), so results may be off. Give their sources."
        )
    known = np.array(repetition_times or [])
    trs = {scan.tr for scan in study if scan.tr and len(known)}
    new_trs = {tr for tr in trs if not np.isclose(tr, known, rtol=0.05).any()}
    if unlike := [scan for scan in study if scan.tr in new_trs]:
        warn(
            f"The repetition time of {_named(unlike)} (TR {unlike[0].tr:g} s) is unlike the training scans' "
            f"({some(f'{tr:g}' for tr in known)} s), so results may be off. --resample-tr evens it out."
        )


def _named(scans: list[Scan]) -> str:
    names = list(dict.fromkeys(scan.name for scan in scans))
    return names[0] if len(names) == 1 else f"{names[0]} and {counted(len(names) - 1, 'more scan')}"
