import json
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions, TargetOptions
from boldkit.errors import InputError


@command
def check(
    data: Data,
    options: DataOptions,
    target: TargetOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print every scan and problem as JSON.")] = False,
) -> None:
    """List the scans, every problem, and who would be left out. Trains nothing."""
    import boldkit

    findings = boldkit.check(data, **options.arguments(), **target.arguments())
    print(json.dumps(findings.as_dict(), indent=1) if as_json else findings)
    if not findings.ok:
        errors = [problem.message for problem in findings.problems if problem.severity == "error"]
        raise InputError(errors[0] if len(errors) == 1 else f"{len(errors)} errors. The first: {errors[0]}")
