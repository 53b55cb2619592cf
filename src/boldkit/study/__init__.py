"""Studies: scans prepared one by one into memory maps, with their labels."""

from boldkit.study.grid import Grid
from boldkit.study.loading import as_study, check, load_study
from boldkit.study.samples import Labelled, labelled
from boldkit.study.scan import Event, Scan
from boldkit.study.space import Space, View
from boldkit.study.study import Exclusion, Study
from boldkit.study.windows import windows

__all__ = [
    "Event",
    "Exclusion",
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
    "windows",
]
