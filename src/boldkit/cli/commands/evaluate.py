from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions, OtherPeople, Reference, TargetOptions
from boldkit.cli.model_options import Bundle, DeviceOptions, Overwrite


@command
def evaluate(
    bundle: Bundle,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables and the report.")],
    data_options: DataOptions,
    hardware: DeviceOptions,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="The labels, if not named as the model's were.")
    ] = None,
    groups: Annotated[str | None, typer.Option(metavar="COL", help="What the intervals resample.")] = None,
    subgroups: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Also score within these.")
    ] = None,
    allow_seen: Annotated[bool, typer.Option("--allow-seen", help="Accept people seen in training.")] = False,
    other_people: OtherPeople = False,
    reference: Reference = None,
    seed: Annotated[int, typer.Option(help="Seeds the resamples.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Score a finished model on another cohort, with intervals and a report."""
    from boldkit.report.evaluation import verdict
    from boldkit.report.findings import Findings
    from boldkit.workflows.evaluate import evaluate

    found = evaluate(
        bundle,
        data,
        out,
        target=TargetOptions(target).arguments()["target"],
        groups=groups,
        subgroups=",".join(subgroups or []) or None,
        reference=reference,
        allow_seen=allow_seen,
        other_people=other_people,
        seed=seed,
        device=hardware.device,
        precision=hardware.precision,
        overwrite=overwrite,
        **data_options.arguments(),
    )
    print(
        *verdict(Findings(found.summary | {"cautions": []})), f"The report is {out / 'report.html'}", sep="\n"
    )
