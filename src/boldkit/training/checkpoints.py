"""Saving training while it runs, and the signals that ask for that now."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from boldkit.core.keeping import next_checkpoint
from boldkit.errors import warn
from boldkit.files import atomic
from boldkit.launcher import launched_rank


def checkpointed(compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The tensors and numbers of a long step that is no training, which a resumed run then skips."""
    if (found := load_checkpoint(path := next_checkpoint())) is None:
        found = {"result": compute(), "generator": torch.get_rng_state()}
        if path and not launched_rank():
            save_checkpoint(path, found)
    torch.set_rng_state(found["generator"])
    return dict(found["result"])


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            # torch hides a full disk behind its own failure to close the archive.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load_checkpoint(path: Path | None) -> dict[str, Any] | None:
    if path is None or not path.exists():
        return None
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (EOFError, RuntimeError, OSError, UnpicklingError):
        warn(f"The checkpoint {path} is damaged, so that training starts again.")
        return None


@contextmanager
def deferred_signals(enabled: bool, notify: Callable[[], None] = lambda: None) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the step can end and be saved. A second Ctrl-C acts at once."""
    received: list[int] = []
    if not enabled or threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        notify()

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
