"""This process's place among several that `torchrun` or `srun` started with one command."""

import os


def launched_rank() -> int | None:
    for rank, size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if rank in os.environ and int(os.environ.get(size, 1)) > 1:
            return int(os.environ[rank])
    return None
