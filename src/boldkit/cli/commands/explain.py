from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions
from boldkit.cli.model_options import Bundle, DeviceOptions, Overwrite


@command
def explain(
    bundle: Bundle,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the map, its table and a report.")],
    data_options: DataOptions,
    hardware: DeviceOptions,
    atlas: Annotated[Path | None, typer.Option(metavar="IMG", help="The regions of regions.tsv.")] = None,
    other_people: Annotated[
        bool,
        typer.Option("--other-people", help="IDs that the model was also trained on are other people here."),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Show where in the brain the predictions come from, and whether from anatomy or activity."""
    from boldkit.report.explanation import reliance_sentences
    from boldkit.workflows.explain import explain

    where = {"device": hardware.device, "precision": hardware.precision}
    found = explain(
        bundle,
        data,
        out,
        atlas=atlas,
        other_people=other_people,
        overwrite=overwrite,
        **where,
        **data_options.arguments(),
    )
    if found.reliance is not None:
        for sentence in reliance_sentences(found.reliance.to_dict("records")):
            print(sentence)
    if found.image is None:
        print("Region series have no place in the brain. For an image, give their --atlas.")
    print(f"Wrote {'' if found.image is None else 'the maps, '}regions.tsv and report.html to {out}")
