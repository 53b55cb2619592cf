"""Studies: scans prepared one by one into memory maps, with their labels."""

from boldkit.readers.events import Event
from boldkit.readers.records import Exclusion
from boldkit.study.atlas import Atlas
from boldkit.study.dense import View
from boldkit.study.frames import learn_geometry
from boldkit.study.geometry import Attribution, Geometry
from boldkit.study.grid import Grid
from boldkit.study.loading import Data, as_study, load_study, prepare
from boldkit.study.parcels import Parcels
from boldkit.study.scan import Scan
from boldkit.study.spaces import Space, learn_dense
from boldkit.study.study import Study
from boldkit.study.volume import Volume
from boldkit.study.windows import windows

__all__ = [
    "Atlas",
    "Attribution",
    "Data",
    "Event",
    "Exclusion",
    "Geometry",
    "Grid",
    "Parcels",
    "Scan",
    "Space",
    "Study",
    "View",
    "Volume",
    "as_study",
    "learn_dense",
    "learn_geometry",
    "load_study",
    "prepare",
    "windows",
]
