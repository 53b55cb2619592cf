from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions
from boldkit.cli.model_options import Bundle, DeviceOptions, Overwrite


@command
def forecast(
    bundle: Bundle,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    data_options: DataOptions,
    hardware: DeviceOptions,  # taken like any command's, though forecasts always run on the CPU
    images: Annotated[bool, typer.Option("--images", help="Also write the forecasts as NIfTI.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Forecast each frame from earlier ones with DMFA, beside linear and trivial forecasts."""
    from boldkit.report.forecast import verdict
    from boldkit.workflows.forecast import forecast as run

    result = run(bundle, data, out, images=images, overwrite=overwrite, **data_options.arguments())
    print(*verdict(result), sep="\n")
    print(result.summary.to_string(index=False, float_format="{:.4g}".format))
    print(f"Wrote {out / 'forecast.tsv'} and {out / 'report.html'}")
