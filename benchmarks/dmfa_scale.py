"""python -m benchmarks.dmfa_scale [PEOPLE]: DMFA's memory and time with ten times the people. Linux only."""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from benchmarks.dmfa import SIZES, simulated_study
from benchmarks.harness import peak_private_memory
from boldkit.allocator import keep_freed_memory
from boldkit.factors.dmfa_network import DMFAObjective
from boldkit.models.factors import DMFA
from boldkit.study import Study

EPOCHS = 4


def measure(scans):
    """The peak private megabytes of a whole fit, and an epoch's CPU seconds."""
    keep_freed_memory()
    DMFA(n_factors=2, epochs=1).fit(scans[:1])  # torch imports much on its first step
    model, seconds, fit = (
        DMFA(preset="paper", scaling="voxel", n_factors=30, epochs=EPOCHS, **SIZES),
        [],
        DMFAObjective.fit,
    )

    def timed(*arguments):
        start = time.process_time()
        result = fit(*arguments)
        seconds.append((time.process_time() - start) / EPOCHS)
        return result

    with patch.object(DMFAObjective, "fit", timed):
        return peak_private_memory(lambda: model.fit(Study(scans))), seconds[0]


def main():
    few = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    with tempfile.TemporaryDirectory() as folder:
        scans = list(simulated_study(Path(folder), 10 * few, n_voxels=10_000, n_sources=30))
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            small, large = fresh.map(measure, [scans[:few], scans])
    for name, before, after in zip(("peak private MB", "CPU seconds an epoch"), small, large, strict=True):
        print(
            f"{name}: {before:.4g} for {few} people, {after:.4g} for {10 * few}, {after / before:.3g} times"
        )


if __name__ == "__main__":
    main()
