from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command


@command
def fetch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="development-fmri, abide or haxby.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to download into, for use as DATA.")],
    n_people: Annotated[
        int | None, typer.Option(metavar="N", help="Only this many. The default is all, or one for haxby.")
    ] = None,
    derivative: Annotated[
        str | None, typer.Option(metavar="KIND", help="For abide: func_preproc, or series such as rois_ho.")
    ] = None,
) -> None:
    """Download a public study through nilearn, and write its manifest."""
    from boldkit.readers import public

    print(f"Wrote {public.fetch(name, out, n_people=n_people, derivative=derivative)}")
