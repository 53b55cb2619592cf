from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions
from boldkit.cli.model_options import Bundle, DeviceOptions, Overwrite


@command
def states(
    bundle: Bundle,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables, maps and report.")],
    data_options: DataOptions,
    hardware: DeviceOptions,  # taken like any command's, though states are always inferred on the CPU
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="Test the states' statistics by this.")
    ] = None,
    groups: Annotated[str | None, typer.Option(metavar="COL", help="What that test keeps whole.")] = None,
    events: Annotated[
        str | None, typer.Option(metavar="COL", help="The events' column, if not trial_type.")
    ] = None,
    lag: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="Shift events by this much. By default the response is modelled."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the permutations.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Give each frame's brain state, and each scan's occupancy, dwell times and transitions."""
    from boldkit.workflows.states import states as run

    chosen = {"target": target, "groups": groups, "events": events, "lag": lag, "seed": seed}
    found = run(bundle, data, out, overwrite=overwrite, **chosen, **data_options.arguments())  # type: ignore[arg-type]
    print(
        f"Wrote the states of {len(found.frames):,} frames to {out / 'states.tsv'}, and {out / 'report.html'}"
    )
