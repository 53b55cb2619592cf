"""Bringing batches to the device."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

_READERS = 4


def on_device(load: Callable[[Any], Any], keys: Sequence[Any], device: torch.device) -> Iterator[Any]:
    """Load each key's batch. For an accelerator, the next few are read and pinned meanwhile."""
    if device.type == "cpu" or not keys:
        yield from map(load, keys)
        return
    pinned = device.type == "cuda"

    def read(key: Any) -> Any:
        return apply_to_collection(load(key), Tensor, Tensor.pin_memory) if pinned else load(key)

    with ThreadPoolExecutor(_READERS) as readers:
        ahead = deque(readers.submit(read, key) for key in keys[:_READERS])
        for following in range(_READERS, len(keys) + _READERS):
            batch = ahead.popleft().result()
            if following < len(keys):
                ahead.append(readers.submit(read, keys[following]))
            yield apply_to_collection(batch, Tensor, lambda part: part.to(device, non_blocking=pinned))
