"""The command line: parse, call, print. Heavy imports happen inside the commands."""

import atexit
import errno
import gc
import io
import pkgutil
import sys
import warnings
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from boldkit.allocator import keep_freed_memory
from boldkit.cli import commands
from boldkit.cli.app import app
from boldkit.cli.commands.bids import as_command
from boldkit.errors import BoldkitWarning, InputError, TrainingError
from boldkit.terms import speaking_of_flags

for _command in pkgutil.iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{_command.name}")


def main(arguments: list[str] | None = None) -> None:
    keep_freed_memory()
    gc.set_threshold(50_000)  # or it walks the large libraries' objects again and again
    atexit.register(gc.freeze)  # and once more at exit, for a second
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may lie outside the locale's characters
    with warnings.catch_warnings(), speaking_of_flags():
        warnings.simplefilter("default", BoldkitWarning)
        warnings.showwarning = partial(_show_once, set())
        try:
            app(_spelled_out(sys.argv[1:] if arguments is None else arguments), prog_name="boldkit")
        except InputError as error:
            _fail(str(error), 2)
        except TrainingError as error:
            _fail(str(error), 1)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                _fail(f"{cause}. Free some disk space, then run the same command to resume.", 1)
            _fail(f"{cause}. Check the path and its permissions.", 2)


def _spelled_out(arguments: list[str]) -> list[str]:
    return as_command(
        arguments, [command.callback.__name__ for command in app.registered_commands if command.callback]
    )


def _show_once(shown: set[str], message: Warning | str, *_where: Any, **_more: Any) -> None:
    """Python's own record of what it has shown is lost whenever a library changes the filters."""
    if str(message) not in shown:
        shown.add(str(message))
        print(f"Warning: {message}", file=sys.stderr)


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
