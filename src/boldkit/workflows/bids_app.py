"""The two levels of a BIDS App: each participant's scans are prepared, and the group's are compared."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from boldkit import __version__
from boldkit.errors import InputError
from boldkit.files import read_json, write_json
from boldkit.study import Study, prepare
from boldkit.study.prepared import SCANS
from boldkit.study.request import Request
from boldkit.study.store import SCAN_FOLDER

DESCRIPTION = "dataset_description.json"
GROUP = "group"
_NAME = "boldkit outputs"


def describe(bids: Path, out: Path) -> None:
    """Mark `out` as boldkit's derivative data set, unless it is someone else's."""
    if not bids.is_dir():
        raise InputError(f"{bids} is no folder. Give a BIDS derivative data set, such as fMRIPrep's.")
    if out.resolve() == bids.resolve():
        raise InputError(f"{out} is the input, which is never written to. Choose another output folder.")
    if (out / DESCRIPTION).exists():
        with suppress(KeyError, TypeError):
            if read_json(out / DESCRIPTION)["Name"] == _NAME:
                return
        raise InputError(f"{out} holds another data set. Choose another output folder.")
    description = {
        "Name": _NAME,
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "boldkit", "Version": __version__}],
        "SourceDatasets": [{"URL": bids.resolve().as_uri()}],
    }
    write_json(out / DESCRIPTION, description)


def prepare_participants(bids: Path, out: Path, overwrite: bool, **options: Any) -> list[Path]:
    """A folder each, so that a cluster can run many at once."""
    records = Request.of(bids, **options).survey().listing.records
    folders = []
    for person in dict.fromkeys(record.participant_id for record in records):
        name = "".join(filter(str.isalnum, person.removeprefix("sub-")))
        folders.append(out / f"sub-{name}")
        prepare(bids, folders[-1], overwrite=overwrite, **options | {"participant_label": [person]})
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
