import errno
import os
import signal
from dataclasses import replace

import pytest
import torch

from boldkit.errors import TrainingError
from boldkit.training import Runtime, Schedule, loop, resumable, train
from tests.full_disk import full_disk
from tests.toy_objective import Toy

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")
SCHEDULE = Schedule(epochs=4, learning_rate=1e-3, warmup=0.2, final_rate=0.1, clip_norm=1.0)
CPU = Runtime(torch.device("cpu"))


def run(task, folder, schedule=SCHEDULE, devices=1):
    with resumable(folder):
        history = train(task, schedule, replace(CPU, devices=devices), seed=0)
    return task.module.state_dict(), history


def assert_same(result, expected, tolerance=0):
    torch.testing.assert_close(result, expected, rtol=100 * tolerance, atol=tolerance)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return run(Toy(dropout=0.3), tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize("at", [1, 3, 7, 12])
@pytest.mark.parametrize(("sent", "stop"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)])
def test_a_signal_saves_and_exits_and_the_run_resumes_where_it_was(tmp_path, undisturbed, sent, stop, at):
    handler = signal.getsignal(sent)
    with pytest.raises(stop) as stopped:
        run(Toy(dropout=0.3, at=at, signal=sent), tmp_path)
    assert stop is KeyboardInterrupt or stopped.value.code == 143
    assert signal.getsignal(sent) == handler
    task = Toy(dropout=0.3)
    assert_same(run(task, tmp_path), undisturbed)
    assert task.steps == 12 - at


def test_a_finished_training_is_not_repeated(tmp_path, undisturbed):
    run(Toy(dropout=0.3), tmp_path)
    task = Toy(dropout=0.3)
    assert_same(run(task, tmp_path), undisturbed)
    assert task.steps == 0


def test_patience_stops_training_and_the_best_weights_are_kept(tmp_path):
    task = Toy()
    _, history = run(task, tmp_path, Schedule(epochs=200, learning_rate=1e-2, patience=3))
    losses = [row["validation_loss"] for row in history]
    assert len(losses) == losses.index(min(losses)) + 1 + 3
    assert task.validate("cpu")["validation_loss"].item() == min(losses)


def test_a_loss_that_is_not_finite_stops_training_and_is_never_saved(tmp_path, undisturbed, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    with pytest.raises(TrainingError, match=r"toy: the loss \(error\) is not finite in epoch 2"):
        run(Toy(dropout=0.3, at=5), tmp_path)
    assert_same(run(Toy(dropout=0.3), tmp_path), undisturbed)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, undisturbed):
    with pytest.raises(SystemExit):
        run(Toy(dropout=0.3, at=2, signal=signal.SIGTERM), tmp_path)
    (checkpoint,) = tmp_path.iterdir()
    before = checkpoint.read_bytes()
    with full_disk(50_000), pytest.raises(OSError) as raised:
        run(Toy(dropout=0.3, at=2, signal=signal.SIGTERM), tmp_path)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(checkpoint))
    assert (list(tmp_path.iterdir()), checkpoint.read_bytes()) == ([checkpoint], before)
    assert_same(run(Toy(dropout=0.3), tmp_path), undisturbed)


def test_two_ranks_take_the_steps_of_one_process_with_the_doubled_batch(tmp_path):
    """Also across a SIGTERM, which reaches only the process that started them."""
    with pytest.raises(SystemExit):
        run(Toy(at=4, signal=signal.SIGTERM), tmp_path / "two", devices=2)
    assert (tmp_path / "two" / "training-0.pt").exists()
    assert_same(run(Toy(), tmp_path / "two", devices=2), run(Toy(), tmp_path / "one"), tolerance=1e-5)


def test_an_error_on_a_rank_arrives_as_itself(tmp_path):
    with pytest.raises(TrainingError, match="not finite in epoch 1"):
        run(Toy(at=1), tmp_path, devices=2)
