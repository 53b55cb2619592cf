"""One prepared scan, or one event's frames of it, read through memory maps.

A scan's folder never changes once it is written. It holds:

    scan.json            format version, grid or region labels, fingerprint, preparation, sizes, checksums
    frames.npy           (frames, voxels) float16: the cleaned signal, each voxel z-scored over time
    mean.npy, std.npy    (voxels,) float32, which undo that z-scoring; std is 0 for a constant voxel
    voxels.npy           (voxels,) ascending flat, C-ordered positions on the grid; not for region series
    columns.npy          (voxels,) each one's column of frames.npy, where only regions' means were kept
    structures.npy       (voxels,) numbers among CIFTI's structures; surfaces only
    frame_numbers.npy    (frames,) each stored frame's place in the acquisition, so that gaps show
    brain_models.npy     (2, locations) the places and structures of a CIFTI file, in its order
    connectome.npy       (regions, regions) float32, in place of frames.npy, for a precomputed connectome
    seconds.npy          (frames,) their times; only where those are uneven
    removed_series.npy   (frames, terms) and
    removed_weights.npy  (terms, voxels), whose product is what cleaning took away; absent where cleaning
                         cannot be undone
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from boldkit.errors import InputError
from boldkit.identifiers import identity
from boldkit.outputs import BEFORE_REMOVING
from boldkit.readers.events import Event
from boldkit.study.scaling import is_signed
from boldkit.study.timing import Timing

Labels = Mapping[str, str | None]
COHORT = "cohort"
_SMALL_BYTES = 2**16


class Locations(Protocol):
    """What a scan needs of a `Geometry`, to give its signal at other locations than its own."""

    def signal(self, scan: "Scan") -> np.ndarray: ...

    def mean(self, scan: "Scan") -> np.ndarray: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scan:
    """Frames `start` to `stop` of a stored scan. Frame arguments count from `start`.

    For region series, `grid` is None and "voxels" are regions. A 3D image or a map has one frame.
    """

    folder: Path
    participant_id: str
    name: str
    """Tells the scans of a study apart: the `scan` column of every table."""
    fingerprint: str
    """Of the source's values, whatever its file name, storage or preparation."""
    origin: str
    """Of the data set it came from. With `participant_id`, it names a person across studies."""
    stop: int
    start: int = 0
    tr: float | None = None
    start_time: float = 0.0
    is_uneven: bool = False
    grid: Any = None
    """A `Grid`, or for surface data a `Cortex`."""
    regions: tuple[str, ...] = ()
    is_connectome: bool = False
    """Whether it is a regions × regions matrix, which has no frames to read."""
    own_space: str = ""
    """The name of its space, if that is its person's own and no template's."""
    timing_error: str = ""
    """Why its frames have no `times`, if they have none."""
    labels: Labels = field(default_factory=dict)
    headings: Mapping[str, str] = field(default_factory=dict)
    """How columns were written, where that is not their key in `labels`."""
    roles: Mapping[str, str | None] = field(default_factory=dict)
    """The columns of "family" and "site", where those were named or found. None says that there is none.

    Pooled scans also have "cohort", which is None where that label tells no two people apart.
    """
    real_codes: frozenset[tuple[str, float]] = frozenset()
    """Columns and numbers that look like codes for a missing value, and were declared real."""
    events: tuple[Event, ...] = ()
    onset: float | None = None
    """Set where this is one event's frames."""
    timing: Timing | None = None
    event_number: int = 0
    """How those frames were chosen, and the event's place in `events`."""
    n_cut: int = 0
    """How many events of its scan are samples, this one among them."""
    unit: int | None = None
    """Among one target's samples, those with the same number stay together in a model's inner folds."""
    alignment: tuple["Scan", ...] = ()
    """Its person's scans of a stimulus that everyone met, where people are to be aligned."""
    preparation: Mapping[str, Any] = field(default_factory=dict)
    geometry: Locations | None = None
    """The locations of `np.asarray(scan)`, if not the scan's own."""
    copies: Any = None
    """Keeps the folder of an altered copy from being removed."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """(frames, locations) cleaned signal in the scan's own units. An event's is less the scan's mean.

        A precomputed connectome gives its matrix.
        """
        if self.is_connectome:
            return np.array(self.connectome, dtype)
        values = self.signal() if self.geometry is None else self.geometry.signal(self)
        if self.onset is not None:
            values = values - (self.mean if self.geometry is None else self.geometry.mean(self))
        return np.asarray(values, dtype)

    def __repr__(self) -> str:
        return f"Scan({self.name!r}, participant_id={self.participant_id!r}, n_frames={self.n_frames})"

    @property
    def n_frames(self) -> int:
        return self.stop - self.start

    @property
    def cohort(self) -> str:
        """What tells its person from others of the same ID, if anything does."""
        return identity(name) if (name := self.labels.get(self.roles.get(COHORT, COHORT) or "")) else ""

    @property
    def is_activation_map(self) -> bool:
        """Whether it is a single frame of estimates: signed, or of regions, or of one trial."""
        if self.n_frames > 1 or self.onset is not None:
            return False
        return not self.grid or bool(self.labels.get("onset")) or _is_signed(self.folder)

    @property
    def voxels(self) -> np.ndarray:
        return _mapped(self.folder, "voxels")

    @property
    def structures(self) -> np.ndarray:
        return _mapped(self.folder, "structures")

    @property
    def mean(self) -> np.ndarray:
        """Of the whole stored scan, as is `std`, also where this is one event of it."""
        return _mapped(self.folder, "mean")

    @property
    def std(self) -> np.ndarray:
        return _mapped(self.folder, "std")

    @property
    def frame_numbers(self) -> np.ndarray:
        return _mapped(self.folder, "frame_numbers")[self.start : self.stop]

    @property
    def times(self) -> np.ndarray:
        """Seconds at which the frames were acquired, on the events' clock."""
        if self.timing_error:
            raise InputError(self.timing_error)
        if self.tr is None:
            raise InputError(f"{self.name} has no repetition time. Give --tr, or a tr column.")
        if self.is_uneven:
            return self.start_time + _mapped(self.folder, "seconds")[self.start : self.stop]
        return self.start_time + self.frame_numbers * self.tr

    @property
    def stored(self) -> np.ndarray:
        """The read-only (frames, voxels) float16 map of z-scores."""
        return self._of_voxels(self.kept_frames)

    @property
    def columns(self) -> np.ndarray | None:
        """Where volumes were averaged as they were read, each voxel reads as this column of `kept_frames`."""
        return _mapped(self.folder, "columns") if _is_averaged(self.folder) else None

    def _of_voxels(self, values: np.ndarray) -> np.ndarray:
        return values if (columns := self.columns) is None else values.take(columns, axis=1)

    @property
    def kept_frames(self) -> np.ndarray:
        if self.is_connectome:
            raise InputError(
                f"{self.name} is a connectivity matrix, and this needs the series that it was made from. "
                "Give those, or choose tangent, roi-svm or best."
            )
        return _mapped(self.folder, "frames")[self.start : self.stop]

    @property
    def connectome(self) -> np.ndarray:
        """(regions, regions), where that is what it holds."""
        return _mapped(self.folder, "connectome")

    @property
    def removed_series(self) -> np.ndarray:
        """(frames, terms): the trend and confounds that cleaning regressed out, where it can be undone."""
        if not (self.folder / "removed_series.npy").exists():
            return np.zeros((self.n_frames, 0))
        return _mapped(self.folder, "removed_series")[self.start : self.stop]

    def whole(self) -> "Scan":
        """The stored scan that these frames are part of."""
        return replace(
            self, start=0, stop=len(_mapped(self.folder, "frame_numbers")), onset=None, timing=None
        )

    def parts(self, length: int) -> list["Scan"]:
        """These frames, up to `length` at a time."""
        starts = range(self.start, self.stop, length)
        return [replace(self, start=start, stop=min(start + length, self.stop)) for start in starts]

    def segments(self) -> list[tuple[int, int]]:
        """(start, stop) of each stretch of frames with no scrubbed frame inside."""
        gaps = np.flatnonzero(np.diff(self.frame_numbers) != 1) + 1
        return list(pairwise([0, *gaps.tolist(), self.n_frames]))

    def normalised(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """(frames, voxels) float32 z-scores."""
        return self._of_voxels(self.kept_frames[start:stop].astype(np.float32))

    def signal(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """(frames, voxels) cleaned signal, in the scan's own units and with its mean image."""
        return self.normalised(start, stop) * self.std + self.mean

    def uncleaned(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """(frames, voxels) as acquired. Unlike a cleaned frame, each owes nothing to later ones."""
        if not (self.folder / "removed_weights.npy").exists():
            raise InputError(
                f"{self.name} was filtered or resampled in time, which mixes later frames into earlier ones "
                "and cannot be undone. Prepare it without those steps."
            )
        removed = self.removed_series[start:stop] @ _mapped(self.folder, "removed_weights")
        return np.asarray(self.signal(start, stop) + self._of_voxels(removed))


def close_maps() -> None:
    """Let go of the scans' files, which open again on use."""
    _held.cache_clear()
    _map.cache_clear()


BEFORE_REMOVING.append(close_maps)


@cache
def _is_averaged(folder: Path) -> bool:
    return (folder / "columns.npy").exists()


@cache
def _is_signed(folder: Path) -> bool:
    return is_signed(_mapped(folder, "mean"))


def _mapped(folder: Path, name: str) -> np.ndarray:
    return _map(folder, name) if (held := _held(folder, name)) is None else held


@lru_cache(maxsize=4096)
def _held(folder: Path, name: str) -> np.ndarray | None:
    """A small array, which costs less to keep than to map again and again."""
    with _reading(path := folder / f"{name}.npy"):
        if path.stat().st_size > _SMALL_BYTES:
            return None
        (array := np.load(path)).flags.writeable = False
        return np.asarray(array)


@lru_cache(maxsize=128)  # each map holds a file open, and macOS allows 256
def _map(folder: Path, name: str) -> np.ndarray:
    with _reading(path := folder / f"{name}.npy"):
        return np.asarray(np.load(path, mmap_mode="r"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise InputError(f"{path} is missing or damaged. Prepare the study again.") from error
