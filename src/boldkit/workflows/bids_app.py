"""The two levels of a BIDS App: each participant's scans are prepared, and the group's are compared."""

import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from boldkit import __version__
from boldkit.errors import InputError
from boldkit.files import read_json, write_json, write_text
from boldkit.loading import prepare
from boldkit.loading.prepared import SCANS
from boldkit.loading.request import Request
from boldkit.loading.studies import prepare_surveyed
from boldkit.loading.survey import Survey
from boldkit.readers.records import Listing
from boldkit.study import Study
from boldkit.study.store import SCAN_FOLDER

DESCRIPTION = "dataset_description.json"
GROUP = "group"
_NAME = "boldkit outputs"
_NOT_IN_BIDS = f"/{GROUP}\n/sub-*/{SCANS}\n/sub-*/study.json\n/sub-*/mesh.npy\n"
"""BIDS has no names for prepared studies or comparisons, so its validator is told to pass over them."""


def describe(bids: Path, out: Path) -> None:
    """Mark `out` as boldkit's derivative data set, unless it is someone else's."""
    if not bids.is_dir():
        raise InputError(f"{bids} is no folder. Give a BIDS derivative data set, such as fMRIPrep's.")
    if out.resolve() == bids.resolve():
        raise InputError(f"{out} is the input, which is never written to. Choose another output folder.")
    if (out / DESCRIPTION).exists() and not _is_ours(out):
        raise InputError(f"{out} holds another data set. Choose another output folder.")
    if not (out / ".bidsignore").exists():
        write_text(out / ".bidsignore", _NOT_IN_BIDS)
    if (out / DESCRIPTION).exists():
        return
    description = {
        "Name": _NAME,
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "boldkit", "Version": __version__}],
        "SourceDatasets": [{"URL": bids.resolve().as_uri()}],
    }
    write_json(out / DESCRIPTION, description)


def _is_ours(out: Path) -> bool:
    with suppress(KeyError, TypeError):
        return bool(read_json(out / DESCRIPTION)["Name"] == _NAME)
    return False


def prepare_participants(bids: Path, out: Path, overwrite: bool, **options: Any) -> list[Path]:
    """A folder each, so that a cluster can run many at once. The data set is searched once for all."""
    request = Request.of(bids, **options)
    whole, folders = request.survey(), []
    whole.stop_at_errors(request.skip_bad)
    usable, shared = (
        defaultdict(list),
        [item for item in whole.listing.tables if not item.name.startswith("sub-")],
    )
    for scan in whole.found:
        if not scan.record.errors:
            usable[scan.record.participant_id].append(scan)
    whole.study()  # for its warnings
    for person, scans in usable.items():
        records = [replace(item.record, problems=[]) for item in scans]
        listing = Listing(whole.listing.path, whole.listing.layout, records, shared)
        found = [replace(item, record=record) for item, record in zip(scans, records, strict=True)]
        folders.append(out / f"sub-{''.join(filter(str.isalnum, person.removeprefix('sub-')))}")
        alone = replace(request, choice=replace(request.choice, participant_label=[person]))
        prepare_surveyed(alone, partial(Survey, listing, whole.preparation, found), folders[-1], overwrite)
    return folders


def prepare_group(bids: Path, out: Path, overwrite: bool, **options: Any) -> Study:
    """With the checks that need everyone. Scans that the participant level prepared alike are taken over."""
    study = out / GROUP / "study"
    _take_over(list(out.glob(f"sub-*/{SCANS}/*")), study / SCANS)
    return prepare(bids, study, overwrite=overwrite, **options)


def _take_over(scans: Sequence[Path], store: Path) -> None:
    """Whatever is left out or cut short here is prepared again."""
    for scan in scans:
        if SCAN_FOLDER.fullmatch(scan.name):
            with suppress(OSError):
                shutil.copytree(scan, store / scan.name, copy_function=os.link)
