"""BIDS data sets and their derivatives, such as fMRIPrep's."""

import re
from pathlib import Path

from boldkit.readers.companions import Companions
from boldkit.readers.names import entities, split_name
from boldkit.readers.records import Listing, Record
from boldkit.readers.surfaces import without_hemisphere
from boldkit.readers.versions import FORMAT, format_of, last_stages

# Early fMRIPrep put preproc last, and pipelines for surfaces choose their own suffixes.
_BOLD = re.compile(
    r"sub-[^_]+_(.+_)?(bold|bold_.*preproc)\.(nii(\.gz)?|mg[hz]|(\w+\.)?gii)"
    r"|sub-[^_]+_.+\.dtseries\.nii"
)
_SERIES = re.compile(r"sub-[^_]+_(?!.*(confound|motion|physio))(.+_)?timeseries\.(tsv|ptseries\.nii)")


def read_bids(root: Path, files: list[Path]) -> Listing | None:
    """Region series count only beside images: by themselves they are a plain folder."""
    listing = Listing(root, "BIDS")
    named = [file for file in files if _BOLD.fullmatch(file.name, max(file.name.find("sub-"), 0))]
    stems = {file: stem for file, stem in last_stages(listing, named).items() if stem.startswith("sub-")}
    scans = list(stems)
    is_described = (root / "dataset_description.json").exists()
    if not any(is_described or file.parent.name == "func" or "_desc-" in file.name for file in scans):
        return None
    stems |= {file: split_name(file.name)[0] for file in files if _SERIES.fullmatch(file.name)}
    for file, stem in stems.items():
        stem = without_hemisphere(stem, file)
        labels = entity_labels(stem) | {FORMAT: format_of(file)}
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
    """Of the data sets that the scans are in or come from: participants, phenotypes, sessions and scans."""
    roots: dict[Path, None] = {}
    per_person: dict[Path, None] = {}
    for record in records:
        person, session = record.participant_id, record.labels.get("session")
        for root in companions.roots(Path(record.path).parent):
            roots[root] = None
            if session:
                per_person[root / person / f"{person}_sessions.tsv"] = None
                per_person[root / person / f"ses-{session}" / f"{person}_ses-{session}_scans.tsv"] = None
            per_person[root / person / f"{person}_scans.tsv"] = None
    people = [root / "participants.tsv" for root in roots]
    phenotypes = [table for root in roots for table in sorted(root.glob("phenotype/*.tsv"))]
    return [table for table in (*people, *per_person, *phenotypes) if table.exists() or table.is_symlink()]
