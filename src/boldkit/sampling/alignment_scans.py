"""Setting apart the scans of a stimulus that everyone met, from which each person's alignment is learned."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from boldkit.errors import InputError
from boldkit.geometry.alignment import common_lengths
from boldkit.identifiers import bare
from boldkit.sampling.dependence import people_of
from boldkit.study import Scan, Study
from boldkit.text import natural_order, some

AlignOn = str | Mapping[str, Any]
"""`"run=1"`, `"run=1,2"` or `{"run": 1}`."""


def spelled(align_on: AlignOn | None) -> str | None:
    """As KEY=VALUE, which is how bundles and reports hold it."""
    if isinstance(align_on, Mapping) and len(align_on) == 1:
        ((key, values),) = align_on.items()
        align_on = f"{key}={','.join(map(str, values if isinstance(values, list | tuple) else [values]))}"
    if align_on is not None and not (isinstance(align_on, str) and all(align_on.partition("="))):
        raise InputError(f"--align-on is {align_on!r}. Give one column and its value, as in task=movie.")
    return align_on


def with_alignment_scans(study: Study, align_on: str | None) -> Study:
    """The other scans, each of which carries its person's. Those are then no samples."""
    if align_on is None or all(scan.alignment for scan in study):
        return study
    key, _, values = align_on.partition("=")
    column, wanted = study.column(key.strip()), {bare(value.strip()) for value in values.split(",")}
    chosen: dict[str, list[Scan]] = defaultdict(list)
    others = []
    for person, scan in zip(people_of(study), study, strict=True):
        if bare(scan.labels.get(column) or "") in wanted:
            chosen[person].append(scan)
        else:
            others.append((person, scan))
    if not others:
        raise InputError(f"Every scan has {align_on}, so --align-on leaves none to learn from or to predict.")
    if lacking := dict.fromkeys(scan.participant_id for person, scan in others if person not in chosen):
        raise InputError(
            f"{some(lacking)} must have a scan with {align_on} to be aligned. Add it, see that --select "
            "keeps it, or choose the others with --participant-label."
        )
    in_order = {person: tuple(sorted(scans, key=_place)) for person, scans in chosen.items()}
    common_lengths([in_order[person] for person in dict(others)])
    return Study(
        (replace(scan, alignment=in_order[person]) for person, scan in others), study.excluded, study.sources
    )


def _place(scan: Scan) -> list[Any]:
    """The same for everybody, in whatever order a table lists the scans."""
    return [natural_order(scan.labels.get(key) or "") for key in ("task", "session", "run")]
