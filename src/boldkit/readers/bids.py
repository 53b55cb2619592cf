"""BIDS data sets and their derivatives, such as fMRIPrep's."""

import re
from pathlib import Path

from boldkit.readers.companions import Companions
from boldkit.readers.names import entities, split_name
from boldkit.readers.records import Listing, Record

_BOLD = re.compile(r"sub-[^_]+_(.+_)?(bold|bold_.*preproc)\.nii(\.gz)?")  # the second is early fMRIPrep's


def read_bids(root: Path, files: list[Path]) -> Listing | None:
    scans = [file for file in files if _BOLD.fullmatch(file.name)]
    is_described = (root / "dataset_description.json").exists()
    if not any(is_described or file.parent.name == "func" or "_desc-" in file.name for file in scans):
        return None
    listing = Listing(root, "BIDS")
    for file in scans:
        stem = split_name(file.name)[0]
        labels = entity_labels(stem)
        if stem.endswith("preproc"):
            labels["desc"] = labels.pop("variant", "preproc")
        below = file.parts[len(root.parts) : -1]
        if "derivatives" in below:
            between = below[below.index("derivatives") + 1 :]
            labels["pipeline"] = (
                between[0] if between and not between[0].startswith("sub-") else "derivatives"
            )
        listing.records.append(
            Record(source=file, participant_id=stem.split("_")[0], name=stem, labels=labels)
        )
    return listing


def entity_labels(stem: str) -> dict[str, str | None]:
    found = entities(stem)
    return {"session" if key == "ses" else key: value for key, value in found.items() if key != "sub"}


def bids_tables(records: list[Record], companions: Companions) -> list[Path]:
    """The participants tables of the data sets that the scans are in, then each person's sessions table."""
    people: dict[Path, None] = {}
    sessions: dict[Path, None] = {}
    for record in records:
        for root in companions.roots(Path(record.path).parent):
            people[root / "participants.tsv"] = None
            if record.labels.get("session"):
                sessions[root / record.participant_id / f"{record.participant_id}_sessions.tsv"] = None
    return [table for table in (*people, *sessions) if table.exists() or table.is_symlink()]
