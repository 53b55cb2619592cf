from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command


@command
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle or a comparison.")]) -> None:
    """Draw the report of a bundle or a comparison again."""
    from boldkit.workflows.redraw import redraw_report

    print(f"Wrote {redraw_report(folder)}")
