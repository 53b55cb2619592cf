"""One version of each acquisition, whichever pipeline wrote its variants."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from boldkit.errors import InputError
from boldkit.readers.names import SERIES_ENDINGS, SURFACE_ENDINGS, TEXT_ENDINGS, split_name
from boldkit.readers.own_spaces import is_own_space
from boldkit.readers.records import Exclusion, Listing, Record
from boldkit.readers.selection import NONE, entity, values_of
from boldkit.readers.sources import open_source
from boldkit.readers.surfaces import is_hemisphere
from boldkit.text import some

FORMAT = "format"
FORMATS = ("volume", "cifti", "gifti", "ptseries", "table")
_ACQUISITION = ("sub", "ses", "task", "acq", "ce", "dir", "run", "echo", "chunk")
# Of these a study takes one value for everybody. Of any other entity, only where one run has several.
_FOR_EVERYONE = ("desc", "pipeline", "strategy", "derivative", "space", "res", "echo", "part", "rec", "task")
_VISIT = re.compile(
    r"session|acq|ce|dir|run|chunk|visit|block|cond(ition)?|day|tp|time(point)?|scan|wave|phase|rep(eat)?|trial"
)
_PROCESSING = re.compile(
    r"reg|seg|atlas|parc|scale|den|stat|meas|smooth(ing)?|fwhm|filt|feature|variant|cohort"
)
_SPM_PREFIX = re.compile(r"([acdfmruw]|s\d{0,2}){1,8}?_?")
_STEP = re.compile(
    r"([_.-](hp\d+|[rt]?clean(ed)?|mcf|moco|brain|masked|stc?|smooth(ed)?\d*|s\d+mm|filt(ered)?|tempfilt|"
    r"denoised|aroma|(non)?aggr|preproc|mni|std|standard|norm(ali[sz]ed)?|detrend(ed)?|gsr))+",
    re.IGNORECASE,
)
_JOINED = re.compile(r"concat|merged|all_?runs", re.IGNORECASE)


def format_of(path: Path) -> str:
    ending = split_name(path.name)[1]
    if is_hemisphere(path):
        return "gifti"
    if ending in SURFACE_ENDINGS:
        return "cifti"
    if ending == ".ptseries.nii":
        return "ptseries"
    return "table" if ending in (*SERIES_ENDINGS, *TEXT_ENDINGS) else "volume"


def chosen_space(listing: Listing, space: str) -> dict[str, list[str]]:
    """The selection that `--space` stands for: a template's name, or else a kind of file."""
    present = values_of(listing.records, FORMAT)
    if space.lower() in map(str.lower, values_of(listing.records, "space")):
        return {"space": [space]}
    kinds = ["cifti", "gifti"] if space.lower() == "surface" else [space.lower()]
    kinds = ["volume"] if listing.layout == "HCP" and space.lower().startswith("mni") else kinds
    if not (found := [kind for kind in kinds if kind in present]):
        offered = [*values_of(listing.records, "space"), *present]
        raise InputError(
            f"No scan in {listing.path} is in --space {space}. There are: "
            f"{some(option for option in offered if option != NONE)}."
        )
    return {FORMAT: found[:1]}


def acquisition(words: Iterable[str]) -> frozenset[str]:
    """The parts of a BIDS name that every version of a run shares, its echoes included."""
    return frozenset(word for word in words if word.partition("-")[0] in _ACQUISITION and word[:5] != "echo-")


def select_versions(listing: Listing, chosen: Collection[str], keys: Collection[str], by_name: bool) -> None:
    """Keep one value of each of the entities `keys`. Where none is evident, the user must say.

    `by_name` is for layouts whose names are standard. Elsewhere an entity matters only if one run has two.
    """
    everyone = {record.participant_id: record for record in listing.records}
    chosen, undecided = {entity(key) for key in chosen}, []
    for key in dict.fromkeys([FORMAT, *_FOR_EVERYONE, *keys]):
        values = values_of(listing.records, key)
        if key not in keys or len(values) < 2 or key in chosen or _VISIT.fullmatch(key):
            continue
        is_standard = key == FORMAT or (by_name and key in _FOR_EVERYONE)
        if not is_standard and (key == "task" or not _splits_a_run(listing.records, key)):
            continue
        if all(map(str.isdecimal, values)) and key not in _FOR_EVERYONE and not _PROCESSING.fullmatch(key):
            message = f"Scans that differ only in {key} ({some(values)}) are read as separate acquisitions."
            listing.report(
                "warning", f"{message} If they are versions of one, choose with --select {key}=VALUE."
            )
        elif len(evident := _evident(key, values)) == 1:
            listing.records = [scan for scan in listing.records if (scan.labels.get(key) or NONE) in evident]
            listing.report(
                "warning" if key == "space" else "info",
                f"There are several values of {key} ({some(values, 25)}), and {evident[0]} is used. "
                f"Choose another with {'--space' if key == FORMAT else f'--select {key}=VALUE'}.",
            )
        else:
            undecided.append(
                f"{key} is {some(values, 25)}: choose with --select {key}={(evident or values)[0]}"
            )
    if undecided:
        raise InputError(f"{listing.path} holds several kinds of scan. Its {'. Its '.join(undecided)}.")
    report_lost(listing, everyone.values(), "has no scan in the version that the others are read in")


def report_lost(listing: Listing, before: Iterable[Record], reason: str) -> None:
    kept = {record.participant_id for record in listing.records}
    if lost := list(
        {scan.participant_id: scan for scan in before if scan.participant_id not in kept}.values()
    ):
        listing.excluded += [Exclusion(record.participant_id, record.name, reason) for record in lost]
        listing.report("warning", f"Each of these {reason}: {some(scan.participant_id for scan in lost)}.")


def last_stages(listing: Listing, files: list[Path]) -> dict[Path, str]:
    """Of files that one pipeline named after one another, as SPM, CONN and FSL do, the most processed stage.

    Returns them, each with the stem of the first stage. A run that did not get as far as most is left out.
    """
    stems = {file: split_name(file.name)[0] for file in files}
    present = {(file.parent, stem) for file, stem in stems.items()}
    chains: dict[tuple[Path, str], dict[Path, str]] = defaultdict(dict)
    for file, stem in stems.items():
        core = _first_stage(file.parent, stem, present)
        chains[file.parent, core][file] = stem.replace(core, "*", 1)
    if not any(len(set(chain.values())) > 1 for chain in chains.values()):
        return {file: core for (_, core), chain in chains.items() for file in chain}
    lasts = [max(chain.values(), key=len) for chain in chains.values()]
    stage = max(set(lasts), key=lambda last: (lasts.count(last), len(last), last))
    stages = sorted({step for chain in chains.values() for step in chain.values()}, key=len)
    listing.report(
        "info",
        f"Runs are there at several stages ({some(stages)}), and {stage} is used. For "
        "another, write a manifest.",
    )
    if lacking := [min(chain).name for chain in chains.values() if stage not in chain.values()]:
        listing.report("warning", f"These have no stage {stage}, and are left out: {some(lacking)}.")
    return {
        file: core
        for (_, core), chain in chains.items()
        for file, reached in chain.items()
        if reached == stage
    }


def drop_concatenations(listing: Listing) -> None:
    """A scan that names no run, beside runs whose frames add up to its own, is those runs again."""
    alike, joined = defaultdict(list), []
    for record in listing.records:
        alike[record.participant_id, record.labels.get("task")].append(record)
    for scans in alike.values():
        visits = {scan: {key: scan.labels[key] for key in _visits(listing, scan)} for scan in scans}
        for whole in scans if len(scans) > 2 else ():
            if len(visits[whole]) == max(map(len, visits.values())) and not _JOINED.search(whole.name):
                continue
            parts = [
                scan for scan in scans if scan is not whole and visits[whole].items() <= visits[scan].items()
            ]
            with suppress(InputError):
                lengths = [open_source(scan.source, scan.name).n_frames for scan in (whole, *parts)]
                joined += [whole] * (len(parts) > 1 and lengths[0] == sum(lengths[1:]))
    if joined:
        listing.records = [record for record in listing.records if record not in set(joined)]
        names = some(Path(record.path).name for record in joined)
        listing.report("info", f"These concatenate runs that are also there, and are not read: {names}.")


def _visits(listing: Listing, record: Record) -> list[str]:
    keys = ("dir",) if listing.layout == "HCP" else ("session", "acq", "dir", "run")
    return [key for key in keys if record.labels.get(key)]


def _first_stage(folder: Path, stem: str, present: Collection[tuple[Path, str]]) -> str:
    """The shortest name that this one adds steps to: of a file beside it, or a BIDS name."""
    for cut in range(min(len(stem) - 1, 12), 0, -1):
        prefix, rest = stem[:cut], stem[cut:]
        is_known = rest.startswith("sub-") or (folder, rest) in present
        if is_known and _SPM_PREFIX.fullmatch(prefix) and (not rest[0].isdigit() or "w" in prefix):
            return _first_stage(folder, rest, present)
    cuts = (found.start() for found in re.finditer(r"[_.-]", stem))
    earlier = (stem[:cut] for cut in cuts if _STEP.fullmatch(stem, cut) and (folder, stem[:cut]) in present)
    return next(earlier, stem)


def _splits_a_run(records: list[Record], key: str) -> bool:
    seen: dict[tuple[object, ...], str | None] = {}
    for record in records:
        visit = sorted(
            item for item in record.labels.items() if _VISIT.fullmatch(item[0]) or item[0] == "task"
        )
        if seen.setdefault((record.participant_id, *visit), record.labels.get(key)) != record.labels.get(key):
            return True
    return False


def _evident(key: str, values: list[str]) -> list[str]:
    named = [value for value in values if value != NONE]
    if key == FORMAT:
        return [min(named, key=FORMATS.index)]
    if key == "desc" and "preproc" in values:
        return ["preproc"]
    if key == "desc":  # denoisedSmoothed is denoised and more
        further = [name for name in named if any(other != name and other in name for other in named)]
        return [
            name for name in further if not any(other != name and name in other for other in named)
        ] or named
    if key == "space":
        return [value for value in values if value != NONE and not is_own_space(value)]
    if key == "pipeline":
        return named
    return [value for value in values if value == {"echo": NONE, "part": "mag"}.get(key)]
