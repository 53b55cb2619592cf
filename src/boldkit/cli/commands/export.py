from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.model_options import Bundle, Overwrite


@command
def export(
    bundle: Bundle,
    out: Annotated[Path, typer.Option(metavar="DIR", help="An empty folder, all of which can be shared.")],
    licence: Annotated[
        str | None, typer.Option("--licence", "--license", metavar="NAME", help="Such as cc-by-4.0.")
    ] = None,
    scores: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="A comparison or an evaluation, for the card.")
    ] = None,
    allow_single: Annotated[
        bool, typer.Option("--allow-single", help="Accept a training set or a class that is one person.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a bundle that holds nothing of any one participant, with a model card."""
    from boldkit.report.card import REMAINS
    from boldkit.workflows.export import export

    export(bundle, out, licence=licence, scores=scores or (), allow_single=allow_single, overwrite=overwrite)
    print(REMAINS)
    print(f"The export is in {out}. Read its card, {out / 'README.md'}, before you share it.")
