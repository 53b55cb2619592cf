"""The flags that choose, prepare and label scans, shared by every command that takes DATA."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from boldkit.errors import InputError
from boldkit.text import heading, some

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A manifest, a BIDS, fMRIPrep, HCP or ABIDE folder, a folder of scans, one scan, "
        "or a prepared study.",
    ),
]
SeveralData = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA...",
        help="A manifest, a BIDS, fMRIPrep, HCP or ABIDE folder, a folder of scans, one scan, "
        "or a prepared study. Several are pooled, as cohorts.",
    ),
]
Reference = Annotated[
    Path | None,
    typer.Option(metavar="DATA", help="Known controls of this site, who are not scored, to re-centre on."),
]
OtherPeople = Annotated[
    bool, typer.Option("--other-people", help="Equal IDs in two cohorts, or in --init, are other people.")
]


def as_one(data: Sequence[Path] | None) -> Any:
    """What a workflow takes for that much DATA."""
    from boldkit.loading.cohorts import Cohorts

    return None if not data else data[0] if len(data) == 1 else Cohorts(data)


def _data(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Data", metavar=metavar, show_default=False)


def _cleaning(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Preparation", metavar=metavar, show_default=False)


def _target(help: str, metavar: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Target", metavar=metavar)


@dataclass(frozen=True)
class DataOptions:
    labels: Annotated[
        list[Path] | None, _data("A table of labels, joined by participant.", metavar="TABLE")
    ] = None
    participant_label: Annotated[list[str] | None, _data("Use only these people.", metavar="ID,ID")] = None
    select: Annotated[
        list[str] | None,
        _data("Use only scans or events with this label, as task=rest or site=A,B.", metavar="KEY=VALUE"),
    ] = None
    space: Annotated[str | None, _data("A template such as fsLR, or volume or surface.", metavar="NAME")] = (
        None
    )
    mesh: Annotated[
        list[Path] | None,
        _data("A hemisphere's surface, with the other beside it or given too.", metavar="FILE"),
    ] = None
    tr: Annotated[
        float | None, _data("Repetition time, where no table or sidecar has it.", metavar="SECONDS")
    ] = None
    participant_column: Annotated[
        str | None, _data("The tables' column of people, if their values do not show it.", metavar="COL")
    ] = None
    session_column: Annotated[str | None, _data("Likewise their column of visits.", metavar="COL")] = None
    family_column: Annotated[
        str | None, _data("The column whose groups stay in one fold, or none.", metavar="COL")
    ] = None
    site_column: Annotated[str | None, _data("The column of sites or scanners, or none.", metavar="COL")] = (
        None
    )
    missing: Annotated[
        list[str] | None, _data("A number that stands for a missing value, as age=-999.", metavar="COL=CODE")
    ] = None
    real: Annotated[
        list[str] | None, _data("A number that looks like such a code, but was measured.", metavar="COL=CODE")
    ] = None
    skip_bad: Annotated[bool | None, _data("Leave broken scans out, and list them.", "--skip-bad")] = None
    jobs: Annotated[
        int | None,
        _data(
            "Work in this many processes: by default 1, and for the folds of compare one a core.", metavar="N"
        ),
    ] = None

    mask: Annotated[Path | None, _cleaning("A brain mask for every scan.", metavar="IMG")] = None
    voxel_size: Annotated[float | None, _cleaning("Resample to voxels of this size.", metavar="MM")] = None
    smoothing: Annotated[float | None, _cleaning("Smooth with this FWHM.", metavar="MM")] = None
    drop_frames: Annotated[int | None, _cleaning("Drop each scan's first frames.", metavar="N")] = None
    detrend: Annotated[
        bool | None, _cleaning("Remove linear trends, as by default.", "--detrend/--no-detrend")
    ] = None
    confounds: Annotated[
        str | None, _cleaning("simple, scrubbing, compcor, motion, all or none.", metavar="STRATEGY")
    ] = None
    fd_threshold: Annotated[
        float | None, _cleaning("Scrub frames that moved more than this (0.5).", metavar="MM")
    ] = None
    dvars_threshold: Annotated[
        float | None, _cleaning("Scrub frames with more standardised DVARS than this (1.5).", metavar="X")
    ] = None
    high_pass: Annotated[float | None, _cleaning("Filter out lower frequencies.", metavar="HZ")] = None
    low_pass: Annotated[float | None, _cleaning("Filter out higher frequencies.", metavar="HZ")] = None
    resample_tr: Annotated[
        float | None, _cleaning("Resample in time to this repetition time.", metavar="SECONDS")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """The keywords of `load_study` that the user gave."""
        given = {name: value for name, value in asdict(self).items() if value not in (None, [], ())}
        if self.participant_label:
            given["participant_label"] = [item for text in self.participant_label for item in _items(text)]
        if self.select:
            given["select"] = {}
            for choice in self.select:
                key, _, values = choice.partition("=")
                if not _items(values):
                    raise InputError(f"--select {choice} has no value. Write it as --select task=rest.")
                given["select"].setdefault(key.strip(), []).extend(_items(values))
        for name in {"missing", "real"} & set(given):
            given[name] = {}
            for choice in getattr(self, name):
                column, _, codes = choice.rpartition("=")
                given[name].setdefault(column.strip(), []).extend(_items(codes) or [codes])
        return given


@dataclass(frozen=True)
class TargetOptions:
    target: Annotated[
        list[str] | None,
        _target("The column of labels, or of events, to predict. compare takes several.", "COL"),
    ] = None
    task: Annotated[str | None, _target("classification or regression, if not evident.", "KIND")] = None
    lag: Annotated[
        float | None,
        _target(
            "Read each event's frames, shifted by this much. By default the response is modelled.", "SECONDS"
        ),
    ] = None
    classes: Annotated[str | None, _target("Use only these classes of the target.", "A,B")] = None

    def arguments(self) -> dict[str, Any]:
        """The keywords of `labelled`."""
        if len(self.each()) > 1:
            raise InputError(
                f"--target is given as {some(self.target or [])}, and this takes one. Run it for each."
            )
        target = self.target[0] if self.target else None
        return {**asdict(self), "target": target, "classes": _items(self.classes) if self.classes else None}

    def each(self) -> dict[str, "TargetOptions"]:
        """The options for each different target, by a name that can be a folder's."""
        distinct = {heading(name): name for name in reversed(self.target or [])}
        named: dict[str, TargetOptions] = {}
        for key, name in reversed(distinct.items()):
            folder = re.sub(r"\W", "_", key)[:80] or "_"
            while folder in named:
                folder += "_"
            named[folder] = replace(self, target=[name])
        return named


@dataclass(frozen=True)
class ConfoundOptions:
    adjust: Annotated[list[str] | None, _target("Remove these covariates, such as age.", "A,B")] = None
    harmonize: Annotated[str | None, _target("Remove this site's effect, by ComBat.", "COL")] = None

    def arguments(self) -> dict[str, Any]:
        return {"adjust": ",".join(self.adjust or []) or None, "harmonize": self.harmonize}


@dataclass(frozen=True)
class StimulusOptions:
    align_on: Annotated[
        str | None, _data("Align people on these scans of one stimulus.", metavar="KEY=VALUE")
    ] = None
    same_stimulus: Annotated[
        str | None, _data("For TFF: scans with one value of this column met one stimulus.", metavar="COL")
    ] = None


@dataclass(frozen=True)
class BorrowingOptions:
    init: Annotated[
        list[Path] | None,
        typer.Option(metavar="BUNDLE", help="A pre-trained TFF to start from, or models to borrow."),
    ] = None
    also_train_on: Annotated[
        list[Path] | None, _data("Labelled people to learn from too, who are never tested.", metavar="DATA")
    ] = None
    other_people: OtherPeople = False

    def arguments(self) -> dict[str, Any]:
        return {**asdict(self), "also_train_on": as_one(self.also_train_on)}


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
