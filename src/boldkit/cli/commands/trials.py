from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions
from boldkit.cli.model_options import Overwrite


@command
def trials(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the estimates and a manifest.")],
    data_options: DataOptions,
    peak: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="When the modelled response peaks (5).")
    ] = None,
    lag: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Model nothing: average each event's frames, shifted by this."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write each trial's estimated response in the input's format, with a manifest."""
    from boldkit.workflows.trials import trials as run

    manifest = run(data, out, peak=peak, lag=lag, overwrite=overwrite, **data_options.arguments())
    print(f"Wrote an estimate for each trial. Their manifest is {manifest}")
