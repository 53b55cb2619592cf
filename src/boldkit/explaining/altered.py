"""Ablated copies of scans, for testing what a model relies on.

Each copy lacks one thing: the scan's activity, the order of its frames, or its own anatomy.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from boldkit.geometry import View
from boldkit.geometry.spaces import own_space
from boldkit.study import Scan, Study
from boldkit.study.store import scratch_folder

REMOVES = {"swapped": "anatomy", "frozen": "activity", "shuffled": "temporal order"}
_BYTES_AT_ONCE = 1_000_000_000
_LARGEST_RESCALING = 2.0

Arrays = dict[str, np.ndarray]


def altered_outputs(
    predict: Callable[[Study], np.ndarray], study: Study, seed: int, scratch: Path
) -> dict[str, np.ndarray]:
    """What `predict` makes of the samples under each alteration that applies. No label plays a part."""
    if all(scan.is_connectome or scan.whole().n_frames == 1 for scan in study):
        return {}
    rng = np.random.default_rng(seed)
    changes: dict[str, Callable[[Sequence[Scan]], Arrays]] = {}
    if all(scan.grid for scan in study) and len(set(study.participant_ids)) > 1:
        donors = _donors(study, rng)
        changes["swapped"] = lambda samples: swapped(samples[0], donors[samples[0].participant_id])
    changes["frozen"] = lambda samples: frozen(samples[0])
    if not ((timing := study[0].timing) and timing.is_modelled):  # whose order is the response's own shape
        changes["shuffled"] = lambda samples: shuffled(samples, rng)
    scratch.mkdir(parents=True, exist_ok=True)
    return {name: _outputs(predict, study, change, scratch) for name, change in changes.items()}


def frozen(scan: Scan) -> Arrays:
    """Every frame is the mean image."""
    return {"frames": np.zeros_like(scan.whole().stored), "std": np.zeros_like(scan.std)}


def shuffled(samples: Sequence[Scan], rng: np.random.Generator) -> Arrays:
    """Each sample of one scan keeps its own frames, in a random order."""
    whole = samples[0].whole()
    cuts = sorted({0, whole.stop, *(end for sample in samples for end in (sample.start, sample.stop))})
    order = np.concatenate([start + rng.permutation(stop - start) for start, stop in pairwise(cuts)])
    return {"frames": whole.stored[order]}


def swapped(scan: Scan, donor: Scan) -> Arrays:
    """The scan's percent signal change, on the donor's mean image."""
    assert scan.grid is not None
    theirs = View(own_space(scan), donor)
    mean, given = scan.mean, theirs.mean
    # In scans that were centred before they came here, the mean is no scale for the fluctuations.
    scales = theirs.covered & (mean > scan.std) & (given > 0)
    ratios = np.divide(given, mean, out=np.ones_like(mean), where=scales)
    gain = float(np.median(ratios[scales])) if scales.mean() > 0.5 else 1.0
    # At the brain's edge, one person's tissue is another's background.
    bounded = np.where(scales, ratios.clip(gain / _LARGEST_RESCALING, gain * _LARGEST_RESCALING), gain)
    return {"mean": np.where(theirs.covered, given, mean * gain), "std": scan.std * bounded}


def _donors(study: Study, rng: np.random.Generator) -> dict[str, Scan]:
    """People stand in a random ring, and each takes from the next."""
    scan_of = {scan.participant_id: scan for scan in study}
    ring = rng.permutation(sorted(scan_of)).tolist()
    return {person: scan_of[donor] for person, donor in pairwise([*ring, ring[0]])}


def _outputs(
    predict: Callable[[Study], np.ndarray],
    study: Study,
    change: Callable[[Sequence[Scan]], Arrays],
    scratch: Path,
) -> np.ndarray:
    rows, outputs = [], []
    for batch in _batches(study):
        with scratch_folder(scratch) as temporary:
            copies = []
            for number, places in enumerate(batch):
                samples, folder = [study[place] for place in places], Path(temporary, str(number))
                _copy(samples[0].folder, folder, change(samples))
                copies += [replace(sample, folder=folder) for sample in samples]
                rows += places
            outputs.append(predict(Study(copies)))
    return np.concatenate(outputs)[np.argsort(rows)]


def _batches(study: Study) -> Iterator[list[list[int]]]:
    """The places of each stored scan's samples, so many scans at a time that their copies fit on any disk."""
    places: dict[Path, list[int]] = {}
    for place, scan in enumerate(study):
        places.setdefault(scan.folder, []).append(place)
    largest = max(study[rows[0]].whole().stored.nbytes for rows in places.values())
    scans, count = list(places.values()), max(1, _BYTES_AT_ONCE // largest)
    return (scans[first : first + count] for first in range(0, len(scans), count))


def _copy(source: Path, folder: Path, changed: Arrays) -> None:
    folder.mkdir()
    for file in source.glob("*.npy"):
        if file.stem in changed:
            np.save(folder / file.name, changed[file.stem])
        else:
            shutil.copyfile(file, folder / file.name)
