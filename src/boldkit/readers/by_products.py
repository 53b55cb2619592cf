"""Telling a folder's scans from what pipelines leave beside them, by name and then by content."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from boldkit.errors import InputError
from boldkit.readers.confounds import MOTION
from boldkit.readers.keys import called_person
from boldkit.readers.names import IMAGE_ENDINGS, SERIES_ENDINGS, SURFACE_ENDINGS, TEXT_ENDINGS, split_name
from boldkit.readers.series import NoSeries, Series
from boldkit.readers.sources import open_source
from boldkit.readers.tables import PEOPLE, read_table
from boldkit.text import natural_order

_NO_SCAN = re.compile(
    r"(^|[_.])((brain)?mask|atlas|dseg|probseg|boldref|sbref|events|(head_?)?motion|(desc-)?confounds|readme|"
    r"license|outliers|design|coverage|qc|physio|(movement_)?regressors|dfile|censor)([_.]|$)|^rp_",
    re.IGNORECASE,
)
_ANATOMY = re.compile(r"(^|_)(t1w?|t2w?|anat|mprage)(_|$)", re.IGNORECASE)
_KEY = re.compile(r"labels?|regions?|rois?|nodes?|coord|lut|key|names", re.IGNORECASE)
_NAMES_A_FRAME = re.compile(r"(.*?)\d+")
_PROBES = 3
# From the most to the least preferred. What a damaged file is, only its ending tells.
_RUN, _ARRAY, _TEXT, _STILL, _CONNECTOME, _ANATOMICAL, _SCALARS, _OTHER = range(8)


def sorted_out(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """The scans, which are the files of the best kind that there is, and the other images and tables."""
    names = {file: split_name(file.name) for file in files}
    headers = {(file.parent, stem) for file, (stem, ending) in names.items() if ending in IMAGE_ENDINGS}
    alike = defaultdict(list)
    for file, (stem, ending) in names.items():
        is_orphan = ending.removesuffix(".gz") in (".img", ".brik") and (file.parent, stem) not in headers
        if is_orphan or ending in (*IMAGE_ENDINGS, *SURFACE_ENDINGS, *SERIES_ENDINGS, *TEXT_ENDINGS):
            alike[re.sub(r"(?<=sub-)[^_]+|\d+", "#", stem), ending].append(file)
    by_kind: dict[int, list[Path]] = defaultdict(list)
    for (pattern, ending), group in alike.items():
        # HCP calls the runs on its standard mesh Atlas.
        named = (
            re.sub("(?i)atlas", "", pattern)
            if ending in (".dtseries.nii", ".ptseries.nii", ".func.gii")
            else pattern
        )
        kinds = (
            [_OTHER] if _NO_SCAN.search(named) else [_kind(file, group, ending) for file in group[:_PROBES]]
        )
        by_kind[min(kinds)] += group
    if len(by_kind.get(_STILL, ())) == 1 < len(by_kind.get(_CONNECTOME, ())):  # that is their atlas
        by_kind[_OTHER] += by_kind.pop(_STILL)
    best = min(by_kind, default=_OTHER)
    scans = by_kind.pop(best) if best < _OTHER else []
    others = [file for group in by_kind.values() for file in group]
    return sorted(scans, key=natural_order), sorted(others)


def _kind(file: Path, alike: list[Path], ending: str) -> int:
    by_ending = _TEXT if ending in TEXT_ENDINGS else _ARRAY if ending in SERIES_ENDINGS else _RUN
    if by_ending == _TEXT and lists_people(file):
        return _OTHER
    if _ANATOMY.search(split_name(file.name)[0]) or file.parent.name == "anat":
        return _ANATOMICAL
    if ending == ".dscalar.nii" or re.search(r"\.(surf|label|shape)\.gii$", file.name):
        return _SCALARS if ending == ".dscalar.nii" else _OTHER
    try:
        source = open_source(file, file.name)
    except NoSeries:
        return _OTHER
    except InputError:
        return by_ending
    if isinstance(source, Series) and source.is_connectome:
        return _CONNECTOME
    if isinstance(source, Series):
        is_key = len(alike) == 1 and _KEY.search(file.name) and not re.search(r"\d|series", file.name)
        return (
            _OTHER if is_key or set(MOTION) <= set(source.regions) or len(source.regions) < 2 else by_ending
        )
    if source.n_frames > 1:
        return _RUN
    is_numbered = _NAMES_A_FRAME.fullmatch(split_name(file.name)[0])
    return _RUN if is_numbered and sum(other.parent == file.parent for other in alike) > 2 else _STILL


def lists_people(file: Path) -> bool:
    with suppress(InputError):
        return bool(called_person(read_table(file, PEOPLE)))
    return False
