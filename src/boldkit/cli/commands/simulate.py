from pathlib import Path
from typing import Annotated, Any

import typer

from boldkit.cli.app import command
from boldkit.cli.model_options import Overwrite
from boldkit.errors import InputError


def _flag(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, show_default=False)


@command
def simulate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    design: Annotated[str, typer.Option(help="cohort, task, or the DMFA paper's sources.")] = "cohort",
    people: Annotated[int | None, _flag("How many people (40; task: 8; sources: 1).")] = None,
    frames: Annotated[int | None, _flag("Frames in a scan (120; sources: 150).")] = None,
    voxel_size: Annotated[float | None, _flag("In mm (8; sources: 3).")] = None,
    effect: Annotated[str | None, _flag("coupling (the default), lead, amplitude, anatomy or none.")] = None,
    effect_size: Annotated[float | None, _flag("A multiple of the usual size (1).")] = None,
    target: Annotated[str | None, _flag("What the effect depends on: group (the default) or age.")] = None,
    sites: Annotated[int | None, _flag("How many sites (2).")] = None,
    runs: Annotated[int | None, _flag("Scans for each person (1; task: 4).")] = None,
    series: Annotated[bool | None, _flag("Write region series in place of images.", "--series")] = None,
    surface: Annotated[str | None, _flag("Write surface data: cifti or gifti.")] = None,
    conditions: Annotated[int | None, _flag("For task: how many conditions (3).")] = None,
    trials: Annotated[int | None, _flag("For task: trials of each condition in a run (12).")] = None,
    spacing: Annotated[float | None, _flag("For task: mean seconds from one trial to the next (4).")] = None,
    peak: Annotated[float | None, _flag("For task: seconds until the response peaks (5).")] = None,
    own_share: Annotated[
        float | None, _flag("For task: how much of a pattern is one person's (0.5).")
    ] = None,
    signal_to_noise: Annotated[float | None, _flag("For sources: a ratio of deviations (20).")] = None,
    seed: Annotated[int, typer.Option(help="Seed of every random draw.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write a simulated study as BIDS derivatives, with a manifest and its ground truth."""
    shared = {"n_people": people, "voxel_size": voxel_size, "seed": seed}
    sized = {"effect_size": effect_size, "n_runs": runs, "series": series}
    cohort = {"effect": effect, "target": target, "n_sites": sites, "surface": surface}
    timed = {"n_conditions": conditions, "n_trials": trials, "spacing": spacing, "peak": peak}
    by_design: dict[str, dict[str, Any]] = {
        "cohort": {"n_frames": frames, **sized, **cohort},
        "task": {**sized, **timed, "own_share": own_share},
        "sources": {"n_frames": frames, "signal_to_noise": signal_to_noise},
    }
    if design not in by_design:
        raise InputError(f"There is no design '{design}'. Choose cohort, task or sources.")
    for other, values in by_design.items():
        if unused := [
            name for name, value in values.items() if value is not None and name not in by_design[design]
        ]:
            flag = unused[0].removeprefix("n_").replace("_", "-")
            raise InputError(f"--{flag} belongs to --design {other}. Leave it out.")

    from boldkit.simulate import simulate_study, simulate_task
    from boldkit.simulate.sources import simulate_sources

    write: Any = {"cohort": simulate_study, "task": simulate_task, "sources": simulate_sources}[design]
    given = {name: value for name, value in (shared | by_design[design]).items() if value is not None}
    print(f"Wrote a simulated study. Its manifest is {write(out, overwrite=overwrite, **given)}")
