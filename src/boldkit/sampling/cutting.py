"""From scans and a target column to samples and their labels."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from boldkit.checks.spellings import mixed_spellings
from boldkit.errors import InputError, warn
from boldkit.identifiers import bare
from boldkit.progress import console
from boldkit.readers.events import other_unit
from boldkit.readers.records import Exclusion, kind_of_reason
from boldkit.readers.selection import find_column
from boldkit.sampling.samples import Samples
from boldkit.sampling.trials import USUAL_TIMING, frames_of
from boldkit.study.scan import COHORT, Scan
from boldkit.study.study import Study
from boldkit.study.timing import Timing
from boldkit.terms import in_callers_terms
from boldkit.text import columns_of, counted, heading, number, some

TASKS = ("classification", "regression")
_MANY_VALUES = 10
_CLOSEST_SECONDS = 1.2
"""Responses this far apart correlate at 0.93."""
_NOT_CHOSEN = "is of a class that was not chosen"
_GROUPED_DIGITS = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")


def labelled(
    study: Study,
    target: str,
    *,
    task: str | None = None,
    lag: float | None = None,
    classes: Sequence[str] | None = None,
) -> Samples:
    """The samples that have a value of `target`: events if it is a column of theirs, or else scans."""
    data = find_samples(study, target, task=task, lag=lag, classes=classes)
    for warning in target_warnings(data):
        warn(warning)
    if not task and not classes and data.task == "classification":
        _mention_numbered_classes(study.heading(data.target), set(data.y))
    if lost := [
        exclusion for exclusion in data.study.excluded if exclusion.labels and exclusion.reason != _NOT_CHOSEN
    ]:
        reasons = Counter(kind_of_reason(exclusion.reason) for exclusion in lost).most_common()
        warn(
            f"Left out {counted(len(lost), 'sample')} ({'; '.join(losses(lost, data))}): "
            f"{some(dict.fromkeys(excluded_scan.scan for excluded_scan in lost), 5)}. "
            f"The commonest reason: {reasons[0][0]}"
        )
    return data


def _mention_numbered_classes(shown: str, classes: set[str]) -> None:
    """Ages in whole years look just like numbered conditions."""
    if len(classes) > 4 and all(number(label) is not None for label in classes):
        advice = "If it is a quantity, give --task regression."
        console.print(
            in_callers_terms(f"The {len(classes)} numbers in {shown} are read as classes. {advice}")
        )


def find_samples(
    study: Study,
    target: str,
    *,
    task: str | None = None,
    lag: float | None = None,
    classes: Sequence[str] | None = None,
) -> Samples:
    """`labelled`, without its warning."""
    if task not in (None, *TASKS):
        raise InputError(
            f"--task is '{task}', but must be classification or regression. "
            f"To choose a BIDS task, write --select task={task}."
        )
    if not math.isfinite(lag or 0):
        raise InputError(f"--lag is {lag}, but must be a number of seconds.")
    target, samples, excluded = cut_samples(study, target, lag)
    values, shown = [str(sample.labels[target]) for sample in samples], study.heading(target)
    if not values:
        first = f": {excluded[0].scan} {excluded[0].reason}" if excluded else ""
        raise InputError(f"No sample has a value of {shown}{first}. Check that column.")
    task = task or ("classification" if classes else _evident_task(target, shown, values, samples))
    if task == "classification" and (mixed := mixed_spellings(values)):
        raise InputError(f"The column {shown} has mixed spellings: {mixed}. Write each class in one way.")
    if task == "classification" and not classes:
        _check_cohorts(shown, values, samples)
    if classes:
        chosen = _chosen(shown, [classes] if isinstance(classes, str) else classes, values)
        excluded += [
            _left_out(sample, _NOT_CHOSEN) for sample in samples if sample.labels[target] not in chosen
        ]
        samples = [sample for sample in samples if sample.labels[target] in chosen]
        values = [value for value in values if value in chosen]
    if len(set(values)) < 2:
        raise InputError(
            f"The column {shown} has a single class, '{values[0]}', so there is nothing to learn. "
            "Give scans of two or more, or another --target."
        )
    y = np.array(_numbers(shown, values) if task == "regression" else values)
    counts = Counter(sample.folder for sample in samples)
    samples = [cut if cut.onset is None else replace(cut, n_cut=counts[cut.folder]) for cut in samples]
    (kept := Study(samples, [*study.excluded, *excluded])).check_codes(target)
    return Samples(kept, y, task, target)


def _check_cohorts(shown: str, values: list[str], samples: list[Scan]) -> None:
    """Pooled DATA may have two names for one class."""
    named: dict[object, set[str]] = {}
    for value, sample in zip(values, samples, strict=True):
        named.setdefault(COHORT in sample.roles and sample.labels[COHORT], set()).add(value)
    for (first, ours), (second, theirs) in combinations(named.items(), 2):
        if ours - theirs and theirs - ours:
            raise InputError(
                f"{shown} is {some(sorted(ours))} in {first}, and {some(sorted(theirs))} in {second}. Spell "
                "each class alike in both, or if these all differ, list them in --classes."
            )


def cut_samples(
    study: Study, target: str, lag: float | None = None
) -> tuple[str, list[Scan], list[Exclusion]]:
    """The target's own spelling, the samples that have a value of it, and those that do not."""
    if not isinstance(target, str | None):
        raise InputError('The target is the name of a column. Give values as in labels={"group": values}.')
    if not target:
        raise InputError("This needs a --target: the column of labels, or of events, to predict.")
    target, by_event = _column(study, target)
    samples, excluded, shown = [], [], study.heading(target)
    timing = USUAL_TIMING if lag is None else Timing(float(lag))
    for scan in study:
        if not by_event or scan.onset is not None:
            labels = (
                {**scan.labels, target: scan.participant_id} if target == "participant_id" else scan.labels
            )
            if labels.get(target) is None:
                excluded.append(_left_out(scan, f"has no value of {shown}"))
            else:
                samples.append(scan if labels is scan.labels else replace(scan, labels=labels))
            continue
        if not scan.events:
            excluded.append(_left_out(scan, "has no events"))
        times = scan.times if scan.events else np.zeros(0)
        if scan.events and (cause := other_unit(scan.events, times[-1] + (scan.tr or 0))):
            excluded.append(_left_out(scan, f"has events that {cause}"))
            continue
        # A person's site or age must not give way to a stimulus's.
        scan_labels = {
            name: value for name, value in scan.labels.items() if value is not None and name != target
        }
        for event_number, event in enumerate(scan.events):
            if not event.is_selected:
                continue
            start, stop = frames_of(scan, times, event, timing)
            sample = replace(
                scan,
                start=scan.start + start,
                stop=scan.start + stop,
                onset=event.onset,
                timing=timing,
                event_number=event_number,
                labels={**scan.labels, **event.labels, **scan_labels},
            )
            if event.labels.get(target) is None:
                excluded.append(_left_out(sample, f"has an event at {event.onset:g} s with no {shown}"))
            elif stop <= start:
                excluded.append(_left_out(sample, f"has an event at {event.onset:g} s that covers no frame"))
            else:
                samples.append(sample)
    return target, samples, excluded


def _column(study: Study, target: str) -> tuple[str, bool]:
    """The column that is meant, and whether it is the events'. A prefix may say so."""
    of_events = columns_of(event.labels for scan in study for event in scan.events)
    of_scans = [*columns_of(scan.labels for scan in study), "participant_id"]
    table, _, name = target.partition(".")
    is_plain = table not in ("events", "participants") or heading(target) in (*of_events, *of_scans)
    name = target if is_plain else name
    headings = [scan.headings for scan in study]
    if not is_plain:
        return find_column(name, of_events if table == "events" else of_scans, headings), table == "events"
    column = find_column(name, [*of_scans, *of_events], headings)
    if heading(name) not in of_events:
        return column, False
    scan_column = next((candidate for candidate in of_scans if heading(candidate) == heading(name)), None)
    if (
        scan_column
        and study[0].onset is None
        and len({scan.labels.get(scan_column) for scan in study} - {None}) > 1
    ):
        pairs = (
            (event.labels.get(heading(name)), scan.labels.get(scan_column))
            for scan in study
            for event in scan.events
        )
        if any(of_event and of_scan and bare(of_event) != bare(of_scan) for of_event, of_scan in pairs):
            raise InputError(
                f"{name} is a column of both the participants' labels and the events. "
                f"Choose with --target participants.{name} or --target events.{name}."
            )
    return heading(name), True


def target_warnings(data: Samples) -> list[str]:
    """What looks wrong with a target, and may be right."""
    shown, study = data.study.heading(data.target), data.study
    pairs = [
        (first, second)
        for (first, label), (second, next_label) in pairwise(zip(study, data.y, strict=True))
        if (first.name, first.participant_id) == (second.name, second.participant_id) and label != next_label
    ]
    found, events = (
        [],
        [[sample.events[sample.event_number] for sample in pair] for pair in pairs if pair[0].timing],
    )
    shared = sum(
        min(first.onset + first.duration - second.onset, second.duration)
        > 0.9 * min(first.duration, second.duration)
        > 1
        for first, second in events
    )
    gaps = [
        abs(second.onset - first.onset) + abs(second.duration - first.duration) for first, second in events
    ]
    if data.task == "classification" and shared > len(study) / 10:
        found.append(
            f"{shared} events overlap one of another {shown}, and share its frames. If some summarise "
            "others, choose the conditions with --classes."
        )
    elif (close := sum(gap < _CLOSEST_SECONDS for gap in gaps)) > len(study) / 10:
        found.append(
            f"{close} events start within {_CLOSEST_SECONDS:g} s of one of another {shown}. Their responses "
            "are too close to tell apart, so a low score says little of what the brain holds."
        )
    if data.kind == "whole scans" and not all(event.is_selected for scan in study for event in scan.events):
        found.append(f"{shown} belongs to whole scans, so --select chooses their runs, and not their events.")
    return found


def unlabelled(samples: Study) -> Study:
    """All the frames that may be learned from without labels: whole scans, also outside their events.

    Of a scan some of whose events are held out, only the samples' own frames.
    """
    by_scan: dict[object, list[Scan]] = {}
    for sample in samples:
        by_scan.setdefault(sample.folder, []).append(sample)
    return Study(
        scan
        for scan_samples in by_scan.values()
        for scan in (
            [scan_samples[0].whole()]
            if scan_samples[0].onset is not None and 0 < scan_samples[0].n_cut <= len(scan_samples)
            else scan_samples
        )
    )


def losses(excluded: Iterable[Exclusion], data: Samples | None) -> list[str]:
    """Counts by site and class, as in "site NYU, diagnosis autism: 3"."""
    columns = ["site", *([data.target] if data and data.task == "classification" else [])]
    known = [exclusion.labels for exclusion in excluded]
    columns = [column for column in dict.fromkeys(columns) if any(column in labels for labels in known)]
    counts = Counter(
        ", ".join(f"{column} {labels.get(column) or 'n/a'}" for column in columns) for labels in known
    )
    return [f"{group or 'in all'}: {count}" for group, count in sorted(counts.items())]


def _left_out(scan: Scan, reason: str) -> Exclusion:
    return Exclusion(
        scan.participant_id, scan.name, reason, {"participant_id": scan.participant_id, **scan.labels}
    )


def _evident_task(target: str, shown: str, values: list[str], samples: list[Scan]) -> str:
    distinct = set(values)
    n_units = len({(sample.participant_id, sample.onset, sample.labels[target]) for sample in samples})
    mostly_unique = len(distinct) > 4 and 2 * len(distinct) > n_units
    numbers = [text for text in distinct if number(text) is not None or _GROUPED_DIGITS.fullmatch(text)]
    is_measured = len(distinct) > 5 and any((number(text) or 0) % 1 for text in numbers)
    if 2 * len(numbers) > len(distinct) and (len(distinct) > _MANY_VALUES or mostly_unique or is_measured):
        return "regression"
    if len(distinct) > _MANY_VALUES and mostly_unique and target != "participant_id":
        raise InputError(
            f"The column {shown} has {len(distinct)} different values that are not plain numbers, such as "
            f"{some(sorted(distinct), 3)}. Write numbers without units, or give --task classification."
        )
    return "classification"


def _numbers(target: str, values: list[str]) -> list[float]:
    if words := sorted({value for value in values if number(value) is None}):
        raise InputError(
            f"The column {target} is to be read as numbers, but holds {some(map(repr, words))}. Write plain "
            "numbers, with a decimal point and no thousands separator, and n/a where one is missing, "
            "or give --task classification."
        )
    return [float(value) for value in values]


def _chosen(target: str, classes: Sequence[str], values: list[str]) -> set[str]:
    present = {heading(value): value for value in values}
    if absent := [name for name in classes if heading(str(name)) not in present]:
        raise InputError(
            f"{target} has no class {some(absent)}. Its classes are {some(sorted(set(values)), 25)}."
        )
    return {present[heading(str(name))] for name in classes}
