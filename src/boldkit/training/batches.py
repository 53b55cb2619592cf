"""Bringing batches to the device."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor


def on_device(load: Callable[[Any], Any], keys: Sequence[Any], device: torch.device) -> Iterator[Any]:
    """Load each key's batch. For an accelerator, the next is read and pinned while this one is used."""
    if device.type == "cpu" or not keys:
        yield from map(load, keys)
        return
    pinned = device.type == "cuda"

    def read(key: Any) -> Any:
        return apply_to_collection(load(key), Tensor, Tensor.pin_memory) if pinned else load(key)

    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(read, keys[0])
        for following in range(1, len(keys) + 1):
            batch = ahead.result()
            if following < len(keys):
                ahead = reader.submit(read, keys[following])
            yield apply_to_collection(batch, Tensor, lambda part: part.to(device, non_blocking=pinned))
