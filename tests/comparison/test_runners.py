"""Wherever the jobs run, and whatever is killed, the tables are those of an undisturbed serial run."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest.mock import patch

import cloudpickle
import pytest

import boldkit
from boldkit.comparison.resources import ONE_AT_A_TIME
from boldkit.comparison.runners import _in_thread, _slurm_parameters, runner

TABLES = ("scores", "differences", "predictions", "folds", "sites")
ARGUMENTS = {"target": "group", "models": ["stgcn", "tangent"], "folds": 2, "device": "cpu"}
ARGUMENTS["settings"] = {"stgcn": {"epochs": 12}}


def tables(folder):
    return {name: (folder / f"{name}.tsv").read_text() for name in TABLES}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.fixture(scope="module")
def serial(manifest, tmp_path_factory):
    out = tmp_path_factory.mktemp("serial")
    boldkit.compare(manifest, out=out, jobs=1, **ARGUMENTS)
    return tables(out)


def test_killing_a_parallel_run_loses_nothing(manifest, serial, tmp_path):
    psutil = pytest.importorskip("psutil")
    flags = "--target group --models stgcn,tangent --folds 2 --device cpu --set stgcn.epochs=12 --jobs 2"
    command = [sys.executable, "-m", "boldkit", "compare", manifest, "--out", tmp_path, *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: list(tmp_path.glob(".boldkit/jobs/*/outcome.json")))
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert not (tmp_path / "scores.tsv").exists()
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in workers))
    boldkit.compare(manifest, out=tmp_path, jobs=1, **ARGUMENTS)
    assert tables(tmp_path) == serial


@dataclass(frozen=True)
class Errand:
    fatal: bool
    estimator = None

    def __call__(self):
        if self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_job_that_kills_its_process_fails_alone(tmp_path):
    with runner(None, 2, {}, tmp_path) as run:
        ended = list(run([Errand(False), Errand(True), Errand(False)]))
    assert sorted((job.fatal, "killed" in (failure or "")) for job, failure in ended) == [
        (False, False),
        (False, False),
        (True, True),
    ]


def test_a_threaded_worker_unpickles_no_job_while_another_runs(tmp_path):
    class Unpacked:
        def __reduce__(self):
            return lambda: (tmp_path / "unpickled").touch() or Errand(False), ()

    with ThreadPoolExecutor(1) as other:
        with ONE_AT_A_TIME:
            waiting = other.submit(_in_thread, cloudpickle.dumps(Unpacked()))
            time.sleep(0.3)
            assert not (tmp_path / "unpickled").exists()
        assert waiting.result() is None
    assert (tmp_path / "unpickled").exists()


def test_a_dask_cluster_that_loses_a_worker(manifest, serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with (
        patch.dict(os.environ),  # Dask leaves thread limits in it, which later tests would inherit
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as background,
    ):
        processes = client.run(os.getpid)

        def kill_a_busy_worker():
            wait_for(lambda: list(tmp_path.glob(".boldkit/jobs/*/outcome.json")))
            busy = wait_for(lambda: [worker for worker, tasks in client.processing().items() if tasks])
            os.kill(processes[busy[0]], signal.SIGKILL)

        killed = background.submit(kill_a_busy_worker)
        boldkit.compare(manifest, out=tmp_path, scheduler=cluster.scheduler_address, **ARGUMENTS)
        killed.result()
    assert tables(tmp_path) == serial


def test_slurm_gets_one_array_of_the_unfinished_jobs(manifest, tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    stand_ins = {
        "sbatch": f"""cp "$1" {tmp_path}/script
            export SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7
            for task in $(seq 0 $(sed -n 's/.*--array=0-\\([0-9]*\\).*/\\1/p' "$1")); do
                (SLURM_ARRAY_TASK_ID=$task bash {tmp_path}/script
                    echo "7_$task|COMPLETED|here" >>{tmp_path}/ended) >/dev/null 2>&1 &
            done
            echo Submitted batch job 7""",
        "srun": 'shift 5; exec "$@"',
        "sacct": f"echo 'JobID|State|NodeList'; touch {tmp_path}/ended; cat {tmp_path}/ended",
        "scancel": "true",
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    options = {"target": "group", "folds": 2, "jobs": 1}
    boldkit.compare(manifest, models=["tangent"], out=tmp_path / "here", **options)
    boldkit.compare(manifest, models=["constant"], out=tmp_path / "there", **options)
    slurm = {"scheduler": "slurm", "settings": {"slurm": {"partition": "short"}}}
    boldkit.compare(manifest, models=["tangent"], out=tmp_path / "there", **options, **slurm)
    assert tables(tmp_path / "there") == tables(tmp_path / "here")
    assert "--partition=short" in (tmp_path / "script").read_text()
    assert "--array=0-1" in (tmp_path / "script").read_text()


def test_torch_is_imported_only_by_a_job_that_needs_it_and_then_on_the_jobs_threads(manifest):
    script = f"""
import os, sys, boldkit
from boldkit.comparison.resources import pinned

boldkit.compare({str(manifest)!r}, "group", ["tangent", "roi-svm"], folds=2, jobs=1)
print("torch" in sys.modules)
with pinned(1):
    import torch
    print(torch.get_num_threads())
print(torch.get_num_threads(), os.environ["OMP_NUM_THREADS"], "MKL_NUM_THREADS" in os.environ)
boldkit.compare({str(manifest)!r}, "group", ["tff-linear"], folds=2, jobs=1)
print("torch._dynamo" in sys.modules and not torch.accelerator.is_available())
"""
    environment = {name: value for name, value in os.environ.items() if name != "MKL_NUM_THREADS"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=environment | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == ["False", "1", "2", "2", "False", "False"], done.stderr


@pytest.mark.parametrize(
    ("limit", "minutes"), [(90, 90), ("12:00:00", 720), ("30:30", 31), ("2-12", 3600), ("1-00:05:00", 1445)]
)
def test_slurm_gets_minutes_and_one_limit_of_memory(limit, minutes):
    sent = _slurm_parameters({"time": limit, "mem_per_cpu": "2G"})
    assert sent["time"] == minutes and "mem" not in sent


def test_a_device_is_needed_only_where_the_jobs_run(manifest, monkeypatch):
    def submitted(*_):
        raise InterruptedError

    monkeypatch.setattr("boldkit.workflows.compare.runner", submitted)
    with pytest.raises(InterruptedError):
        boldkit.compare(manifest, "group", ["tff"], device="cuda:99", scheduler="slurm")
    for model in ("tff", "tangent"):
        with pytest.raises(boldkit.InputError, match="not available"):
            boldkit.compare(manifest, "group", [model], device="cuda:99")
