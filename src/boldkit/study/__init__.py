"""Studies: scans prepared one by one into memory maps, with their labels."""

from boldkit.readers.events import Event
from boldkit.readers.records import Exclusion
from boldkit.study.grid import Grid
from boldkit.study.scan import Scan
from boldkit.study.study import Study, one_per_run
from boldkit.study.windows import windows

__all__ = ["Event", "Exclusion", "Grid", "Scan", "Study", "one_per_run", "windows"]
