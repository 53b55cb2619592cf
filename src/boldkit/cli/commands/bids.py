from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.commands.compare import ComparisonOptions, compare
from boldkit.cli.data_options import (
    BorrowingOptions,
    ConfoundOptions,
    DataOptions,
    StimulusOptions,
    TargetOptions,
)
from boldkit.cli.model_options import DeviceOptions, ModelOptions, Overwrite

# As the BIDS Apps specification spells them. Those that mean nothing here are accepted all the same.
_ALIASES = {"--participant_label": "--participant-label", "--n_cpus": "--jobs", "--nprocs": "--jobs"}
_IGNORED = ("--skip_bids_validator", "--skip-bids-validation")


class Level(StrEnum):
    participant = "participant"
    group = "group"


@command
def bids(
    bids_dir: Annotated[
        Path, typer.Argument(metavar="BIDS_DIR", help="Preprocessed scans, such as fMRIPrep's.")
    ],
    output_dir: Annotated[
        Path, typer.Argument(metavar="OUTPUT_DIR", help="The derivative data set to write.")
    ],
    level: Annotated[
        Level, typer.Argument(metavar="LEVEL", help="participant prepares, and group compares.")
    ],
    target: TargetOptions,
    confounds: ConfoundOptions,
    comparison: ComparisonOptions,
    stimulus: StimulusOptions,
    borrowing: BorrowingOptions,
    data_options: DataOptions,
    options: ModelOptions,
    hardware: DeviceOptions,
    models: Annotated[list[str] | None, typer.Option(metavar="A,B", help="As for compare.")] = None,
    overwrite: Overwrite = False,
    mem_mb: Annotated[int | None, typer.Option("--mem_mb", "--mem-mb", hidden=True)] = None,
    skip_validation: Annotated[bool, typer.Option(*_IGNORED, hidden=True)] = False,
) -> None:
    """Run as a BIDS App. The word `bids` may be left out."""
    from boldkit.workflows import bids_app

    bids_app.describe(bids_dir, output_dir)
    if level == Level.participant:
        folders = bids_app.prepare_participants(bids_dir, output_dir, overwrite, **data_options.arguments())
        print(f"Prepared {len(folders)} of the participants in {output_dir}")
        return
    study = bids_app.prepare_group(bids_dir, output_dir, overwrite, **data_options.arguments())
    group = output_dir / bids_app.GROUP
    if not target.target:
        print(f"Prepared {len(study)} scans in {group / 'study'}. To compare models on them, add --target.")
        return
    models = models or (None if "models" in options.settings() else ["best"])
    prepared = DataOptions(jobs=data_options.jobs)
    compare(
        [group / "study"],
        group / "comparison",
        target,
        confounds,
        comparison,
        stimulus,
        borrowing,
        prepared,
        options,
        hardware,
        models,
        overwrite,
    )


def as_command(arguments: list[str], commands: list[str]) -> list[str]:
    """`BIDS_DIR OUTPUT_DIR LEVEL …` as this command's arguments. Any others are left as they are."""
    # A data set's folder may well be named bids.
    is_bare = len(arguments) > 2 and arguments[2] in tuple(Level) and not arguments[1].startswith("-")
    if not (arguments[:1] == ["bids"] or (is_bare and arguments[0] not in commands)):
        return arguments
    words, flag = arguments if is_bare else arguments[1:], ""
    spelled = ["bids"]
    for word in words:
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            flag = _ALIASES.get(name, name)
            spelled.append(flag + equals + value)
        else:  # the specification separates labels with spaces
            spelled += [flag] * (flag == "--participant-label" and spelled[-1] != flag) + [word]
    return spelled
