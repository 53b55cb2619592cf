"""Turning events into a model's input: the frames that cover each response, or one pattern per trial."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from boldkit.readers.events import Event
from boldkit.sampling.response import USUAL_PEAK, TrialModel, shape
from boldkit.study import Scan, Study
from boldkit.study.memo import remembered
from boldkit.study.timing import Timing

USUAL_TIMING = Timing(USUAL_PEAK, penalty=0.3, is_open=True)
_INSTANT = 1e-6


def frames_of(run: Scan, times: np.ndarray, event: Event, timing: Timing) -> tuple[int, int]:
    """Among the run's frames at these `times`, the start and stop of the event's. They may be none."""
    if timing.is_modelled:
        first, last, _ = shape(round(event.duration, 1), timing.delay)
        length = max(round((last - first) / (tr := run.tr or 1)), 1) * tr
        onset = event.onset + (first + last - length) / 2
        onset = max(min(onset, times[-1] + tr / 2 - length), event.onset)  # the run may end before it does
    else:
        onset, length = event.onset + timing.delay, event.duration
    start, stop = np.searchsorted(times + _INSTANT, [onset, onset + length]).tolist()
    if stop > start or not run.tr or timing.is_modelled:
        return start, stop
    # An event too brief to hold a frame takes the one during which it falls. Slice timing correction dates
    # a frame from the middle of its acquisition.
    begins = times - (run.start_time if 0 < run.start_time < run.tr else 0)
    during = int(np.searchsorted(begins, onset + _INSTANT)) - 1
    is_covered = during >= 0 and onset < begins[during] + run.tr - _INSTANT
    return (during, during + 1) if is_covered else (start, start)


def is_open(samples: Sequence[Scan]) -> bool:
    """Whether these are events whose timing a model is to choose."""
    return all(scan.timing and scan.timing.is_open for scan in samples)


def retimed(samples: Study, timing: Timing, fewest_frames: int = 1) -> Study:
    """The same events, cut anew. Each keeps some frames, so that all models meet the same samples."""
    scans = []
    for run, trials in _by_run(samples):
        times = run.times
        for scan in trials:
            if scan.timing and scan.timing != timing:
                start, stop = frames_of(run, times, run.events[scan.event_number], timing)
                start = max(min(start, len(times) - fewest_frames), 0)
                scan = replace(
                    scan, start=start, stop=min(max(stop, start + fewest_frames), len(times)), timing=timing
                )
            scans.append(scan)
    return Study(scans, samples.excluded)


def trial_patterns(
    samples: Sequence[Scan], read: Callable[[Scan], np.ndarray], timing: Timing | None = None
) -> np.ndarray:
    """(samples, locations): each event's estimated response at its height, or else the mean of its frames.

    `read` gives (frames, locations) of a whole run. A `timing` takes the place of the samples' own.
    """
    patterns, done = np.empty((len(samples), 0), np.float32), 0
    for run, trials in _by_run(samples):
        frames, used = read(run), timing or trials[0].timing
        patterns = patterns if done else np.empty((len(samples), frames.shape[1]), np.float32)
        if used and (timing or used.is_modelled):
            values = _filters(run, used)[[scan.event_number for scan in trials]] @ frames
        else:
            values = np.array([frames[scan.start : scan.stop].mean(axis=0) for scan in trials])
        patterns[done : (done := done + len(trials))] = values
    return patterns


def _by_run(samples: Sequence[Scan]) -> Iterator[tuple[Scan, list[Scan]]]:
    for _, group in groupby(samples, lambda scan: (scan.folder, scan.name, scan.participant_id, scan.timing)):
        trials = list(group)
        yield trials[0].whole(), trials


def _filters(run: Scan, timing: Timing) -> np.ndarray:
    """(events, frames) weights."""

    def compute() -> tuple[np.ndarray]:
        if timing.penalty is not None:
            height = shape(
                round(float(np.median([trial.duration for trial in run.events])), 1), timing.delay
            )[2]
            return (np.float32(height) * TrialModel(run).filters(timing.delay, timing.penalty),)
        weights, times = np.zeros((len(run.events), run.n_frames), np.float32), run.times
        for row, event in zip(weights, run.events, strict=True):
            start, stop = frames_of(run, times, event, timing)
            row[start:stop] = 1 / max(stop - start, 1)
        return (weights,)

    spans = tuple((event.onset, event.duration) for event in run.events)
    return remembered(run, (timing.delay, timing.penalty, run.tr, run.start_time, spans), compute)[0]
