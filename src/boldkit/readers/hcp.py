"""Downloads of the Human Connectome Project."""

import re
from pathlib import Path

from boldkit.readers.records import Listing, Record

_RUN = re.compile(r"[rt]fMRI_(?P<task>[A-Za-z]+)\d*(_.+?)??(_(?P<dir>LR|RL|AP|PA))?")
_TABLE = re.compile(r"(unrestricted|restricted|hcp|behavioral|participants).*\.(csv|tsv)", re.IGNORECASE)


def read_hcp(root: Path, files: list[Path]) -> Listing | None:
    listing = Listing(root, "HCP")
    present = set(files)
    for file in files:
        if file.parts[-4:-2] != ("MNINonLinear", "Results"):
            continue
        folder, run, person = file.parent, file.parts[-2], file.parts[-5]
        version = re.fullmatch(
            rf"{re.escape(run)}(?:_(hp\d+_clean(?:_[a-z]*clean)*))?\.nii(\.gz)?", file.name
        )
        if not version:
            continue
        labels: dict[str, str | None] = {"run": run, "desc": version[1] or "preproc"}
        if parts := _RUN.fullmatch(run):
            labels |= {"task": parts["task"].lower(), "dir": parts["dir"]}
        mask, motion = folder / "brainmask_fs.2.nii.gz", folder / "Movement_Regressors.txt"
        record = Record(
            source=file,
            participant_id=person,
            name=f"{person}_{run}",
            labels=labels,
            mask=mask if mask in present else None,
            confounds=motion if motion in present else None,
            events=folder / "EVs" if (folder / "EVs").is_dir() else None,
        )
        listing.records.append(record)
    if not listing.records:
        return None
    tops = sorted({root, *(record.source.parents[4] for record in listing.records)})
    listing.tables = [file for top in tops for file in sorted(top.iterdir()) if _TABLE.fullmatch(file.name)]
    return listing
