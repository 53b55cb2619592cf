"""Running jobs here, in other processes, on a Dask cluster or on SLURM.

Each runner yields every job as it ends, with why it failed or None. Jobs leave their outcomes in the output
folder, which other machines must therefore share.
"""

from __future__ import annotations

import math
import os
import re
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import cloudpickle
from joblib import Parallel, delayed

from boldkit.allocator import keep_freed_memory
from boldkit.comparison.resources import ONE_AT_A_TIME, own_gpu
from boldkit.errors import InputError
from boldkit.progress import console
from boldkit.terms import in_callers_terms

if TYPE_CHECKING:
    from boldkit.comparison.jobs import Job

Ended = Iterator[tuple["Job", str | None]]
_KILLED = "Its process was killed, most often for lack of memory. Lower --jobs, or raise --voxel-size."
_CONNECT_SECONDS, _MOST_REQUEUES = 10, 10
_USERS_OWN = re.compile(r"SBATCH_|SLURM_(CONF|CLUSTERS|ACCOUNT|JWT)")
_SLURM_DEFAULTS = {"job_name": "boldkit", "time": 240, "mem": "8G"}


class Runner(Protocol):
    def __call__(self, jobs: Sequence[Job]) -> Ended: ...


@contextmanager
def runner(scheduler: str | None, processes: int, slurm: Mapping[str, Any], logs: Path) -> Iterator[Runner]:
    if slurm and scheduler != "slurm":
        raise InputError("There are slurm settings, but no --scheduler slurm. Add it, or drop them.")
    with ExitStack() as stack:
        if scheduler is None:
            yield partial(_locally, processes=processes)
        elif scheduler == "slurm":
            yield partial(_on_slurm, executor=_slurm_executor(slurm, logs))
        else:
            yield partial(_on_dask, client=stack.enter_context(_dask_client(scheduler)))


def _locally(jobs: Sequence[Job], processes: int) -> Ended:
    if min(processes, len(jobs)) <= 1:
        yield from ((job, job()) for job in jobs)
        return
    waiting = dict(enumerate(jobs))

    def attempt(places: Sequence[int]) -> Ended:
        workers = Parallel(
            min(processes, len(jobs)),
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,
            initializer=_end_with,
            initargs=(os.getpid(),),
        )
        for place, failure in workers(delayed(_numbered)(place, jobs[place]) for place in places):
            yield waiting.pop(place), failure

    try:
        yield from attempt(list(waiting))
    except BrokenProcessPool:
        # One death ends the whole pool. Alone, each job has all the memory, and can take no other with it.
        console.print("A process was killed. The remaining jobs run one at a time.")
        for place in list(waiting):
            try:
                yield from attempt([place])
            except BrokenProcessPool:
                yield waiting.pop(place), in_callers_terms(_KILLED)


def _numbered(place: int, job: Job) -> tuple[int, str | None]:
    return place, _in_worker(job)


def _end_with(parent: int) -> None:
    """The workers of a killed command save their training and end, so as not to race with its resumption."""

    def watch() -> None:
        while True:
            if os.getppid() != parent:
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.2)

    if os.name == "posix":  # on Windows an orphan keeps its parent's number
        threading.Thread(target=watch, daemon=True).start()


def _in_worker(job: Job) -> str | None:
    """Run a job without progress bars, which would draw over those of other workers."""
    keep_freed_memory()
    before, console.quiet = console.quiet, True
    try:
        with own_gpu(job.estimator):
            return job()
    finally:
        console.quiet = before


class _Requeued:
    """When its time runs out, submitit queues again what has a `checkpoint`. The job resumes from its own."""

    def __call__(self, job: Job) -> str | None:
        return _in_worker(job)

    def checkpoint(self, job: Job) -> Any:
        return _extra("submitit").helpers.DelayedSubmission(self, job)


def _dask_client(address: str) -> Any:
    try:
        return _extra("distributed").Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that `dask scheduler` "
            "printed, such as tcp://HOST:8786, or give slurm."
        ) from error


def _in_thread(pickled: bytes) -> str | None:
    """Left to itself, Dask would unpickle a job, and so import its model, while another job runs."""
    with ONE_AT_A_TIME:
        return _in_worker(cloudpickle.loads(pickled))


def _on_dask(jobs: Sequence[Job], client: Any) -> Ended:
    distributed = _extra("distributed")
    if jobs and not client.nthreads():
        console.print("The Dask cluster has no workers yet. Waiting for some.")
    futures = {
        client.submit(partial(_in_thread, cloudpickle.dumps(job)), key=f"boldkit-{uuid.uuid4().hex}"): job
        for job in jobs
    }
    for future in distributed.as_completed(futures, loop=client.loop):
        try:
            yield futures[future], future.result()
        except distributed.KilledWorker:
            yield futures[future], in_callers_terms(_KILLED)
        except Exception as error:
            yield futures[future], f"The cluster could not run it ({type(error).__name__}: {error})."


def _slurm_parameters(settings: Mapping[str, Any]) -> dict[str, Any]:
    parameters = {**_SLURM_DEFAULTS, **settings}
    named = {*settings, *settings.get("additional_parameters", ())}
    if "mem" not in settings and any(re.match("mem[_-]per", key) for key in named):  # SLURM takes only one
        del parameters["mem"]
    return parameters | {"time": _minutes(parameters["time"])}


def _minutes(limit: Any) -> int:
    """Of a time in any of SLURM's forms. submitit computes with it when it requeues a job."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", str(limit))):
        raise InputError(f"slurm.time is {limit!r}. Give minutes, or a time such as 12:00:00 or 2-00:00:00.")
    days, *parts = found.groups()
    has_hours = days or parts[2]
    lengths = (60, 1, 1 / 60) if has_hours else (1, 1 / 60, 0)
    minutes = sum(int(part or 0) * length for part, length in zip(parts, lengths, strict=True))
    return math.ceil(round(1440 * int(days or 0) + minutes, 6))


def _slurm_executor(settings: Mapping[str, Any], logs: Path) -> Any:
    try:
        executor = _extra("submitit").SlurmExecutor(logs, max_num_timeout=_MOST_REQUEUES)
        executor.update_parameters(**_slurm_parameters(settings))
    except RuntimeError as error:
        raise InputError(f"SLURM was not found ({error}). Run this on the cluster, or use --jobs.") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"A slurm setting is not one of submitit's. {error}") from error
    return executor


def _on_slurm(jobs: Sequence[Job], executor: Any) -> Ended:
    if not jobs:
        return
    submitit = _extra("submitit")
    executor.update_parameters(**{"cpus_per_task": jobs[0].threads, **executor.parameters})
    try:
        chosen = {name: value for name, value in os.environ.items() if _USERS_OWN.match(name)}
        with submitit.helpers.clean_env():  # a job that submits jobs would hand them its own size
            os.environ.update(chosen)
            waiting = dict(zip(executor.map_array(_Requeued(), jobs), jobs, strict=True))
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"SLURM refused the jobs ({error}). Mend the slurm settings.") from error
    try:
        for task in submitit.helpers.as_completed(list(waiting), poll_frequency=1):
            job = waiting.pop(task)
            if not job.is_done and task.exception() is not None:
                yield job, f"SLURM job {task.job_id} did not finish. See {task.paths.stderr}."
            else:
                yield job, None if job.is_done else task.result()
    finally:
        for task in waiting:
            task.cancel(check=False)


def _extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"--scheduler needs {module}. Run: pip install 'boldkit[cluster]'") from error
