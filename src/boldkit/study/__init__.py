"""Studies: scans prepared one by one into memory maps, with their labels."""

from boldkit.readers.events import Event
from boldkit.readers.records import Exclusion
from boldkit.study.checking import Findings, check
from boldkit.study.grid import Grid
from boldkit.study.loading import as_study, load_study, prepare
from boldkit.study.samples import Labelled, labelled
from boldkit.study.scan import Scan
from boldkit.study.space import Space, View
from boldkit.study.study import Study
from boldkit.study.windows import windows

__all__ = [
    "Event",
    "Exclusion",
    "Findings",
    "Grid",
    "Labelled",
    "Scan",
    "Space",
    "Study",
    "View",
    "as_study",
    "check",
    "labelled",
    "load_study",
    "prepare",
    "windows",
]
