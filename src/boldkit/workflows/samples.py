"""Cutting scans into samples: for a target, or as a model's training scans were, with or without labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from boldkit.errors import InputError, warn
from boldkit.loading import Data, load_study
from boldkit.sampling import Samples, labelled
from boldkit.sampling.cutting import cut_samples
from boldkit.study import Study

_UNLABELLED = "\0"


def samples(
    data: Data,
    target: str,
    *,
    task: str | None = None,
    lag: float | None = None,
    classes: Sequence[str] | None = None,
    groups: str | None = None,
    **study_options: Any,
) -> Samples:
    """The samples of a target, with their labels and groups, as `compare` makes them.

    Args:
        data: As for `load_study`.
        target: A column of the labels, for whole scans, or of the events, for each event's frames.
        task: "classification" or "regression", if the values leave that open.
        lag: Seconds by which to shift an event's frames. Without it the response is modelled, and each model
            chooses its delay from its training samples.
        classes: The classes to keep, if not all.
        groups: The column whose groups must not be split: by default family, or else person.
        **study_options: For `load_study`.
    """
    study = load_study(data, **study_options)
    return labelled(study, target, task=task, lag=lag, classes=classes).grouped(groups)


def new_samples(model: Any, study: Study) -> tuple[Study, list[str | None] | None]:
    """The samples, and their labels where the model has a target."""
    target = model.target_
    if target is None:
        return study, None
    column = target["column"]
    if target["events"] and study[0].onset is None:
        study = _events(study, column, lag_of(model))
    with suppress(InputError):  # new scans need not have the column, nor spell it in the same case
        column = study.column(column)
    labels = [{"participant_id": scan.participant_id, **scan.labels}.get(column) for scan in study]
    return study, [None if label == _UNLABELLED else label for label in labels]


def lag_of(model: Any) -> float | None:
    """None where the model reads a modelled response, and so cuts its samples itself."""
    return model.timing_.delay if model.timing_ and not model.timing_.is_modelled else None


def _events(study: Study, column: str, lag: float | None) -> Study:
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
    _, found, lost = (
        cut_samples(Study(filled), f"events.{column}", lag) if any(s.events for s in study) else ("", [], [])
    )
    if not found:
        raise InputError(
            f"The model predicts {column} for each event, and {study[0].name} has no event within its "
            "frames. Name each scan's events file in the manifest's events column."
        )
    if lost:
        warn(f"Left out {len(lost)} scans or events, such as {lost[0].scan}, which {lost[0].reason}.")
    return Study(found)
