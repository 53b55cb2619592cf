"""Cutting a scan into windows that never span a scrubbed frame."""

from boldkit.study.scan import Scan


def windows(scan: Scan, length: int, stride: int) -> list[tuple[int, int]]:
    """(start, stop) of windows that cover the scan, the last of each stretch flush with its end.

    Stretches shorter than `length` are used, as short windows, only where the scan has no longer one.
    """
    segments = scan.segments()
    long_enough = [(start, stop) for start, stop in segments if stop - start >= length]
    if not long_enough:
        return segments
    return [
        (first, first + length)
        for start, stop in long_enough
        for first in sorted({*range(start, stop - length + 1, stride), stop - length})
    ]
