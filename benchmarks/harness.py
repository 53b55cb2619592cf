"""Timing the product against a baseline, turn by turn in one process."""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from boldkit.allocator import release_free_memory
from boldkit.training import Runtime

Work = Callable[[], object]


def paired(
    product: Work,
    baseline: Work,
    *,
    repeats: int = 3,
    flops: float | Callable[[], float] | None = None,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """The median of baseline time over product time, after one unmeasured call of each.

    `flops` is the arithmetic that one call needs, from which the share of the machine's peak follows.
    """
    runtime = runtime or Runtime(torch.device("cpu"))
    # The product goes first, while the heap holds nothing that the baseline has grown it by.
    memory = [peak_memory(work, runtime.device) for work in (product, baseline)]
    pairs = [(seconds(product, runtime.device), seconds(baseline, runtime.device)) for _ in range(repeats)]
    product_seconds, baseline_seconds = map(statistics.median, zip(*pairs, strict=True))
    flops = flops() if callable(flops) else flops
    return {
        "ratio": statistics.median(theirs / ours for ours, theirs in pairs),
        "product_seconds": product_seconds,
        "baseline_seconds": baseline_seconds,
        "peak_memory_mb": memory[0],
        "baseline_peak_memory_mb": memory[1],
        "share_of_peak": flops and flops / product_seconds / peak_flops(runtime),
    }


def seconds(work: Work, device: torch.device | None = None) -> float:
    start = time.perf_counter()
    work()
    if device is not None and device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def peak_memory(work: Work, device: torch.device | None = None) -> float | None:
    """Megabytes by which a call raises the memory in use, on CUDA or on Linux."""
    if device is not None and device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if sys.platform != "linux":
        work()
        return None
    release_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = process_megabytes("VmRSS")
    work()
    return process_megabytes("VmHWM") - before


def peak_private_memory(work: Work) -> float:
    """The most megabytes that the process holds during a call, apart from mapped files. Linux only."""
    readings = []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not wait([running], 0.02).done:
            readings.append(process_megabytes("RssAnon"))
    running.result()
    return max(readings)


def process_megabytes(field: str) -> float:
    """A line of Linux's /proc/self/status, such as VmHWM (the peak) or RssAnon (private memory)."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


@cache
def peak_flops(runtime: Runtime) -> float:
    """The best rate of a large matrix product or convolution here, at the runtime's precision."""
    side = 1536 if runtime.device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=runtime.device)
    images = torch.randn(side // 192, 128, 56, 56, device=runtime.device).to(
        memory_format=torch.channels_last
    )
    kernel = torch.randn(128, 128, 3, 3, device=runtime.device).to(memory_format=torch.channels_last)
    trials = [
        (lambda: matrix @ matrix, 2 * side**3),
        (lambda: F.conv2d(images, kernel, padding=1), 2 * 9 * 128 * images.numel()),
    ]
    with runtime.autocast():
        return max(flops / seconds(work, runtime.device) for work, flops in trials for _ in range(5))
