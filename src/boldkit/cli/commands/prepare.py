from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions
from boldkit.cli.model_options import Overwrite


@command
def prepare(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="STUDY", help="The folder to write, for use as DATA.")],
    options: DataOptions,
    overwrite: Overwrite = False,
) -> None:
    """Build the memory-mapped study once, for reuse. Run it again to resume it or bring it up to date."""
    import boldkit.loading
    from boldkit.text import counted

    study = boldkit.loading.prepare(data, out, overwrite=overwrite, **options.arguments())
    print(f"Prepared {counted(len(study), 'scan')} in {out}")
