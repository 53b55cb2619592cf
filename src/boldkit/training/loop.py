"""The training loop. Every random draw follows from the seed, the epoch and the step, so that a resumed
run repeats an undisturbed one."""

import math
import signal
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from boldkit.core.keeping import BOARD, next_checkpoint
from boldkit.core.summary import History
from boldkit.errors import TrainingError
from boldkit.launcher import launched_rank
from boldkit.progress import console
from boldkit.training.batches import on_device
from boldkit.training.checkpoints import deferred_signals, load_checkpoint, save_checkpoint
from boldkit.training.gradients import start_alike, summed_gradients
from boldkit.training.logs import Log, epoch_log
from boldkit.training.objective import Objective, Schedule
from boldkit.training.runtime import Runtime, reseed, seeded

if TYPE_CHECKING:
    from lightning_fabric import Fabric

CHECKPOINT_SECONDS = 30
# Reading a loss waits for an accelerator, and agreeing to stop waits for every rank.
_STEPS_BETWEEN_WAITS = 16


def train(objective: Objective, schedule: Schedule, runtime: Runtime, seed: int) -> History:
    """Train `objective.module` in place. It ends on the CPU, in evaluation mode, with its best weights."""
    checkpoint = next_checkpoint()
    saved = load_checkpoint(checkpoint)
    if saved is None or "history" not in saved:
        from boldkit.training.ranks import make_fabric  # slow to import, and linear models never train

        fabric = make_fabric(runtime)
        saved = fabric.launch(_train_on_rank, objective, schedule, runtime, seed, checkpoint, BOARD.get())  # type: ignore[arg-type]
    assert saved is not None
    objective.module.cpu().eval().zero_grad()
    objective.module.load_state_dict(saved["weights"])
    return list(saved["history"])


def _train_on_rank(
    fabric: "Fabric",
    objective: Objective,
    schedule: Schedule,
    runtime: Runtime,
    seed: int,
    checkpoint: Path | None,
    board: Path | None,
) -> dict[str, Any]:
    with seeded(seed), deferred_signals(checkpoint is not None) as signals:
        result = Loop(fabric, objective, schedule, runtime, seed, checkpoint, signals).run(board)
    if signals:
        _stop(signals[0])
    return result


@dataclass
class _Position:
    epoch: int = 0
    step: int = 0
    totals: dict[str, Tensor] = field(default_factory=dict)
    history: History = field(default_factory=list)
    best_loss: float = math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None


class Loop:
    def __init__(
        self,
        fabric: "Fabric",
        objective: Objective,
        schedule: Schedule,
        runtime: Runtime,
        seed: int,
        checkpoint: Path | None = None,
        signals: Sequence[int] = (),
    ) -> None:
        self.fabric, self.objective, self.schedule, self.seed = fabric, objective, schedule, seed
        self.checkpoint, self.signals = checkpoint, signals
        self.runtime = Runtime(fabric.device, runtime.bf16 and objective.mixed_precision)
        objective.module.to(fabric.device)
        if fabric.world_size > 1:
            start_alike(objective.module)
        objective.begin()
        self.optimizer = objective.optimizer(schedule)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.at = _Position()
        self.saved_at = time.monotonic()
        if saved := load_checkpoint(checkpoint):
            objective.module.load_state_dict(saved["weights"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.at = _Position(**saved["position"])

    def run(self, board: Path | None = None) -> dict[str, Any]:
        name, speaks = self.objective.name, self.fabric.is_global_zero
        with epoch_log(name, self.schedule.epochs, self.at.epoch, board, speaks) as log:
            while self.at.epoch < self.schedule.epochs and not self._out_of_patience():
                self._epoch(log)
        result = {"weights": self.at.best_weights or self._weights(), "history": self.at.history}
        if self.checkpoint and self.fabric.is_global_zero:
            save_checkpoint(self.checkpoint, result)
        return result

    def step(self, batch: Any, progress: float, share: float = 1.0) -> dict[str, Tensor]:
        """One update, from this rank's `share` of a batch. Nothing here waits for the device."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * self.schedule.rate_factor(progress)
        self.optimizer.zero_grad()
        alone = self.fabric.world_size == 1
        with (
            nullcontext() if alone else summed_gradients(self.objective.module, share),
            self.runtime.autocast(),
        ):
            terms = self.objective.step(batch, progress)
        if self.schedule.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.objective.module.parameters(), self.schedule.clip_norm)
        self.optimizer.step()
        values = torch.stack([term.detach().float() for term in terms.values()]) * share
        values = values if alone else self.fabric.strategy.all_reduce(values, reduce_op="sum")
        return dict(zip(terms, values, strict=True))

    def _epoch(self, log: Log) -> None:
        at, rank, world = self.at, self.fabric.global_rank, self.fabric.world_size
        plan = self.objective.plan(np.random.default_rng([self.seed, at.epoch]))
        remaining = plan[at.step :]
        # A rank left without keys repeats one at no weight, so that all ranks stay in step.
        rank_batches = [keys[rank::world] if len(keys) > rank else keys[:1] for keys in remaining]
        patient = world > 1 or self.runtime.device.type != "cpu"
        self.objective.module.train()
        for keys, batch in zip(
            remaining, on_device(self.objective.load, rank_batches, self.runtime.device), strict=True
        ):
            self._reseed(rank)
            progress = (at.epoch + (at.step + 0.5) / len(plan)) / self.schedule.epochs
            for name, value in self.step(batch, progress, len(keys[rank::world]) / len(keys)).items():
                at.totals[name] = at.totals.get(name, 0) + value
            at.step += 1
            if not patient or at.step % _STEPS_BETWEEN_WAITS == 0 or at.step == len(plan):
                self._check_finite({name: total.item() for name, total in at.totals.items()})
                self._save_if_due()
        terms = {name: total.item() / len(plan) for name, total in at.totals.items()}
        row = {"epoch": at.epoch + 1, "loss": sum(terms.values()), **terms, **self._validate()}
        at.history.append(row)
        at.epoch, at.step, at.totals = at.epoch + 1, 0, {}
        if row.get("validation_loss", math.inf) < at.best_loss:
            at.best_loss, at.best_epoch, at.best_weights = row["validation_loss"], at.epoch, self._weights()
        log(row)

    def _validate(self) -> dict[str, float]:
        self.objective.module.eval()
        self._reseed(0)
        with torch.no_grad(), self.runtime.autocast():
            scores = {
                name: float(value) for name, value in self.objective.validate(self.runtime.device).items()
            }
        scores = self.fabric.broadcast(scores)
        self._check_finite(scores)
        return scores

    def _reseed(self, rank: int) -> None:
        sequence = np.random.SeedSequence([self.seed, self.at.epoch, self.at.step, rank])
        reseed(int(sequence.generate_state(1)[0]), self.runtime.device.type != "cpu")

    def _out_of_patience(self) -> bool:
        patience = self.schedule.patience
        return bool(patience and self.at.best_weights and self.at.epoch - self.at.best_epoch >= patience)

    def _check_finite(self, values: dict[str, float]) -> None:
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise TrainingError(
                f"{self.objective.name}: the loss ({', '.join(broken)}) is not finite in epoch "
                f"{self.at.epoch + 1}. Lower the learning rate with --set, or try --precision fp32."
            )

    def _weights(self) -> dict[str, Tensor]:
        return {
            name: value.to("cpu", copy=True) for name, value in self.objective.module.state_dict().items()
        }

    def _save_if_due(self) -> None:
        if self.checkpoint is None:
            return
        stop = self.signals[0] if self.signals else 0
        if self.fabric.world_size > 1:
            stop = int(
                self.fabric.strategy.all_reduce(
                    torch.tensor(stop, device=self.fabric.device), reduce_op="max"
                )
            )
        if self.fabric.is_global_zero and (stop or time.monotonic() - self.saved_at > CHECKPOINT_SECONDS):
            state = {
                "weights": self.objective.module.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                "position": vars(self.at),
            }
            save_checkpoint(self.checkpoint, state)
            self.saved_at = time.monotonic()
        if stop:
            self.fabric.barrier()
            _stop(stop)


def _stop(number: int) -> None:
    if not launched_rank():
        console.print("Training is saved. Run the same command to resume.")
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
