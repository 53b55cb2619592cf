"""Which BIDS spaces are one person's own, and so cannot be compared between people."""

import re

from boldkit.readers.names import entities

UNNAMED_SPACE = "boldref"
"""fMRIPrep names every space but the scan's own."""

_OWN_SPACE = re.compile(
    r"T[12]w?|anat|func|orig|bold(ref)?|sbref|individual|scanner|.*native.*|acpc|subject|session|run",
    re.IGNORECASE,
)


def is_own_space(space: str) -> bool:
    """Whether a BIDS space is one person's, and no template's."""
    return bool(_OWN_SPACE.fullmatch(space))


def own_space_in(stem: str) -> str:
    """The space that a BIDS name gives, if that is the person's own, or else no text."""
    return space if is_own_space(space := entities(stem).get("space", "")) else ""
