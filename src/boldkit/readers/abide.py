"""Downloads of ABIDE from the Preprocessed Connectomes Project."""

import re
from pathlib import Path

from boldkit.readers.names import split_name
from boldkit.readers.records import Listing, Record
from boldkit.readers.tables import Row

_FILE = re.compile(
    r"(?P<id>.+_00\d{5})_(?P<derivative>func_preproc|func_minimal|rois_\w+|f?alff|reho|vmhc|lfcd"
    r"|(degree|eigenvector)_(binarize|weighted))\.(1D|nii|nii\.gz)"
)
_STRATEGY = re.compile(r"(no)?filt_(no)?global")


def read_abide(root: Path, files: list[Path]) -> Listing | None:
    listing = Listing(root, "ABIDE")
    present = set(files)
    for file in files:
        if not (parts := _FILE.fullmatch(file.name)):
            continue
        labels: dict[str, str | None] = {"derivative": parts["derivative"]}
        for folder in file.parents[:2]:
            if _STRATEGY.fullmatch(folder.name):
                labels |= {"pipeline": folder.parent.name, "strategy": folder.name}
        name = f"{parts['id']}_func_mask.nii.gz"
        masks = [file.with_name(name), file.parent.parent / "func_mask" / name]
        mask = next((mask for mask in masks if mask in present or mask.exists()), None)
        stem = split_name(file.name)[0]
        listing.records.append(
            Record(source=file, participant_id=parts["id"], name=stem, labels=labels, mask=mask)
        )
    if not listing.records:
        return None
    # DATA may be any folder of Outputs/<pipeline>/<strategy>/<derivative>, and the table lies above them.
    folders = [listing.records[0].source.parent, *listing.records[0].source.parents[1:5], root]
    tables = [
        table for folder in folders for table in sorted(folder.glob("Phenotypic_V1*.csv"), reverse=True)
    ]
    listing.tables = tables[:1]
    return listing


def is_abide_table(columns: dict[str, str]) -> bool:
    return "dx_group" in columns and "site_id" in columns


def decoded(row: Row) -> Row:
    """Plain columns for ABIDE's coded ones."""
    plain = {
        "diagnosis": {"1": "autism", "2": "control"}.get(row["dx_group"] or "", row["dx_group"]),
        "sex": {"1": "male", "2": "female"}.get(row.get("sex") or "", row.get("sex")),
        "age": row.get("age_at_scan"),
        "site": row["site_id"],
        "mean_fd": row.get("func_mean_fd"),
    }
    return {name: value for name, value in plain.items() if value is not None}
