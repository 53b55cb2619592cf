"""Telling how training goes: a bar on a terminal, plain lines elsewhere, and TensorBoard on request."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from boldkit.progress import console, progress_bar

_MOST_LINES = 10

Log = Callable[[dict[str, float]], None]


@contextmanager
def epoch_log(name: str, epochs: int, done: int, board: Path | None, speaks: bool) -> Iterator[Log]:
    """Yield a function that takes each epoch's row of the history."""
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar(name, epochs, done))
        writer = None
        if board is not None and speaks:
            from torch.utils.tensorboard import SummaryWriter

            writer = stack.enter_context(SummaryWriter(str(board)))

        def log(row: dict[str, float]) -> None:
            epoch = int(row["epoch"])
            totals = ", ".join(
                f"{key.replace('_', ' ')} {row[key]:.4g}" for key in row if key.endswith("loss")
            )
            advance(totals)
            is_due = epoch == epochs or (epoch - 1) % math.ceil(epochs / _MOST_LINES) == 0
            if speaks and is_due and not console.is_terminal:
                console.print(f"{name}: epoch {epoch} of {epochs}, {totals}")
            for key in row.keys() - {"epoch"} if writer else ():
                writer.add_scalar(f"{name}/{key}", row[key], epoch)  # type: ignore[union-attr]

        yield log
