"""Setting people apart inside a training set, to stop and to tune on."""

from collections.abc import Sequence

import numpy as np

from boldkit.study import Scan


def independent_units(scans: Sequence[Scan]) -> np.ndarray:
    """What must not be split: people, or runs where there is one person."""
    people = np.array([scan.participant_id for scan in scans])
    return people if len(set(people)) > 1 else np.array([scan.fingerprint for scan in scans])


def hold_out(
    scans: Sequence[Scan], targets: np.ndarray | None, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions to train on and to validate on. The latter are spread evenly over the targets.

    Integer targets are classes, and each keeps a unit in training, so validation may come out empty.
    """
    _, first, unit_of = np.unique(independent_units(scans), return_index=True, return_inverse=True)
    unit_of = np.argsort(np.argsort(first))[unit_of]  # numbered by appearance, so that names do not matter
    n_units = len(first)
    n_held = min(max(round(share * n_units), 2 if n_units > 4 else 1), n_units - 1) if share else 0
    rng = np.random.default_rng(seed)
    order = rng.permutation(n_units)
    if targets is not None:
        level = np.bincount(unit_of, targets) / np.bincount(unit_of)
        order = order[np.argsort(level[order], kind="stable")]
    held = np.zeros(len(scans), dtype=bool)
    for unit in order[((np.arange(n_held) + 0.5) * n_units / max(n_held, 1)).astype(int)]:
        wider = held | (unit_of == unit)
        if targets is None or targets.dtype.kind == "f" or set(targets[~wider]) == set(targets):
            held = wider
    return np.flatnonzero(~held), np.flatnonzero(held)
