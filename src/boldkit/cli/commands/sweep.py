from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from boldkit.cli.app import command
from boldkit.cli.data_options import Data, DataOptions
from boldkit.cli.model_options import DeviceOptions, ModelOptions, Overwrite
from boldkit.errors import InputError
from boldkit.files import read_output

_SHOWN = {
    "reconstruction_error": "error",
    "pca_error": "PCA error",
    "log_likelihood": "log likelihood",
    "variance_explained_dmfa": "forecast R2",
    "variance_explained_dmfa-linear": "linear R2",
    "variance_explained_autoregression": "VAR R2",
    "state_log_likelihood": "state likelihood",
    "state_repeatability": "repeatability",
}


@command
def sweep(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    data_options: DataOptions,
    options: ModelOptions,
    hardware: DeviceOptions,
    models: Annotated[str, typer.Option(help="Any of dmfa, tfa, htfa, ntfa and hmm, with commas.")] = "dmfa",
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Values of a parameter to try in turn.")
    ] = None,
    repeats: Annotated[int, typer.Option(help="How many splits, each with its own seed.")] = 3,
    held_out: Annotated[float, typer.Option(help="The share of people, or of runs, to test on.")] = 0.25,
    overwrite: Overwrite = False,
) -> None:
    """Score factor models, and settings of them, on held-out scans."""
    values: dict[str, list] = {}
    for assignment in vary or []:
        key, _, text = assignment.partition("=")
        if not text.strip(" ,[]"):
            raise InputError(f"--vary {assignment} has no values. Write it as --vary noise=0.1,0.5.")
        parsed = ModelOptions(assignments=[f"value=[{text}]"]).settings()["value"]
        values.setdefault(key.strip(), []).extend(parsed)

    from boldkit.workflows.sweep import sweep as run

    summary = run(
        data,
        out,
        models=[name.strip() for name in models.split(",")],
        vary=values,
        parameters={"preset": options.preset, **asdict(hardware), **options.settings()},
        repeats=repeats,
        held_out=held_out,
        seed=options.seed,
        overwrite=overwrite,
        **data_options.arguments(),
    )
    cell = "{mean:.3f} ± {sd:.3f}" if repeats > 1 else "{mean:.3f}"
    summary["cell"] = [cell.format(**row) for row in summary.to_dict("records")]
    table = summary.pivot_table("cell", ["model", "setting"], "metric", aggfunc="first", sort=False)
    shown = table.filter(list(_SHOWN)).rename(columns=_SHOWN).rename_axis(columns=None)
    print(shown.reset_index().to_string(index=False, na_rep=""))
    if (out / "n_states.tsv").exists():
        for row in read_output(out / "n_states.tsv", ["model"]).query("chosen").itertuples():
            print(f"For {row.model}, held-out people favour {row.n_states} states.")
    print(f"Wrote {out / 'sweep.tsv'}, which has all scores.")
