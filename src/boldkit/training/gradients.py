"""Keeping ranks alike: one start, and one gradient.

An objective may back-propagate many times in a step, which torch's DDP wrapper does not allow for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn

_LARGE_SHARE = 0.005


class _Pass:
    is_last = False  # for the whole process, since an accelerator's hooks run on a thread of their own


def backward(output: Tensor, gradient: Tensor | None = None, last: bool = False) -> None:
    """Back-propagate from inside a mixed-precision region, which torch asks to leave first.

    During a step's `last` pass, ranks begin to sum the gradients that are finished.
    """
    _Pass.is_last = last
    with torch.autocast(output.device.type, enabled=False):
        output.backward(gradient)


@torch.no_grad()
def start_alike(module: nn.Module) -> None:
    """Closed-form starts round differently on different machines, and a component's sign may flip."""
    for tensor in (*module.parameters(), *module.buffers()):
        distributed.broadcast(first := tensor.contiguous(), 0)
        tensor.copy_(first)


@contextmanager
def summed_gradients(module: nn.Module, share: float) -> Iterator[None]:
    """Make each gradient that of the whole batch, of which this rank takes `share`.

    Large ones are sent while the layers before them still back-propagate, in one order on every rank.
    """
    parameters: list[Any] = [tensor for tensor in module.parameters() if tensor.requires_grad]
    least = _LARGE_SHARE * sum(tensor.numel() for tensor in parameters)
    waiting = [tensor for tensor in parameters if tensor.numel() >= least and tensor.is_contiguous()]
    small = [tensor for tensor in parameters if tensor.numel() < least or not tensor.is_contiguous()]
    finished, sent = set(), []

    def send(parameter: Any) -> None:
        if parameter.grad is not None:
            sent.append(distributed.all_reduce(parameter.grad.mul_(share), async_op=True))

    def accumulated(parameter: Tensor) -> None:
        if _Pass.is_last:
            finished.add(id(parameter))
            while waiting and id(waiting[-1]) in finished:
                send(waiting.pop())

    hooks = [tensor.register_post_accumulate_grad_hook(accumulated) for tensor in waiting]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
    while waiting:
        send(waiting.pop())
    if gradients := [tensor.grad for tensor in small if tensor.grad is not None]:
        distributed.all_reduce(total := torch.cat([tensor.flatten() for tensor in gradients]).mul_(share))
        for gradient, part in zip(
            gradients, total.split([tensor.numel() for tensor in gradients]), strict=True
        ):
            gradient.copy_(part.view(gradient.shape))
    for work in sent:
        work.wait()
