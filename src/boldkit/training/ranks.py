"""Data-parallel training through Fabric: starting the ranks, and summing over them."""

import multiprocessing
import os
import pickle
import signal
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from boldkit.errors import InputError, TrainingError
from boldkit.files import write_bytes
from boldkit.launcher import launched_rank
from boldkit.training.checkpoints import deferred_signals
from boldkit.training.runtime import Runtime


def make_fabric(runtime: Runtime) -> Fabric:
    accelerator = runtime.device.type
    if launched_rank() is not None:
        world = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_STEP_NUM_TASKS"])
        local = int(os.environ.get("LOCAL_WORLD_SIZE") or world // int(os.environ["SLURM_STEP_NUM_NODES"]))
        return Fabric(accelerator=accelerator, strategy="ddp", devices=local, num_nodes=world // local)
    # A lone task inside a SLURM job must not take the job's other tasks for its ranks.
    alone = LightningEnvironment()
    if runtime.devices > 1:
        return _Spawning(
            accelerator=accelerator, strategy="ddp_spawn", devices=runtime.devices, plugins=alone
        )
    index = runtime.device.index
    return Fabric(accelerator=accelerator, devices=1 if index is None else [index], plugins=alone)


class _Spawning(Fabric):
    """Ranks that end as one process would: with its result, its error, or the signal that stopped it.

    The job and its result travel in files. Fabric refuses frozen dataclasses as arguments, and reads its
    pipe only once the ranks end, so that a large result would block them.
    """

    def launch(self, function: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        others = set(multiprocessing.active_children())

        def stop_ranks() -> None:
            for rank in set(multiprocessing.active_children()) - others:
                rank.terminate()

        with tempfile.TemporaryDirectory(prefix="boldkit-") as name:
            folder, crash = Path(name), None
            write_bytes(folder / "job", pickle.dumps((function, args)))
            with deferred_signals(True, stop_ranks) as received:
                try:
                    super().launch(_run_rank, folder)  # type: ignore[arg-type]
                except (ProcessExitedException, ProcessRaisedException) as error:
                    crash = error
            outcomes = [pickle.loads(file.read_bytes()) for file in sorted(folder.glob("rank-*"))]
        if received:
            raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        if isinstance(crash, ProcessExitedException):
            raise TrainingError(f"A rank was lost ({crash}). Run the same command to resume.") from crash
        if crash:
            raise crash
        return outcomes[0]


def _run_rank(fabric: Fabric, folder: Path) -> None:
    function, args = pickle.loads((folder / "job").read_bytes())
    try:
        outcome = function(fabric, *args)
    except (InputError, TrainingError, OSError, KeyboardInterrupt, SystemExit) as error:
        outcome = error
    if fabric.is_global_zero or isinstance(outcome, BaseException):
        write_bytes(folder / f"rank-{fabric.global_rank}", pickle.dumps(outcome))


def sum_over_ranks(fabric: Fabric, values: Tensor) -> Tensor:
    return values if fabric.world_size == 1 else fabric.strategy.all_reduce(values, reduce_op="sum")


def combine_gradients(fabric: Fabric, parameters: Sequence[Tensor], share: float) -> None:
    """Make each gradient that of the whole batch, of which this rank took `share`.

    An objective may back-propagate many times in a step, which torch's DDP wrapper does not allow for.
    """
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    total = sum_over_ranks(fabric, torch.cat([gradient.flatten() for gradient in gradients]).mul_(share))
    for gradient, part in zip(gradients, total.split([item.numel() for item in gradients]), strict=True):
        gradient.copy_(part.view(gradient.shape))
