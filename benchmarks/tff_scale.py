"""python -m benchmarks.tff_scale [PEOPLE]: TFF's memory and time with ten times the people. Linux only."""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest.mock import patch

import boldkit
from benchmarks.harness import peak_private_memory
from boldkit.allocator import keep_freed_memory
from boldkit.training.loop import Loop


def measure(study: boldkit.Study) -> dict[str, float]:
    keep_freed_memory()
    epochs, run_epoch = [], Loop._epoch

    def timed_epoch(*arguments: object) -> None:
        start = time.process_time()
        run_epoch(*arguments)
        epochs.append(time.process_time() - start)

    model = boldkit.TFFClassifier(stage1_epochs=1, stage2_epochs=1, epochs=1)
    start = time.process_time()
    with patch.object(Loop, "_epoch", timed_epoch):
        memory = peak_private_memory(lambda: model.fit(study, study.labels["group"]))
    return {
        "peak private MB": memory,
        "CPU seconds for an epoch of each stage": sum(epochs),
        "CPU seconds for the fit": time.process_time() - start,
    }


if __name__ == "__main__":
    few = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    with tempfile.TemporaryDirectory() as folder:
        study = boldkit.load_study(boldkit.simulate_study(folder, n_people=10 * few, n_frames=40))
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            small, large = fresh.map(measure, [study[:few], study])
    for name, value in small.items():
        print(f"{name}: {value:.4g}, and {large[name] / value:.3g} times that for {10 * few} people")
