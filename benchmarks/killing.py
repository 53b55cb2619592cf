"""`python -m benchmarks.killing`: kill -9 commands at random moments, and run them again until they finish.

The runs are forked from this process, so that the kills fall in the work and not in the imports.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import boldkit.report.tff

import boldkit.workflows.fit  # noqa: F401
from boldkit.cli import main
from boldkit.training import loop

TRIALS = 4
SHORT = ["--device", "cpu", "--set", "width=16", "--set", "stage1_epochs=3", "--set", "stage2_epochs=3"]


def finishes(command: list, seconds: float | None = None) -> bool:
    process = multiprocessing.get_context("fork").Process(
        target=main, args=([str(word) for word in command],)
    )
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        sys.exit(f"{command[0]} ended with status {process.exitcode}")
    return process.exitcode == 0


def contents(folder: Path) -> dict:
    """Every file but the lock, and model.json, whose fingerprints have a new salt each time."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in ("lock", "model.json"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def measure(command: list, folder: Path, rng: random.Random) -> str:
    start = time.perf_counter()
    finishes([*command, "--out", folder / "undisturbed"])
    whole, kills, same = time.perf_counter() - start, 0, 0
    for trial in range(TRIALS):
        while not finishes(
            [*command, "--out", folder / str(trial)], rng.uniform(0.05, 0.7) * whole * 1.02**kills
        ):
            kills += 1
        same += contents(folder / str(trial)) == contents(folder / "undisturbed")
    return f"{command[0]}: {kills} kills; {same} of {TRIALS} results are byte for byte the undisturbed one"


if __name__ == "__main__":
    loop.CHECKPOINT_SECONDS = 0  # so that kills also fall in the writing of checkpoints
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        finishes(["simulate", "--out", data, "--people", 16, "--frames", 60, "--voxel-size", 16])
        commands = [
            ["prepare", data, "--smoothing", 20],
            ["pretrain", data, *SHORT],
            ["fit", "tff", data, "--target", "group", *SHORT, "--set", "epochs=3"],
        ]
        rng = random.Random(0)
        print(*[measure(command, Path(scratch, command[0]), rng) for command in commands], sep="\n")
