"""Checks across the scans of a study: whether they are of one kind, in one space, and each filed once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from boldkit.checks.reference import is_too_short
from boldkit.geometry.dense import MIN_OVERLAP
from boldkit.readers.headers import corners
from boldkit.readers.own_spaces import UNNAMED_SPACE
from boldkit.readers.records import Listing, Record
from boldkit.readers.region_labels import UNNAMED, fit_together
from boldkit.study.averaging import probe_voxels
from boldkit.study.grid import Cortex, Grid
from boldkit.study.inspection import Inspected
from boldkit.study.preparation import Preparation
from boldkit.study.scaling import standardised
from boldkit.study.scan import Scan
from boldkit.text import counted, some

_PROBES = 2000
_SAME_RUN = 0.8


def compare_headers(listing: Listing, found: Sequence[Inspected], preparation: Preparation) -> None:
    whole = [scan for scan in found if not scan.record.errors]
    _refuse_short(whole)
    whole = [scan for scan in whole if not scan.record.errors]
    _note_own_spaces(listing, [scan for scan in whole if scan.grid])
    images, series = [scan for scan in whole if scan.grid], [scan for scan in whole if not scan.grid]
    if images and series:
        fewer, kind = (series, "a region series") if len(series) <= len(images) else (images, "an image")
        for scan in fewer:
            scan.record.report(
                "error", f"{scan.record.path} is {kind}, unlike most scans. Give one kind only."
            )
    elif any(isinstance(scan.grid, Cortex) for scan in images):
        common = Counter(scan.grid for scan in images).most_common(1)[0][0]
        for scan in (scan for scan in images if scan.grid != common):
            message = f"{scan.record.path} is on {scan.grid}, and most scans on {common}."
            scan.record.report("error", f"{message} Use one mesh or grid, or choose with --space.")
    elif images:
        _compare_grids(listing, images)
    elif series:
        _compare_regions(series)
        _refuse_fewer_kind(series)
    trs = sorted({round(scan.record.tr, 3) for scan in whole if scan.record.tr})
    if len(trs) > 1 and not preparation.resample_tr:
        listing.report(
            "warning",
            f"The scans have mixed repetition times (TR {some(f'{tr:g}' for tr in trs)} s), and each "
            "keeps its own. --resample-tr gives them one.",
        )
    if untimed := sum(
        scan.record.tr is None and scan.n_frames != 1 and not scan.is_connectome for scan in whole
    ):
        listing.report(
            "info",
            f"No repetition time (TR) is known for {counted(untimed, 'scan')}. Only events, filters and "
            "resampling need one: give --tr, or a tr column.",
        )
    if len(lengths := {scan.n_frames or 0 for scan in whole}) > 1:
        listing.report(
            "warning",
            f"The scans have mixed lengths ({min(lengths)} to {max(lengths)} frames). Each keeps its own.",
        )


def turned_ones(found: Sequence[Inspected], n_regions: int | None) -> list[Inspected]:
    """The series whose rows are as many as the regions of the atlas or of the others."""
    unnamed = [scan for scan in found if scan.regions and scan.regions[0].startswith(UNNAMED)]
    rows, columns = (
        Counter(scan.n_frames or 0 for scan in unnamed),
        Counter(len(scan.regions) for scan in unnamed),
    )
    if not unnamed:
        return []
    if n_regions is None or n_regions not in (*rows, *columns):
        n_regions = max([*columns, *rows], key=lambda n: (rows[n] + columns[n], columns[n]))
        # One series of another atlas is no sign that all the others are turned.
        if n_regions not in columns and 2 * max(columns.values()) > 1.6 * len(unnamed):
            return []
    return [scan for scan in unnamed if scan.n_frames == n_regions != len(scan.regions)]


def _note_own_spaces(listing: Listing, images: Sequence[Inspected]) -> None:
    """Where names give no space, the grids tell: no two heads lie alike, and no template is oblique."""
    unnamed = [scan for scan in images if "space" not in scan.record.labels and isinstance(scan.grid, Grid)]
    people_on = defaultdict(set)
    for scan in unnamed:
        people_on[scan.grid].add(scan.record.participant_id)
    tilted = {grid for grid, people in people_on.items() if len(people) == 1 and grid.is_oblique}
    are_native = len(tilted) > 2 and 2 * sum(scan.grid in tilted for scan in unnamed) > len(unnamed)
    share_a_grid = any(len(people) > 1 for people in people_on.values())
    for scan in unnamed:
        if are_native:
            scan.record.own_space = scan.record.own_space or "scanner"
        elif scan.record.own_space == UNNAMED_SPACE and share_a_grid:
            scan.record.own_space = ""
    native = [scan.record for scan in images if scan.record.own_space]
    if native and len({scan.record.participant_id for scan in images}) > 1:
        listing.report(
            "warning",
            f"It has {counted(len(native), 'scan')} in the person's own space ({native[0].own_space}). "
            "Nothing that pools people, or uses a template's atlas, takes such scans.",
        )


def _refuse_short(found: Sequence[Inspected]) -> None:
    usual = np.median([scan.n_frames or 0 for scan in found]) if found else 0
    for scan in found:
        count = scan.n_frames or 0
        if is_too_short(count, float(usual)):
            message = (
                f"{scan.record.path} has only {counted(count, 'frame')}, too few for a series. Leave it out."
            )
            scan.record.report("error", message)


def refuse_still(stored: Sequence[tuple[Record, Scan]]) -> None:
    """A study of images that all hold still may be one of anatomy."""
    some_vary = any(scan.std.any() for _, scan in stored)
    for record, scan in stored:
        if scan.n_frames > 2 and not scan.std.any() and (some_vary or scan.regions):
            record.report(
                "error", f"{record.path} is empty or constant, and holds no signal. Export it again."
            )


def report_versions(stored: Sequence[tuple[Record, Scan]]) -> None:
    """Refuse a person's scans that rise and fall together, as two versions of one run do."""
    alike, counts = defaultdict(list), Counter(scan.participant_id for _, scan in stored)
    for record, scan in stored:
        if scan.n_frames >= 30 and not scan.is_connectome and counts[scan.participant_id] > 1:
            alike[scan.participant_id, scan.n_frames, scan.grid, len(scan.mean)].append((record, scan))
    for runs in (runs for runs in alike.values() if len(runs) > 1):
        columns = probe_voxels(len(runs[0][1].mean))
        changes = [
            standardised(np.diff(scan.stored[:200, columns].astype(float), axis=0)) for _, scan in runs
        ]
        rows = np.reshape(changes, (len(runs), -1))
        for later, earlier in np.argwhere(np.tril(rows @ rows.T / rows.shape[1], -1) > _SAME_RUN):
            if runs[later][1].fingerprint != runs[earlier][1].fingerprint:
                # A strong task makes two runs alike at its onsets. Only versions share the noise between.
                first, other = (standardised(changes[place].T) for place in (later, earlier))
                shares_noise = np.median((first * other).mean(axis=0)) > _SAME_RUN
                runs[later][0].report(
                    "error" if shares_noise else "warning",
                    f"{runs[later][0].path} seems to be another version of {runs[earlier][0].path}, so that "
                    "run would count twice. Choose one with --select file=PATTERN.",
                    "version",
                )


def report_copies(keyed: Iterable[tuple[Record, str]]) -> None:
    """Tell of records with the same key, which stands for their values."""
    groups = defaultdict(list)
    for record, key in keyed:
        groups[key].append(record)
    for key, (first, *copies) in groups.items():
        for copy in copies if key else ():
            two_people = copy.participant_id != first.participant_id
            consequence = (
                f"so one scan is filed under two people, {first.participant_id} and {copy.participant_id}. "
                "They are never split across training and test, but one of them is probably wrong."
                if two_people
                else "so that scan counts twice."
            )
            copy.report("warning", f"It is a duplicate of {first.path}, {consequence}", f"copy {two_people}")


def compare_brains(stored: Sequence[tuple[Record, Scan]]) -> None:
    """Refuse the scans that miss most of the brain that the others share."""
    images = [(record, scan, scan.grid) for record, scan in stored if isinstance(scan.grid, Grid)]
    if len(images) < 2:
        return
    common = Counter(grid for _, _, grid in images).most_common(1)[0][0]
    on_common = [scan for _, scan, grid in images if grid == common]
    votes = np.zeros(np.prod(common.shape), dtype=np.int32)
    for scan in on_common:
        votes[scan.voxels] += 1
    shared = np.flatnonzero(2 * votes >= min(len(on_common), 2 * votes.max()))
    probes = common.coordinates(np.random.default_rng(0).permutation(shared)[:_PROBES])
    for record, scan, grid in images:
        voxels, inside = grid.nearest(probes)
        overlap = np.mean(inside & np.isin(voxels, scan.voxels))
        if overlap < MIN_OVERLAP:
            record.report(
                "error", _unregistered(record, f"covers {overlap:.0%} of the brain of the other scans")
            )


def _compare_grids(listing: Listing, images: Sequence[Inspected]) -> None:
    counts = Counter(scan.grid for scan in images if scan.grid)
    common = counts.most_common(1)[0][0]
    overlaps = {grid: _box_overlap(grid, common) for grid in counts}
    others = []
    for scan in images:
        if scan.grid and overlaps[scan.grid] < MIN_OVERLAP:
            fault = f"({scan.grid}) overlaps the commonest grid ({common}) by {overlaps[scan.grid]:.0%}"
            scan.record.report("error", _unregistered(scan.record, fault))
        elif scan.grid != common:
            others.append(scan.record.name)
    if others:
        listing.report(
            "info", f"These are on another grid than {common}, and are aligned by affine: {some(others)}."
        )


def _box_overlap(first: Grid, other: Grid) -> float:
    """The share of the smaller field of view that lies in the larger."""
    boxes = np.array([corners(grid.shape, grid.affine) for grid in (first, other)])
    low, high = boxes.min(axis=1), boxes.max(axis=1)
    return float((high.min(axis=0) - low.max(axis=0)).clip(min=0).prod() / (high - low).prod(axis=1).min())


def _unregistered(record: Record, fault: str) -> str:
    return f"{record.path} {fault}, so it is not registered to them. Put all scans in one template space."


def _refuse_fewer_kind(series: Sequence[Inspected]) -> None:
    matrices = [scan for scan in series if scan.is_connectome]
    are_most = 2 * len(matrices) > len(series)
    kind = (
        "a series, and most scans are connectivity matrices"
        if are_most
        else "a connectivity matrix, and no series"
    )
    for scan in (scan for scan in series if scan.is_connectome != are_most):
        scan.record.report("error", f"{scan.record.path} is {kind}. Give one kind only.")


def _compare_regions(series: Sequence[Inspected]) -> None:
    common = Counter(frozenset(scan.regions) for scan in series).most_common(1)[0][0]
    usual = tuple(sorted(common))
    for scan in series:
        regions = frozenset(scan.regions)
        if regions == common:
            continue
        if not (
            fit_together(scan.regions, usual) or (regions > common and fit_together(usual, scan.regions))
        ):
            scan.record.report(
                "error",
                f"{scan.record.path} has {len(regions)} regions ({some(scan.regions, 3)}), which cannot be "
                f"joined to the {len(common)} of most scans. Use one atlas, with frames as rows and its "
                "labels as headings.",
            )
        else:
            message = f"Unlike most scans, it lacks or adds the regions {some(sorted(regions ^ common))}."
            scan.record.report("warning", f"{message} Regions are joined by label.", "regions")
