"""What is known of a scan before its values are read, and what is wrong with it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from boldkit.errors import InputError
from boldkit.readers.limits import LONGEST_TR, SHORTEST_TR
from boldkit.text import some

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Problem:
    path: str
    severity: Severity
    message: str
    kind: str = field(default="", repr=False)
    """Problems of one kind are told together. Without one, those of one message are."""


@dataclass(frozen=True)
class Exclusion:
    participant_id: str
    scan: str
    reason: str
    labels: Mapping[str, str | None] = field(default_factory=dict, repr=False, compare=False)
    """For counting losses by site and class. They are phenotypes: keep them out of reports."""


def kind_of_reason(reason: str) -> str:
    """Without an event's time, so that losses with one cause are counted together."""
    return re.sub(r"(?<=^has an event) at \S+ s", "", reason)


@dataclass(eq=False, kw_only=True)
class Record:
    """One scan as its file names and tables describe it: whose it is, its labels, and the files beside it."""

    source: Any
    """A path, a list of the paths of 3D frames, a nibabel image or a (frames, regions) array."""
    participant_id: str
    name: str
    origin: str = ""
    labels: dict[str, str | None] = field(default_factory=dict)
    headings: dict[str, str] = field(default_factory=dict)
    """How the columns of its labels and events were written, where that is not their key."""
    real_codes: frozenset[tuple[str, float]] = frozenset()
    roles: dict[str, str | None] = field(default_factory=dict)
    tr: float | None = None
    start_time: float = 0.0
    n_dropped: int = 0
    """First frames that a pipeline dropped, which `start_time` does not yet allow for."""
    stated: dict[str, float] = field(default_factory=dict)
    """The numbers that its sidecars add to those of the raw run."""
    parent: tuple[Path, int] | None = None
    """A file of the run that it was made from, and that run's frames. Only sought where there are events."""
    drops_only_first: bool = False
    """Whether its pipeline lists the frames that it censored, and drops others only at the start."""
    timing_error: str = ""
    """Why its frames cannot be placed on the events' clock."""
    own_space: str = ""
    """The name of its space, if that is its person's own."""
    volume_times: list[float] | None = None
    """When each frame was acquired, where the steps are uneven."""
    outliers: Path | None = None
    """A table of the frames that a pipeline censored."""
    volume: int | None = None
    """Its place in a file that stacks many maps."""
    is_turned: bool = False
    """Whether the file holds regions × frames."""
    sidecars: list[Path] = field(default_factory=list)
    mask: Any = None
    mesh: Any = None
    confounds: Path | None = None
    names_confounds: bool = False
    """Whether the user named the confounds, which are otherwise only found beside the scan."""
    motion_tables: list[Path] = field(default_factory=list)
    """That may give its head motion, where the confounds do not."""
    motion: Path | None = None
    """The table that gave it."""
    events: Path | None = None
    unselected: frozenset[int] = frozenset()
    """The places among its events of those that a selection left out."""
    problems: list[Problem] = field(default_factory=list)

    @property
    def path(self) -> str:
        first = self.source[0] if isinstance(self.source, list) else self.source
        return str(first) if isinstance(first, Path) else self.name

    @property
    def errors(self) -> list[str]:
        return [problem.message for problem in self.problems if problem.severity == "error"]

    def report(self, severity: Severity, message: str, kind: str = "") -> None:
        self.problems.append(Problem(self.path, severity, message, kind))

    def take_tr(self, value: object, source: object) -> None:
        try:
            self.tr = repetition_time(value, source)
        except InputError as error:
            self.report("error", str(error))


@dataclass
class Listing:
    """The scans that DATA holds. An error here, unlike one of a record, is not cured by leaving scans out."""

    path: Path
    layout: str
    records: list[Record] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    """Tables of labels that came with the scans."""
    spare_tables: list[Path] = field(default_factory=list)
    """Tables that list its people, but were not named as labels. They stop nothing."""
    problems: list[Problem] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    keys: list[tuple[str, str, Path]] = field(default_factory=list)
    """The role, the heading and the table of each column that named people or visits."""

    def report(self, severity: Severity, message: str, path: Path | None = None) -> None:
        self.problems.append(Problem(str(path or self.path), severity, message))


def repetition_time(value: Any, source: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = 0.0
    if not SHORTEST_TR <= seconds <= LONGEST_TR:
        raise InputError(
            f"{source} gives a repetition time of {value!r}. "
            f"Give it as a number of seconds, from {SHORTEST_TR:g} to {LONGEST_TR:g}."
        )
    return seconds


def summaries(problems: Iterable[Problem]) -> list[str]:
    """One text for each kind of problem, however many files have it."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind or problem.message].append(problem)
    texts = []
    for first, *others in kinds.values():
        text = first.message if first.message.startswith(first.path) else f"{first.path}: {first.message}"
        if others:
            text += f" Likewise {len(others)} more: {some((Path(other.path).name for other in others), 5)}."
        texts.append(text)
    return texts
