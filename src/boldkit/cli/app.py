"""The Typer application, and commands that take whole groups of flags."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Annotated, Any

import typer

import boldkit

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"boldkit {boldkit.__version__}")
        raise typer.Exit


@app.callback()
def _boldkit(
    version: Annotated[
        bool, typer.Option("--version", "-v", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn from fMRI: from preprocessed scans to models, comparisons and reports. Try `boldkit demo`."""


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a command. A parameter whose type is a dataclass stands for a flag for each of its fields."""
    groups: dict[str, Any] = {}
    flags: list[inspect.Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flags += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            flags.append(parameter)

    @functools.wraps(function)
    def run(**values: Any) -> None:
        built = {
            name: group(**{flag: values.pop(flag) for flag in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        function(**values, **built)

    signature = inspect.Signature([flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    app.command()(run)
    return function
