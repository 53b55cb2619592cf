"""Cutting a scan into windows that never span a scrubbed frame."""

from boldkit.study.scan import Scan

WHOLE = 2**20
"""The length that asks for a sample in one piece, gaps and all."""


def windows(scan: Scan, length: int, stride: int) -> list[tuple[int, int]]:
    """(start, stop) of windows that cover the scan, the last of each stretch flush with its end.

    A shorter stretch is one short window, if it has half of `length` or half of the scan's longest stretch.
    """
    if length == WHOLE:
        return [(0, scan.n_frames)]
    segments = scan.segments()
    shortest = min(length, max(stop - start for start, stop in segments)) / 2
    return [
        (first, min(first + length, stop))
        for start, stop in segments
        if stop - start >= shortest
        for first in sorted({*range(start, stop - length + 1, stride), max(stop - length, start)})
    ]
