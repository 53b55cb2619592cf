"""Data-parallel training through Fabric: starting the ranks."""

import multiprocessing
import os
import pickle
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning_fabric.strategies import DDPStrategy
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from boldkit.errors import InputError, TrainingError
from boldkit.files import write_bytes
from boldkit.launcher import launched_rank
from boldkit.training.checkpoints import deferred_signals
from boldkit.training.runtime import Runtime


def make_fabric(runtime: Runtime) -> Fabric:
    accelerator = runtime.device.type
    if launched_rank() is not None:
        started = _Launched()
        # With --gpus-per-task, each task sees only its own GPU.
        rank_device = torch.device(accelerator)
        if accelerator == "cuda":
            rank_device = torch.device("cuda", started.local_rank() % torch.cuda.device_count())
        devices = [rank_device] * (started.local_rank() + 1)
        return Fabric(strategy=DDPStrategy(parallel_devices=devices, cluster_environment=started))
    # A lone task inside a SLURM job must not take the job's other tasks for its ranks.
    alone = LightningEnvironment()
    if runtime.devices > 1:
        return _Spawning(
            accelerator=accelerator, strategy="ddp_spawn", devices=runtime.devices, plugins=alone
        )
    index = runtime.device.index
    return Fabric(accelerator=accelerator, devices=1 if index is None else [index], plugins=alone)


class _Launched(LightningEnvironment):
    """The ranks of `torchrun` or of one `srun` step.

    Fabric's own detection goes by the job's name and by the size of the whole allocation.
    """

    def __init__(self) -> None:
        super().__init__()
        self._by_srun = int(os.environ.get("WORLD_SIZE", 1)) < 2 or "RANK" not in os.environ

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        nodes = os.environ.get("SLURM_STEP_NODELIST", "localhost")
        return os.environ.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        return int(os.environ.get("MASTER_PORT", 15_000 + (job * 101 + step) % 15_000))

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS" if self._by_srun else "WORLD_SIZE"])

    def global_rank(self) -> int:
        return launched_rank() or 0

    def local_rank(self) -> int:
        return int(os.environ.get("SLURM_LOCALID" if self._by_srun else "LOCAL_RANK", 0))

    def teardown(self) -> None:
        """The variables belong to the launcher, and the next training needs them too."""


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
