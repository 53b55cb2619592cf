"""Progress bars, on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 20

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Callable[[str], None]]:
    """Yield a function that advances the bar by one and shows a short remark beside it."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=total, completed=done, remark="")
        yield lambda remark: bar.update(task, advance=1, remark=remark)


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """A log has no bar, and gets a line now and then."""
    said = time.monotonic()
    with progress_bar(title, total) as advance:
        for count, item in enumerate(items, start=1):
            yield item
            advance("")
            if not console.is_terminal and time.monotonic() - said > _SECONDS_BETWEEN_LINES:
                console.print(f"{title}: {count} of {total}")
                said = time.monotonic()
