"""TFF's paper preset on the paper's grid, against plain PyTorch.

A training step includes the optimiser on both sides. Ours also includes reading the batch, which the
baseline is handed ready. In stages 2 and 3 a batch is one window, or the baseline would not fit in memory.
"""

from argparse import Namespace
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import paired
from benchmarks.plain_tff import PlainTFF
from benchmarks.tff_bench import Bench
from boldkit.nn.tff.stages import schedule_of
from boldkit.study import windows
from boldkit.training import Runtime, on_device
from boldkit.training.loop import Loop
from boldkit.training.ranks import make_fabric

_SCAN_FRAMES = 100


def _training(stage: int, arguments: Namespace) -> dict[str, Any]:
    runtime = Runtime.choose(arguments.device, arguments.precision)
    bench = Bench(20)
    step = bench.step(stage, 16 if stage == 1 else 1, device=runtime.device)
    loop = Loop(make_fabric(runtime), step.task, schedule_of(bench.settings, 1, 1e-4), runtime, seed=0)
    optimizer = torch.optim.AdamW(step.plain.weights.values(), 1e-4, weight_decay=0.01)

    def product() -> None:
        for batch in on_device(step.task.load, [step.keys], runtime.device):
            loop.step(batch, 0.5)

    def baseline() -> None:
        optimizer.zero_grad()
        sum(step.plain_losses().values()).backward()
        optimizer.step()

    result = paired(
        product, baseline, repeats=arguments.repeats, runtime=runtime, flops=partial(_flops, baseline)
    )
    return result | _setting(runtime)


stage1, stage2, finetune = (partial(_training, stage) for stage in (1, 2, 3))


def predict(arguments: Namespace) -> dict[str, Any]:
    runtime = Runtime.choose(arguments.device, arguments.precision)
    bench = Bench(_SCAN_FRAMES, device=arguments.device, precision=arguments.precision)
    network = bench.predictor()
    model = bench.fitted(network)
    plain = PlainTFF(network.to(runtime.device), bench.settings, bench.masker.shape, 0.0)
    channels = bench.channels.to(runtime.device)
    spans = windows(bench.study[0], bench.settings.window, bench.settings.stride)

    @torch.no_grad()
    def baseline(spans: list[tuple[int, int]] = spans) -> None:
        torch.cat([plain.predict(channels[None, start:stop]) for start, stop in spans]).mean(dim=0).softmax(
            dim=0
        )

    def needed() -> float:
        return _flops(lambda: baseline(spans[:1])) * _SCAN_FRAMES / bench.settings.window

    product = partial(model.predict_proba, bench.study)
    return paired(product, baseline, repeats=arguments.repeats, runtime=runtime, flops=needed) | _setting(
        runtime
    )


def _flops(work: Any) -> float:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def _setting(runtime: Runtime) -> dict[str, str]:
    return {"device": runtime.device.type, "precision": "bf16" if runtime.bf16 else "fp32"}
