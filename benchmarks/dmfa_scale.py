"""python -m benchmarks.dmfa_scale [PEOPLE]: DMFA's memory and time with ten times the people. Linux only."""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.dmfa import simulated_study
from benchmarks.harness import peak_private_memory
from boldkit.allocator import keep_freed_memory
from boldkit.models.factors import DMFA
from boldkit.study import Study

EPOCHS = 4


class TimedDMFA(DMFA):
    def _train(self, task):
        start = time.process_time()
        history = super()._train(task)
        self.epoch_seconds = (time.process_time() - start) / EPOCHS
        return history


def measure(scans):
    """The peak private megabytes of a whole fit, and an epoch's CPU seconds."""
    keep_freed_memory()
    DMFA(n_factors=2, epochs=1).fit(scans[:1])  # torch imports much on its first step
    model = TimedDMFA(n_factors=30, epochs=EPOCHS, anneal_epochs=0)
    return peak_private_memory(lambda: model.fit(Study(scans))), model.epoch_seconds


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
