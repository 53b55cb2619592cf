"""Data-parallel training through Fabric: starting the ranks, and summing over them."""

import os
from collections.abc import Sequence

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import Tensor

from boldkit.launcher import launched_rank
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
        return Fabric(accelerator=accelerator, strategy="ddp_spawn", devices=runtime.devices, plugins=alone)
    index = runtime.device.index
    return Fabric(accelerator=accelerator, devices=1 if index is None else [index], plugins=alone)


def sum_over_ranks(fabric: Fabric, values: Tensor) -> Tensor:
    return values if fabric.world_size == 1 else fabric.strategy.all_reduce(values, reduce_op="sum")


def combine_gradients(fabric: Fabric, parameters: Sequence[Tensor], share: float) -> None:
    """Make each gradient that of the whole batch, of which this rank took `share`.

    A task may back-propagate many times in a step, which torch's DDP wrapper does not allow for.
    """
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    total = sum_over_ranks(fabric, torch.cat([gradient.flatten() for gradient in gradients]).mul_(share))
    for gradient, part in zip(gradients, total.split([item.numel() for item in gradients]), strict=True):
        gradient.copy_(part.view(gradient.shape))
