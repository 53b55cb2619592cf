"""The threads and the GPU that a job gets. Torch takes seconds to import, so only what needs it does that."""

import getpass
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from boldkit.core.estimator import Estimator
from boldkit.models.controls import ScanBlind
from boldkit.models.linear_model import FeatureModel

# Thread limits, warning filters and torch's generator belong to the whole process. Importing for a job takes
# this too: loading a library while threadpoolctl lists them in another thread is a deadlock.
ONE_AT_A_TIME = threading.RLock()
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


@contextmanager
def pinned(threads: int) -> Iterator[None]:
    """Sums round differently on other numbers of threads, so a job takes the same number wherever it runs."""
    given = {name: os.environ[name] for name in _THREAD_VARIABLES if name in os.environ}
    if torch := sys.modules.get("torch"):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
    else:
        counts = [int(value) for value in given.values() if value.isdecimal() and int(value)]
        before = counts[-1] if counts else cpu_count(only_physical_cores=True)
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))  # in case the job imports it
    try:
        with threadpool_limits(threads):
            yield
    finally:
        for name in _THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(given)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(before)


@contextmanager
def own_gpu(model: Estimator) -> Iterator[None]:
    """The jobs on a machine number themselves by the locks that they hold, and so spread over its GPUs."""
    if _is_plainly_on_cpu(model) or (gpus := gpu_count()) < 2:
        yield
        return
    import torch

    for seat in count():
        lock = FileLock(
            Path(tempfile.gettempdir(), f"boldkit-{getpass.getuser()}-seat-{seat}"), blocking=False
        )
        with suppress(Timeout):
            lock.acquire()
            break
    try:
        with torch.cuda.device(seat % gpus):
            yield
    finally:
        lock.release()


def _is_plainly_on_cpu(model: Estimator) -> bool:
    asks_for_gpu = str(getattr(model, "device", "cpu")).startswith("cuda")
    return "torch" not in sys.modules and isinstance(model, FeatureModel | ScanBlind) and not asks_for_gpu
