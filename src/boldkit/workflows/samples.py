"""Cutting new scans into samples as a model's training scans were, whether or not they have labels."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from boldkit.errors import InputError, warn
from boldkit.study import Study
from boldkit.study.samples import cut_samples

_UNLABELLED = "\0"


def new_samples(model: Any, study: Study) -> tuple[Study, list[str | None] | None]:
    """The samples, and their labels where the model has a target."""
    target = getattr(model, "target_", None)
    if target is None:
        return study, None
    column = target["column"]
    if target["events"] and study[0].onset is None:
        study = _events(study, column, target["lag"])
    with suppress(InputError):  # new scans need not have the column, nor spell it in the same case
        column = study.column(column)
    labels = [{"participant_id": scan.participant_id, **scan.labels}.get(column) for scan in study]
    return study, [None if label == _UNLABELLED else label for label in labels]


def _events(study: Study, column: str, lag: float) -> Study:
    filled = [
        replace(
            scan,
            events=tuple(
                replace(event, labels={**event.labels, column: event.labels.get(column) or _UNLABELLED})
                for event in scan.events
            ),
        )
        for scan in study
    ]
    _, samples, lost = (
        cut_samples(Study(filled), column, lag) if any(s.events for s in study) else ("", [], [])
    )
    if not samples:
        raise InputError(
            f"The model predicts {column} for each event, and {study[0].name} has no event within its "
            "frames. Name each scan's events file in the manifest's events column."
        )
    if lost:
        warn(f"Left out {len(lost)} scans or events, such as {lost[0].scan}, which {lost[0].reason}.")
    return Study(samples)
