"""python -m benchmarks.gpu_check: hold an accelerator against the CPU, and time the paper preset on it.

Prints one JSON object a line, and exits 1 if any check fails.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import boldkit
from benchmarks.harness import peak_memory, seconds
from benchmarks.tff_bench import Bench
from boldkit.nn.tff.pretraining import SLICE_SHARE
from boldkit.nn.tff.stages import schedule_of
from boldkit.training import Runtime, on_device
from boldkit.training.loop import Loop
from boldkit.training.ranks import make_fabric

_MOST_MEGABYTES = 12_000
_DRAWS = 5  # in any one, rounding may flip a ReLU of the small code, and much of the gradient with it
Lines = Iterator[dict[str, Any]]


def gradients(runtime: Runtime) -> Lines:
    """Against the plain version on the CPU. All slices are used, since devices draw different ones."""
    bench, shares = Bench(8, (19, 23, 21), window=5, width=64), dict(SLICE_SHARE)
    SLICE_SHARE.update({1: 1.0, 2: 1.0})
    for bf16 in sorted({False, runtime.bf16}):
        for stage in (1, 2, 3):
            draws = [_errors(bench, stage, Runtime(runtime.device, bf16)) for _ in range(_DRAWS)]
            loss, gradient, allowed = np.median(draws, axis=0).tolist()
            yield {
                "check": f"stage {stage}",
                "bf16": bf16,
                "loss": loss,
                "gradient": gradient,
                "allowed": allowed,
                "passed": loss < (0.05 if bf16 else 0.005) and gradient < allowed,
            }
    SLICE_SHARE.update(shares)


def _errors(bench: Bench, stage: int, runtime: Runtime) -> tuple[float, float, float]:
    step = bench.step(stage, 2, dropout=False)
    loss, gradient = step.errors(runtime)
    # On noise most of a gradient cancels, and its rounding does not. CUDA's fp32 convolutions round to TF32.
    return loss, gradient, 1.5 * step.bf16_rounding() if runtime.bf16 else 0.15


def whole_fit(runtime: Runtime) -> Lines:
    with tempfile.TemporaryDirectory() as folder:
        study = boldkit.load_study(boldkit.simulate_study(folder, n_people=12, n_frames=40, voxel_size=12.0))
        model = boldkit.TFFClassifier(device=str(runtime.device)).fit(study, study.labels["group"])
        there = model.predict_proba(study)
        here = model.set_params(device="cpu", precision="fp32").predict_proba(study)
    difference = float(np.abs(there - here).max())
    yield {"check": "fit and predict", "difference": difference, "passed": difference < 0.05}


def paper_steps(runtime: Runtime) -> Lines:
    """A whole batch of each stage. On CUDA, a step that waits for the device raises an error."""
    bench = Bench(24)
    for stage in (1, 2, 3):
        yield _paper_step(bench, stage, runtime)


def _paper_step(bench: Bench, stage: int, runtime: Runtime) -> dict[str, Any]:
    step = bench.step(stage, bench.settings.batch_size * (4 if stage == 1 else 1))
    (batch,) = on_device(step.task.load, [step.keys], runtime.device)
    loops = []

    def first_step() -> None:
        loops.append(
            Loop(make_fabric(runtime), step.task, schedule_of(bench.settings, 1, 1e-4), runtime, seed=0)
        )
        loops[0].step(batch, 0.5)

    def strict_step() -> None:
        if runtime.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        loops[0].step(batch, 0.5)
        if runtime.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")

    memory = peak_memory(first_step, runtime.device)
    return {
        "check": f"paper stage {stage}",
        "frames": sum(stop - start for _, start, stop in step.keys),
        "seconds": seconds(strict_step, runtime.device),
        "peak_memory_mb": memory,
        "passed": memory is None or memory < _MOST_MEGABYTES,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    runtime = Runtime.choose(parser.parse_args().device)
    passed = True
    for check in (gradients, whole_fit, paper_steps):
        for line in check(runtime):
            print(json.dumps(line), flush=True)
            passed &= line["passed"]
    sys.exit(not passed)


if __name__ == "__main__":
    main()
