from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command


@command
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle, a comparison or an evaluation.")],
    figures: Annotated[
        str, typer.Option(metavar="FORMAT", help="svg or pdf, for the figures of scores.")
    ] = "svg",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where else to put a bundle's report.")
    ] = None,
) -> None:
    """Draw a finished folder's report again."""
    from boldkit.workflows.redraw import redraw_report

    print(f"Wrote {redraw_report(folder, figures, out)}")
