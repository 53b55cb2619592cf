"""Downloads of the Human Connectome Project."""

import re
from pathlib import Path

from boldkit.readers.records import Listing, Record
from boldkit.readers.versions import FORMAT, format_of

_RUN = re.compile(r"[rt]fMRI_(?P<task>[A-Za-z]+)\d*(_.+?)??(_(?P<dir>LR|RL|AP|PA))?")
_VERSION = r"(?:_Atlas)?(?:_((?:MSMAll_?)?(?:hp\d+_clean(?:_[a-z]*clean)*)?))?(\.dtseries)?\.nii(\.gz)?"
# Pipelines that follow HCP's folders, such as ciftify and ABCD's, end their surface runs in other ways.
_OTHER_VERSION = r"[._](?:Atlas_?)?(?:L\.)?(.*?)(?:\.L)?(\.dtseries\.nii|\.func\.gii)"
_TABLE = re.compile(r"(unrestricted|restricted|hcp|behavioral|participants).*\.(csv|tsv)", re.IGNORECASE)


def read_hcp(root: Path, files: list[Path]) -> Listing | None:
    listing = Listing(root, "HCP")
    present, standard = set(files), set()
    for file in files:
        if file.name.endswith(".dtseries.nii") and re.fullmatch(
            re.escape(file.parent.name) + _VERSION, file.name
        ):
            standard.add(file.parent)
    for file in files:
        if file.parts[-4:-2] != ("MNINonLinear", "Results"):
            continue
        folder, run, person = file.parent, file.parts[-2], file.parts[-5]
        version = re.fullmatch(re.escape(run) + _VERSION, file.name)
        if not version and folder not in standard and not re.search("native|bias|_vn|dropouts", file.name):
            version = re.fullmatch(re.escape(run) + _OTHER_VERSION, file.name)
        if not version:
            continue
        labels: dict[str, str | None] = {"run": run, "desc": version[1] or "preproc", FORMAT: format_of(file)}
        labels |= {"space": "fsLR"} if labels[FORMAT] != "volume" else {}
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
