"""Where any training inside a block keeps its checkpoints and logs, however deep in a model it happens."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from boldkit.errors import InputError
from boldkit.files import PathLike

BOARD: ContextVar[Path | None] = ContextVar("tensorboard", default=None)
_PATHS: ContextVar[Iterator[Path] | None] = ContextVar("checkpoints", default=None)


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """Checkpoint every training inside this block, and resume those found.

    Trainings are told apart by their order, so `folder` must belong to one set of data and settings.
    """
    token = _PATHS.set(folder / f"training-{number}.pt" for number in count())
    try:
        yield
    finally:
        _PATHS.reset(token)


def next_checkpoint() -> Path | None:
    paths = _PATHS.get()
    return None if paths is None else next(paths)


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
