from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import (
    BorrowingOptions,
    ConfoundOptions,
    DataOptions,
    OtherPeople,
    SeveralData,
    StimulusOptions,
    TargetOptions,
    as_one,
)
from boldkit.cli.model_options import DeviceOptions, ModelOptions, Overwrite

Out = Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder for the model and its report.")]
TensorBoard = Annotated[Path | None, typer.Option(metavar="DIR", help="Also log the losses there.")]


@command
def fit(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="Such as tff, dmfa, tangent or roi-svm.")],
    data: SeveralData,
    out: Out,
    target: TargetOptions,
    confounds: ConfoundOptions,
    stimulus: StimulusOptions,
    data_options: DataOptions,
    options: ModelOptions,
    hardware: DeviceOptions,
    borrowing: BorrowingOptions,
    atlas: Annotated[
        Path | None, typer.Option(metavar="IMG", help="Labels, soft maps, or a name such as schaefer-200.")
    ] = None,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="The class to detect.")] = None,
    tensorboard: TensorBoard = None,
    overwrite: Overwrite = False,
) -> None:
    """Train one model. Factor models need no target."""
    parameters = _parameters(model, options, hardware) | ({"atlas": str(atlas)} if atlas else {})
    _fit(
        model,
        data,
        out,
        positive=positive,
        parameters=parameters,
        tensorboard=tensorboard,
        overwrite=overwrite,
        **target.arguments(),
        **confounds.arguments(),
        **borrowing.arguments(),
        **asdict(stimulus),
        **data_options.arguments(),
    )


@command
def pretrain(
    data: SeveralData,
    out: Out,
    stimulus: StimulusOptions,
    data_options: DataOptions,
    options: ModelOptions,
    hardware: DeviceOptions,
    atlas: Annotated[
        Path | None,
        typer.Option(metavar="IMG", help="Where region series lie, for transfer to other atlases."),
    ] = None,
    other_people: OtherPeople = False,
    tensorboard: TensorBoard = None,
    overwrite: Overwrite = False,
) -> None:
    """Run TFF's two self-supervised stages. Needs no labels."""
    parameters = _parameters("tff", options, hardware) | ({"atlas": str(atlas)} if atlas else {})
    _fit(
        "tff",
        data,
        out,
        other_people=other_people,
        parameters=parameters,
        tensorboard=tensorboard,
        overwrite=overwrite,
        **asdict(stimulus),
        **data_options.arguments(),
    )


def _parameters(model: str, options: ModelOptions, hardware: DeviceOptions) -> dict[str, Any]:
    settings = {key.removeprefix(f"{model}."): value for key, value in options.settings().items()}
    return {"preset": options.preset, "random_state": options.seed, **asdict(hardware), **settings}


def _fit(model: str, data: list[Path], out: Path, **arguments: Any) -> None:
    from boldkit.workflows.fit import fit

    fit(model, as_one(data), out, **arguments)
    print(f"The model is in {out}, and its report is {out / 'report.html'}")
