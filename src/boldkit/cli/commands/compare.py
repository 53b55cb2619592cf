from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import (
    BorrowingOptions,
    ConfoundOptions,
    DataOptions,
    SeveralData,
    StimulusOptions,
    TargetOptions,
    as_one,
)
from boldkit.cli.model_options import DeviceOptions, ModelOptions, Overwrite
from boldkit.errors import InputError

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables and the report.")]


def _option(panel: str, help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar)


@dataclass(frozen=True)
class ComparisonOptions:
    positive: Annotated[str | None, _option("Target", "The class to detect.", metavar="CLASS")] = None
    folds: Annotated[int | None, _option("Protocol", "The default is 5.", metavar="K")] = None
    groups: Annotated[
        str | None, _option("Protocol", "Never split these, such as family or run.", metavar="COL")
    ] = None
    leave_out: Annotated[
        str | None, _option("Protocol", "Test on one of these at a time, such as site.", metavar="COL")
    ] = None
    within: Annotated[
        str | None,
        _option("Protocol", "A model for each person, cross-validated by run.", metavar="participant"),
    ] = None
    repeats: Annotated[int, _option("Protocol", "Deal the folds this many times.", metavar="N")] = 1
    covariates: Annotated[
        str | None,
        _option("Protocol", "Columns for that control, instead of site and motion.", metavar="A,B"),
    ] = None
    permutations: Annotated[
        int, _option("Protocol", "Test each score against this many shuffles of the labels.", metavar="N")
    ] = 0
    subgroups: Annotated[str | None, _option("Protocol", "Also score within these.", metavar="A,B")] = None
    atlas: Annotated[
        Path | None, _option("Model", "Labels, soft maps, or a name such as schaefer-200.", metavar="IMG")
    ] = None
    allow_seen: Annotated[
        bool, _option("Model", "Accept an --init that has seen test people.", "--allow-seen")
    ] = False
    explain: Annotated[
        bool, _option("Protocol", "Also map what each model uses, on held-out people.", "--explain")
    ] = False
    threads: Annotated[int, _option("Hardware", "Threads for each job.", metavar="N")] = 1
    tensorboard: Annotated[
        Path | None, _option("Model", "Also log each training's losses there.", metavar="DIR")
    ] = None
    scheduler: Annotated[
        str | None, _option("Hardware", "Send the jobs to a Dask scheduler, or to slurm.", metavar="ADDRESS")
    ] = None


@command
def compare(
    data: SeveralData,
    out: Out,
    target: TargetOptions,
    confounds: ConfoundOptions,
    comparison: ComparisonOptions,
    stimulus: StimulusOptions,
    borrowing: BorrowingOptions,
    data_options: DataOptions,
    options: ModelOptions,
    hardware: DeviceOptions,
    models: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Models, variants such as small=tff, or your own as mine=package.module:name."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Cross-validate models and controls on the same folds, and report. Set parameters as model.key=value."""
    if not target.target:
        raise InputError("There is nothing to predict. Name a column of labels or events with --target.")
    flat = options.settings()
    configured = flat.pop("models", [])
    if not isinstance(configured, str | list):
        raise InputError(f'models is {configured!r}, but must be a list such as ["tangent", "roi-svm"].')
    settings: dict[str, Any] = {}
    for key, value in flat.items():
        model, dot, parameter = key.partition(".")
        if not dot:
            raise InputError(f"The setting '{key}' names no model. Write it as --set MODEL.{key}=VALUE.")
        settings.setdefault(model, {})[parameter] = value

    from boldkit.comparison.naming import chosen_from
    from boldkit.workflows.compare import compare

    chosen, model_settings = chosen_from(configured, ",".join(models or []), settings)
    targets, failed = target.each(), 0
    for name, target_options in targets.items():
        folder = out / name if len(targets) > 1 else out
        results = compare(
            as_one(data),
            models=chosen,
            out=folder,
            settings=model_settings,
            preset=options.preset,
            seed=options.seed,
            overwrite=overwrite,
            **target_options.arguments(),
            **confounds.arguments(),
            **asdict(comparison),
            **asdict(hardware),
            **asdict(stimulus),
            **borrowing.arguments(),
            **data_options.arguments(),
        )
        _announce(folder)
        failed += len(results.failures)
    raise typer.Exit(int(failed > 0))


@command
def demo(out: Out = Path("boldkit-demo"), overwrite: Overwrite = False) -> None:
    """Simulate a small study, compare tff, dmfa-svm and tangent on it, and report. Offline, on a CPU."""
    from boldkit.workflows.demo import demo

    failed = len(demo(out, overwrite).failures)
    _announce(out)
    raise typer.Exit(int(failed > 0))


def _announce(out: Path) -> None:
    from boldkit.comparison.summary import read_summary
    from boldkit.report.comparison_answer import answer
    from boldkit.report.findings import Findings

    print(*answer(Findings(read_summary(out))), f"The report is {out / 'report.html'}", sep="\n")
