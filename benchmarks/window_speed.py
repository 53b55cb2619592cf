"""Reading windows on the paper's grid: one memory map for a scan, against two files for each frame.

Both sides read from the page cache. `ratio` ends with the batch that each hands to the device. Ours is
normalised there, so `ratio_with_normalising` adds that, on the CPU, up to the baseline's two fp32 channels.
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
    bench = Bench(_FRAMES, width=16)
    backbone = bench.predictor().backbone
    starts = range(0, _FRAMES - _WINDOW + 1, 4)
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(bench.channels):
            for channel, volume in enumerate(frame):
                torch.save(volume.clone(), Path(folder, f"{number}-{channel}.pt"))

        def product() -> None:
            for start in starts:
                bench.masker.read([(bench.study[0], start, start + _WINDOW)])

        def normalised() -> None:
            for start in starts:
                backbone.channels(
                    bench.masker.unpack(bench.masker.read([(bench.study[0], start, start + _WINDOW)]))
                )

        def baseline() -> None:
            for start in starts:
                names = [f"{n}-{channel}.pt" for n in range(start, start + _WINDOW) for channel in (0, 1)]
                torch.stack([torch.load(Path(folder, name)) for name in names]).unflatten(0, (_WINDOW, 2))

        sizes = [
            sum(file.stat().st_size for file in Path(top).iterdir())
            for top in (folder, bench.study[0].folder)
        ]
        reading, whole = (
            paired(work, baseline, repeats=3 * arguments.repeats) for work in (product, normalised)
        )
        return reading | {"ratio_with_normalising": whole["ratio"], "disk_ratio": sizes[0] / sizes[1]}
