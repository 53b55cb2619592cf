"""Telling how training goes: a bar on a terminal, plain lines elsewhere, and TensorBoard on request."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path

from boldkit.errors import InputError
from boldkit.files import PathLike
from boldkit.progress import console, progress_bar

_MOST_LINES = 10
BOARD: ContextVar[Path | None] = ContextVar("tensorboard", default=None)

Log = Callable[[dict[str, float]], None]


def check_tensorboard(folder: PathLike | None) -> None:
    if folder is not None and find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs that package. Install boldkit's `tensorboard` extra.")


@contextmanager
def logged_to(folder: PathLike | None) -> Iterator[None]:
    """Write the losses of every training inside this block to a folder that TensorBoard reads."""
    token = BOARD.set(None if folder is None else Path(folder))
    try:
        yield
    finally:
        BOARD.reset(token)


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
