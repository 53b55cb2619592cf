"""Which column or file took each role, in words."""

from pathlib import Path

from boldkit.errors import InputError
from boldkit.readers.records import Listing
from boldkit.readers.roles import ROLES
from boldkit.study.study import Study
from boldkit.text import some

_FILES = ("mask", "confounds", "motion", "outliers", "events")


def roles_of(listing: Listing, study: Study) -> dict[str, str]:
    """A family that is in doubt becomes an error of the listing, since it stops a comparison."""
    roles = {}
    is_prepared = listing.layout == "prepared study"
    for role in ("participant", "visit"):
        sources = (
            f"column {column or 1} of {table.name}" for key, column, table in listing.keys if key == role
        )
        is_known = role == "participant" or any(record.labels.get("session") for record in listing.records)
        otherwise = "as prepared" if is_prepared else "from the scans' names"
        roles[role] = some(dict.fromkeys(sources), 3) or (otherwise if is_known else "none")
    for role in ROLES:
        try:
            column = study.role(role)
        except InputError as error:
            listing.report("error", str(error))
            roles[role] = "unclear"
            continue
        count = len({scan.labels.get(column or "") for scan in study} - {None})
        roles[role] = f"column {study.heading(column)}, with {count:,} values" if column else "none"
    for role in _FILES:
        if files := [file for record in listing.records if isinstance(file := getattr(record, role), Path)]:
            others = len(set(files)) - 1
            roles[f"{role} file"] = files[0].name + f" and {others:,} more" * bool(others)
    if not any(record.labels.get("mean_fd") for record in listing.records):
        roles["motion"] = "none"
    return roles
