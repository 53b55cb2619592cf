"""Reading windows on the paper's grid: one memory map for a scan, against two files for each frame.

Both sides read from the page cache, and end with the CPU tensors that go to the device.
"""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import paired
from benchmarks.tff_bench import Bench

_FRAMES, _WINDOW = 60, 20


def run(arguments: Namespace) -> dict[str, Any]:
    bench = Bench(_FRAMES)
    starts = range(0, _FRAMES - _WINDOW + 1, 4)
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(bench.channels):
            for channel, volume in enumerate(frame):
                torch.save(volume.clone(), Path(folder, f"{number}-{channel}.pt"))

        def product() -> None:
            for start in starts:
                bench.box.read([(bench.study[0], start, start + _WINDOW)])

        def baseline() -> None:
            for start in starts:
                names = [f"{n}-{channel}.pt" for n in range(start, start + _WINDOW) for channel in (0, 1)]
                torch.stack([torch.load(Path(folder, name)) for name in names]).unflatten(0, (_WINDOW, 2))

        sizes = [
            sum(file.stat().st_size for file in Path(top).iterdir())
            for top in (folder, bench.study[0].folder)
        ]
        return paired(product, baseline, repeats=max(arguments.repeats, 9)) | {
            "disk_ratio": sizes[0] / sizes[1]
        }
